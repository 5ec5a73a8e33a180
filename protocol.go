package goplugin

import (
	"slices"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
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
	PresetTerraform Preset = dialect.Terraform
	// PresetPulumi launches as Pulumi does: no cookie, no negotiation and no TLS,
	// the engine's address as an argument, a port on stdout, and SIGINT to stop.
	PresetPulumi Preset = dialect.Pulumi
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

func (p Protocol) internal() dialect.Protocol {
	return dialect.Protocol{Family: p.Family, Version: p.Version, CookieKey: p.CookieKey, CookieValue: p.CookieValue, Preset: string(p.Preset)}
}

func (p Protocol) dialect() dialect.Dialect       { return p.internal().Dialect() }
func (p Protocol) traits() dialect.Traits         { return p.dialect().Traits() }
func (p Protocol) sameFamily(other Protocol) bool { return p.internal().SameFamily(other.internal()) }
func (p Protocol) familyName() string             { return p.internal().FamilyName() }
func (p Protocol) validate() error                { return p.internal().Validate() }
func (p Protocol) describe() handshake.Protocol   { return p.internal().Describe() }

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
