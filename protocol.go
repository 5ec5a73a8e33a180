package goplugin

import (
	"fmt"
	"slices"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// Protocol is what a host and a plugin must agree on before any call: a family,
// known by its cookie, and a version. Generated code has one in each [Spec].
// Write one by hand only to reach a peer without generated code.
type Protocol struct {
	// Family names the protocol in messages. Protocols with the same cookie and
	// preset are versions of one family, whatever they are called.
	Family  string
	Version int
	// The host sets the variable CookieKey to CookieValue. The cookie keeps a
	// plugin from serving the wrong program by mistake; it is not a secret.
	CookieKey, CookieValue string
	Preset                 Preset
}

// Preset adapts the launch to an existing plugin system.
type Preset string

const (
	// PresetTerraform attaches through TF_REATTACH_PROVIDERS.
	PresetTerraform Preset = "terraform"
	// PresetPulumi launches as Pulumi does: no cookie, no negotiation and no TLS,
	// the engine's address as an argument, a port on stdout, and SIGINT to stop.
	PresetPulumi Preset = "pulumi"
)

// Acceptable is a *[Spec] or a [Protocol].
type Acceptable interface {
	accepted() accepted
}

// accepted is the untyped part of a Spec.
type accepted struct {
	Protocol
	service string
	methods []string
}

func (p Protocol) accepted() accepted { return accepted{Protocol: p} }

func (p Protocol) sameFamily(other Protocol) bool {
	return p.CookieKey == other.CookieKey && p.CookieValue == other.CookieValue && p.Preset == other.Preset
}

func (p Protocol) familyName() string {
	if p.Family == "" {
		return fmt.Sprintf("the protocol with cookie %s", p.CookieKey)
	}
	return p.Family
}

func (p Protocol) validate() error {
	switch {
	case p.Preset != "" && p.Preset != PresetTerraform && p.Preset != PresetPulumi:
		return fmt.Errorf("unknown preset %q; the presets are %q and %q", p.Preset, PresetTerraform, PresetPulumi)
	case p.Preset != PresetPulumi && (p.CookieKey == "" || p.CookieValue == ""):
		return fmt.Errorf("protocol %q has no cookie; set its CookieKey and CookieValue", p.Family)
	case p.Version < 0:
		return fmt.Errorf("%s has the negative version %d", p.familyName(), p.Version)
	}
	return nil
}

func (p Protocol) describe() handshake.Protocol {
	return handshake.Protocol{Family: p.Family, Version: p.Version, CookieKey: p.CookieKey, CookieValue: p.CookieValue, Preset: string(p.Preset)}
}

func versionsOf(protocols []Protocol) []int {
	versions := make([]int, len(protocols))
	for i, p := range protocols {
		versions[i] = p.Version
	}
	return versions
}

// atVersion needs the version to be there.
func atVersion(protocols []Protocol, version int) Protocol {
	return protocols[slices.Index(versionsOf(protocols), version)]
}

func describedProtocol(d handshake.Protocol) Protocol {
	return Protocol{Family: d.Family, Version: d.Version, CookieKey: d.CookieKey, CookieValue: d.CookieValue, Preset: Preset(d.Preset)}
}
