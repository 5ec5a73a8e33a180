package model

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
)

var (
	versionSuffix = regexp.MustCompile(`^v(\d+)(?:p\d+)?(?:(?:alpha|beta)\d*|test\w*)?$`)
	// presetPackage matches the proto package of a preset that has several versions. Only Terraform's does.
	presetPackage = regexp.MustCompile(`^tfplugin(\d+)$`)

	// ErrVersionRange answers a version that cannot be negotiated.
	ErrVersionRange = fmt.Errorf("use a whole number from 0 to %d", math.MaxInt32)
)

// NoHandshakeError answers a cookie or a version that is set under a preset which has neither.
func NoHandshakeError(traits dialect.Traits) error {
	return fmt.Errorf("the protocol of preset=%s has no cookie and no version: remove this or the preset", traits.Preset)
}

// A Handshake is what the parameters, a file or a service set. Nil is unset.
type Handshake struct {
	CookieKey, CookieValue *string
	Version                *int32
}

// or fills what h leaves unset from fallback.
func (h Handshake) or(fallback Handshake) Handshake {
	return Handshake{
		CookieKey:   cmp.Or(h.CookieKey, fallback.CookieKey),
		CookieValue: cmp.Or(h.CookieValue, fallback.CookieValue),
		Version:     cmp.Or(h.Version, fallback.Version),
	}
}

// A Protocol is how a host and a plugin recognize each other.
type Protocol struct {
	Family                 string
	Version                int32
	CookieKey, CookieValue string
	// Preset is the name of another program's launch protocol, such as "terraform", or empty.
	Preset string
	// MutualTLS means that the launch protocol can carry certificates.
	MutualTLS bool
}

// newProtocol completes what the user set with the defaults for a service. Released hosts
// and plugins find each other by the cookie and the version that it derives, so the rules may not change.
func newProtocol(service protoreflect.FullName, traits dialect.Traits, set Handshake) (Protocol, error) {
	pkg := service.Parent()
	p := Protocol{Family: traits.Family, CookieKey: traits.CookieKey, CookieValue: traits.CookieValue, Preset: traits.Preset, MutualTLS: traits.PrivateSockets}
	var version string
	switch len(traits.Versions) {
	case 0:
		family := pkg
		version = "1"
		if match := versionSuffix.FindStringSubmatch(string(pkg.Name())); match != nil {
			family, version = pkg.Parent(), match[1]
		}
		p.Family = cmp.Or(string(family), string(service.Name()))
		p.CookieKey, p.CookieValue = dialect.DefaultCookieKey, p.Family
	case 1:
		version = strconv.Itoa(traits.Versions[0])
	default:
		if match := presetPackage.FindStringSubmatch(string(pkg.Name())); match != nil {
			version = match[1]
		}
	}
	p.CookieKey = *cmp.Or(set.CookieKey, &p.CookieKey)
	p.CookieValue = *cmp.Or(set.CookieValue, &p.CookieValue)
	if set.Version != nil {
		p.Version = *set.Version
		return p, nil
	}
	if version == "" {
		return Protocol{}, fmt.Errorf("preset=%s takes the version from a package named like tfplugin6, not %q: set protocol_version", traits.Preset, pkg)
	}
	number, err := strconv.ParseInt(version, 10, 32)
	if err != nil {
		return Protocol{}, fmt.Errorf("the version of package %s is too large to negotiate: set protocol_version", pkg)
	}
	p.Version = int32(number)
	return p, nil
}
