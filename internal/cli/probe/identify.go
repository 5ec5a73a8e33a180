// Package probe reaches a plugin without its generated code: it finds out which
// protocol the plugin speaks, launches it, and reads its schema by reflection.
package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/sandbox"
)

// guessedVersions is how many versions, from 0, are offered to a plugin that has not named its own.
const guessedVersions = 100

// Preset returns the protocol that a preset's name selects, without a version.
func Preset(name string) (goplugin.Protocol, bool) {
	d, ok := dialect.ByPreset(name)
	if !ok || name == "" {
		return goplugin.Protocol{}, false
	}
	traits := d.Traits()
	return goplugin.Protocol{Family: traits.Family, CookieKey: traits.CookieKey, CookieValue: traits.CookieValue, Preset: goplugin.Preset(name)}, true
}

// Target is a program, and what the user has said about it.
type Target struct {
	Path      string
	Args, Env []string
	// Protocol is the zero value unless the user gave a cookie or a preset. Its version is not
	// used.
	Protocol  goplugin.Protocol
	Versions  []int
	Plaintext bool
	// Timeout bounds each wait for the program, other than a call of the user's.
	Timeout time.Duration
	// Replies maps a host's method, as "pkg.Service/Method", to its answer in JSON.
	Replies map[string]string
	// DescriptorSet, if it is set, takes the place of reflection.
	DescriptorSet *Schema
	// Sandbox, if it is set, confines every process of the program.
	Sandbox *sandbox.Policy
	Logger  *slog.Logger
}

// Plugin is a target whose protocols are known.
type Plugin struct {
	Target
	// Description is nil for a foreign plugin.
	Description *handshake.Description
	// Families is never empty.
	Families []Family
}

// Family is a protocol with the versions to offer, in ascending order.
type Family struct {
	Protocol goplugin.Protocol
	Dialect  dialect.Dialect
	Versions []int
	// Guessed means that neither the plugin nor the user has named the versions.
	Guessed bool
}

// Identify runs the target once, to ask it to describe itself. For a foreign plugin it
// goes by the target's protocol or, failing that, by the name of its file.
func Identify(ctx context.Context, t Target) (*Plugin, error) {
	run, err := t.startDescribing()
	if err != nil {
		return nil, err
	}
	defer run.Stop()
	description, why := readDescription(ctx, run)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case why == nil:
		families, err := t.ownFamilies(description)
		return &Plugin{Target: t, Description: description, Families: families}, err
	}
	protocol := t.Protocol
	if protocol == (goplugin.Protocol{}) {
		var named bool
		protocol, named = presetOfFile(t.Path)
		if !named {
			advice := "A goplugin plugin must get as far as its serve function. For another kind of plugin, pass --cookie KEY=VALUE or --preset"
			if t.Sandbox != nil {
				advice = "It may need more than the sandbox grants: see --memory and the --allow flags. " + advice
			}
			return nil, fmt.Errorf("%s does not describe itself as a goplugin plugin: %w\n%s", t.Path, why, advice)
		}
	}
	return t.asForeign(protocol)
}

func (t Target) asForeign(protocol goplugin.Protocol) (*Plugin, error) {
	family, err := newFamily(protocol)
	if err != nil {
		return nil, err
	}
	switch traits := family.Dialect.Traits(); {
	case !traits.Negotiates && len(t.Versions) > 0:
		return nil, fmt.Errorf("the %s protocol has no versions; remove --protocol-version", traits.Preset)
	case !traits.Negotiates:
		family.Versions = traits.Versions
	case len(t.Versions) > 0:
		family.Versions = slices.Compact(slices.Sorted(slices.Values(t.Versions)))
	case len(traits.Versions) > 0:
		family.Versions, family.Guessed = traits.Versions, true
	default:
		family.Guessed = true
		for version := range guessedVersions {
			family.Versions = append(family.Versions, version)
		}
	}
	return &Plugin{Target: t, Families: []Family{family}}, nil
}

// errServing means that a program printed a handshake in place of a description.
var errServing = errors.New("it began to serve instead")

func (t Target) startDescribing() (*Run, error) {
	return t.Start(Invitation{Env: []string{handshake.EnvDescribe + "=1"}})
}

func newFamily(protocol goplugin.Protocol) (Family, error) {
	d, ok := dialect.ByPreset(string(protocol.Preset))
	if !ok {
		return Family{}, fmt.Errorf("the plugin has the preset %q, which this goplugin command does not know; upgrade the command", protocol.Preset)
	}
	return Family{Protocol: protocol, Dialect: d}, nil
}

// presetOfFile returns the protocol that a file's name implies, as terraform-provider-aws does.
func presetOfFile(path string) (goplugin.Protocol, bool) {
	for _, name := range dialect.Presets() {
		d, _ := dialect.ByPreset(name)
		if prefix := d.Traits().FilePrefix; prefix != "" && strings.HasPrefix(filepath.Base(path), prefix) {
			return Preset(name)
		}
	}
	return goplugin.Protocol{}, false
}

// isHandshake reports whether any protocol takes a line for its handshake.
func isHandshake(line string) bool {
	return slices.ContainsFunc(append(dialect.Presets(), ""), func(name string) bool {
		d, _ := dialect.ByPreset(name)
		_, err := d.ParseHandshake(line)
		// A number that cannot be a port is more likely a banner than a mistake.
		return err == nil || d.Traits().Negotiates && !errors.Is(err, handshake.ErrNotHandshake)
	})
}

func readDescription(ctx context.Context, run *Run) (*handshake.Description, error) {
	for {
		line, err := run.Line(ctx)
		switch {
		case errors.Is(err, ErrExited):
			return nil, fmt.Errorf("it ended: %s", run.Ending())
		case errors.Is(err, ErrSilent):
			return nil, errors.New("it printed no description within the start timeout")
		case err != nil:
			return nil, err
		}
		// The description may not start the line, if the plugin printed a banner with no newline.
		if start := strings.Index(line, `{"goplugin":`); start >= 0 {
			d := new(handshake.Description)
			if json.Unmarshal([]byte(line[start:]), d) == nil && len(d.Protocols) > 0 {
				return d, nil
			}
		}
		if isHandshake(line) {
			return nil, errServing
		}
	}
}

// ownFamilies groups the protocols that a plugin has described, keeping those that the user asked
// for.
func (t Target) ownFamilies(d *handshake.Description) ([]Family, error) {
	var families []Family
	var served []string
	for _, described := range d.Protocols {
		protocol := protocolOf(described)
		served = append(served, fmt.Sprintf("%s version %d", protocol.Family, described.Version))
		if protocol.CookieKey != "" {
			served[len(served)-1] += fmt.Sprintf(" with the cookie %s=%s", protocol.CookieKey, protocol.CookieValue)
		}
		if t.Protocol != (goplugin.Protocol{}) && !sameCookie(t.Protocol, protocol) ||
			len(t.Versions) > 0 && !slices.Contains(t.Versions, described.Version) {
			continue
		}
		i := slices.IndexFunc(families, func(f Family) bool { return sameCookie(f.Protocol, protocol) })
		if i < 0 {
			family, err := newFamily(protocol)
			if err != nil {
				return nil, err
			}
			i, families = len(families), append(families, family)
		}
		families[i].Versions = append(families[i].Versions, described.Version)
		slices.Sort(families[i].Versions)
	}
	if len(families) == 0 {
		return nil, fmt.Errorf("%s does not serve that protocol; it serves %s",
			t.Path, plaintext.Line(strings.Join(served, ", and ")))
	}
	return families, nil
}

// Services returns what the plugin has described at a version. It is nil for a foreign plugin.
func (p *Plugin) Services(protocol goplugin.Protocol) []string {
	if p.Description != nil {
		for _, described := range p.Description.Protocols {
			if described.Version == protocol.Version && sameCookie(protocolOf(described), protocol) {
				return described.Services
			}
		}
	}
	return nil
}

func protocolOf(d handshake.Protocol) goplugin.Protocol {
	return goplugin.Protocol{Family: d.Family, CookieKey: d.CookieKey, CookieValue: d.CookieValue, Preset: goplugin.Preset(d.Preset)}
}

func sameCookie(a, b goplugin.Protocol) bool {
	return a.CookieKey == b.CookieKey && a.CookieValue == b.CookieValue
}

// DescribedVersions returns every version that the plugin has described under a protocol's cookie,
// whichever the user asked for.
func (p *Plugin) DescribedVersions(protocol goplugin.Protocol) (versions []int) {
	if p.Description != nil {
		for _, described := range p.Description.Protocols {
			if sameCookie(protocolOf(described), protocol) {
				versions = append(versions, described.Version)
			}
		}
	}
	return versions
}
