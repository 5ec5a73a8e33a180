package generator

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
)

var (
	versionSuffix = regexp.MustCompile(`^v(\d+)(?:p\d+)?(?:(?:alpha|beta)\d*|test\w*)?$`)
	// presetPackage matches the proto package of a preset that has several versions. Only Terraform's does.
	presetPackage = regexp.MustCompile(`^tfplugin(\d+)$`)

	errVersionRange = fmt.Errorf("use a whole number from 0 to %d", math.MaxInt32)
)

// errNoHandshake answers a cookie or a version that is set under a preset which has neither.
func errNoHandshake(traits dialect.Traits) error {
	return fmt.Errorf("the protocol of preset=%s has no cookie and no version: remove this or the preset", traits.Preset)
}

// A handshake is what the parameters, a file or a service set. Nil is unset.
type handshake struct {
	cookieKey, cookieValue *string
	version                *int32
}

// or fills what h leaves unset from fallback.
func (h handshake) or(fallback handshake) handshake {
	return handshake{
		cookieKey:   cmp.Or(h.cookieKey, fallback.cookieKey),
		cookieValue: cmp.Or(h.cookieValue, fallback.cookieValue),
		version:     cmp.Or(h.version, fallback.version),
	}
}

// A protocol is the model of a goplugin.Protocol.
type protocol struct {
	Family                 string
	Version                int32
	CookieKey, CookieValue string
	// Preset is the name of the runtime's constant, such as PresetTerraform, or empty.
	Preset string
	// MutualTLS means that the launch protocol can carry certificates.
	MutualTLS bool
}

// newProtocol completes what the user set with the defaults for a service. Released hosts
// and plugins find each other by the cookie and the version that it derives, so the rules may not change.
func newProtocol(service protoreflect.FullName, traits dialect.Traits, set handshake) (protocol, error) {
	pkg := service.Parent()
	p := protocol{Family: traits.Family, CookieKey: traits.CookieKey, CookieValue: traits.CookieValue, MutualTLS: traits.PrivateSockets}
	if name := traits.Preset; name != "" {
		p.Preset = "Preset" + strings.ToUpper(name[:1]) + name[1:]
	}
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
	p.CookieKey = *cmp.Or(set.cookieKey, &p.CookieKey)
	p.CookieValue = *cmp.Or(set.cookieValue, &p.CookieValue)
	if set.version != nil {
		p.Version = *set.version
		return p, nil
	}
	if version == "" {
		return protocol{}, fmt.Errorf("preset=%s takes the version from a package named like tfplugin6, not %q: set protocol_version", traits.Preset, pkg)
	}
	number, err := strconv.ParseInt(version, 10, 32)
	if err != nil {
		return protocol{}, fmt.Errorf("the version of package %s is too large to negotiate: set protocol_version", pkg)
	}
	p.Version = int32(number)
	return p, nil
}
