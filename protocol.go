package goplugin

import (
	"github.com/goplugin/goplugin/internal/runtime/host"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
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
	accepted() host.Accepted
}

func (p Protocol) accepted() host.Accepted { return host.Accepted{Protocol: p.internal()} }

func (p Protocol) internal() dialect.Protocol {
	return dialect.Protocol{Family: p.Family, Version: p.Version, CookieKey: p.CookieKey, CookieValue: p.CookieValue, Preset: string(p.Preset)}
}
