package dialect

import (
	"fmt"
	"slices"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// Protocol is one version of one family of plugins. It mirrors goplugin.Protocol.
type Protocol struct {
	Family                 string
	Version                int
	CookieKey, CookieValue string
	Preset                 string
}

// Dialect returns the protocol's dialect. It is nil unless [Protocol.Validate] has passed.
func (p Protocol) Dialect() Dialect { return registered[p.Preset] }

// Validate reports why no host or plugin could speak the protocol.
func (p Protocol) Validate() error {
	switch d := p.Dialect(); {
	case d == nil:
		return fmt.Errorf("unknown preset %q; the presets are %q", p.Preset, Presets())
	case d.Traits().Negotiates && (p.CookieKey == "" || p.CookieValue == ""):
		return fmt.Errorf("protocol %q has no cookie; set its CookieKey and CookieValue", p.Family)
	case p.Version < 0:
		return fmt.Errorf("%s has the negative version %d", p.FamilyName(), p.Version)
	}
	return nil
}

// SameFamily goes by the cookie and the preset, since the two sides may call a family by different names.
func (p Protocol) SameFamily(other Protocol) bool {
	return p.CookieKey == other.CookieKey && p.CookieValue == other.CookieValue && p.Preset == other.Preset
}

// FamilyName names the family in a message.
func (p Protocol) FamilyName() string {
	if p.Family == "" {
		return fmt.Sprintf("the protocol with cookie %s", p.CookieKey)
	}
	return p.Family
}

// Describe returns the protocol as descriptions and attach details store it.
func (p Protocol) Describe() handshake.Protocol {
	return handshake.Protocol{Family: p.Family, Version: p.Version, CookieKey: p.CookieKey, CookieValue: p.CookieValue, Preset: p.Preset}
}

// Described is the inverse of [Protocol.Describe].
func Described(d handshake.Protocol) Protocol {
	return Protocol{Family: d.Family, Version: d.Version, CookieKey: d.CookieKey, CookieValue: d.CookieValue, Preset: d.Preset}
}

// Family is some versions of one family.
type Family []Protocol

// Versions lists the versions, in the family's order.
func (f Family) Versions() []int {
	versions := make([]int, len(f))
	for i, p := range f {
		versions[i] = p.Version
	}
	return versions
}

// Has reports whether the family has a version.
func (f Family) Has(version int) bool { return slices.Contains(f.Versions(), version) }

// At returns the protocol of a version that the family has.
func (f Family) At(version int) Protocol { return f[slices.Index(f.Versions(), version)] }
