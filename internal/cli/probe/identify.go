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
	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// guessedVersions is how many versions, from 0, are offered to a plugin that has not named its own.
const guessedVersions = 100

// Presets are the protocols that a name selects.
var Presets = map[goplugin.Preset]goplugin.Protocol{
	goplugin.PresetTerraform: {
		Family: "terraform", Preset: goplugin.PresetTerraform,
		CookieKey: "TF_PLUGIN_MAGIC_COOKIE", CookieValue: "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
	},
	goplugin.PresetPulumi: {Family: "pulumi", Preset: goplugin.PresetPulumi},
}

// Target is a program, and what the user has said about it.
type Target struct {
	Path      string
	Args, Env []string
	// Protocol, but for its version, is the zero value unless the user named one.
	Protocol  goplugin.Protocol
	Versions  []int
	Plaintext bool
	// Timeout bounds each wait for the program, other than a call of the user's.
	Timeout time.Duration
	// Replies maps a host's method, as "pkg.Service/Method", to its answer in JSON.
	Replies map[string]string
	// DescriptorSet, if it is set, takes the place of reflection.
	DescriptorSet *Schema
	Logger        *slog.Logger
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
	Versions []int
	// Guessed means that neither the plugin nor the user has named the versions.
	Guessed bool
}

// Identify runs the target once, to ask it to describe itself. For a foreign plugin it
// goes by the target's protocol or, failing that, by the name of its file.
func Identify(ctx context.Context, t Target) (*Plugin, error) {
	run, err := t.Start([]string{handshake.EnvDescribe + "=1"})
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
	family := Family{Protocol: t.Protocol, Versions: slices.Compact(slices.Sorted(slices.Values(t.Versions)))}
	if family.Protocol == (goplugin.Protocol{}) {
		switch base := filepath.Base(t.Path); {
		case strings.HasPrefix(base, "terraform-provider-"):
			family.Protocol = Presets[goplugin.PresetTerraform]
		case strings.HasPrefix(base, "pulumi-resource-"):
			family.Protocol = Presets[goplugin.PresetPulumi]
		default:
			return nil, fmt.Errorf("%s does not describe itself as a goplugin plugin: %w\nFor another kind of plugin, pass --cookie KEY=VALUE or --preset", t.Path, why)
		}
	}
	switch {
	case family.Protocol.Preset == goplugin.PresetPulumi:
		family.Versions = []int{1}
	case len(family.Versions) > 0:
	case family.Protocol.Preset == goplugin.PresetTerraform:
		family.Versions, family.Guessed = []int{5, 6}, true
	default:
		family.Guessed = true
		for version := range guessedVersions {
			family.Versions = append(family.Versions, version)
		}
	}
	return &Plugin{Target: t, Families: []Family{family}}, nil
}

func readDescription(ctx context.Context, run *Run) (*handshake.Description, error) {
	for {
		line, err := run.Line(ctx)
		switch {
		case errors.Is(err, ErrExited):
			return nil, fmt.Errorf("it ended with %s", run.Ending())
		case errors.Is(err, ErrSilent):
			return nil, errors.New("it printed no description within --start-timeout")
		case err != nil:
			return nil, err
		}
		// A banner may have no newline.
		if start := strings.Index(line, `{"goplugin":`); start >= 0 {
			d := new(handshake.Description)
			if json.Unmarshal([]byte(line[start:]), d) == nil && len(d.Protocols) > 0 {
				return d, nil
			}
		}
		_, asLine := handshake.Parse(line)
		if _, asPort := handshake.ParsePort(line); asPort == nil || !errors.Is(asLine, handshake.ErrNotHandshake) {
			return nil, errors.New("it began to serve instead")
		}
	}
}

// ownFamilies groups the protocols that a plugin has described, keeping those that the user asked for.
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
			i, families = len(families), append(families, Family{Protocol: protocol})
		}
		families[i].Versions = append(families[i].Versions, described.Version)
		slices.Sort(families[i].Versions)
	}
	if len(families) == 0 {
		return nil, fmt.Errorf("%s does not serve that protocol; it serves %s", t.Path, strings.Join(served, ", and "))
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
