package generator

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Released hosts and plugins find each other by these values, and by how
// newProtocol derives a cookie and a version from a package. None may change.
const (
	defaultCookieKey     = "GOPLUGIN_COOKIE"
	terraformCookieKey   = "TF_PLUGIN_MAGIC_COOKIE"
	terraformCookieValue = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"
)

var (
	versionSuffix    = regexp.MustCompile(`^v(\d+)(?:p\d+)?(?:(?:alpha|beta)\d*|test\w*)?$`)
	terraformPackage = regexp.MustCompile(`^tfplugin(\d+)$`)

	errVersionRange    = fmt.Errorf("use a whole number from 0 to %d", math.MaxInt32)
	errPulumiHandshake = errors.New("the protocol of preset=pulumi has no cookie and no version: remove this or the preset")
)

// A preset is the name of the runtime's constant for another program's launch
// protocol, or empty.
type preset string

const (
	presetTerraform preset = "PresetTerraform"
	presetPulumi    preset = "PresetPulumi"
)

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
	Preset                 preset
}

// MutualTLS reports whether the launch protocol can carry certificates.
func (p protocol) MutualTLS() bool { return p.Preset != presetPulumi }

// newProtocol completes what the user set with the defaults for a service.
func newProtocol(service protoreflect.FullName, preset preset, set handshake) (protocol, error) {
	pkg := service.Parent()
	p := protocol{Preset: preset}
	var version string
	switch preset {
	case presetPulumi:
		return protocol{Family: "pulumi", Version: 1, Preset: preset}, nil
	case presetTerraform:
		p.Family, p.CookieKey, p.CookieValue = "terraform", terraformCookieKey, terraformCookieValue
		if match := terraformPackage.FindStringSubmatch(string(pkg.Name())); match != nil {
			version = match[1]
		}
	default:
		family := pkg
		version = "1"
		if match := versionSuffix.FindStringSubmatch(string(pkg.Name())); match != nil {
			family, version = pkg.Parent(), match[1]
		}
		p.Family = cmp.Or(string(family), string(service.Name()))
		p.CookieKey, p.CookieValue = defaultCookieKey, p.Family
	}
	p.CookieKey = *cmp.Or(set.cookieKey, &p.CookieKey)
	p.CookieValue = *cmp.Or(set.cookieValue, &p.CookieValue)
	if set.version != nil {
		p.Version = *set.version
		return p, nil
	}
	if version == "" {
		return protocol{}, fmt.Errorf("preset=terraform takes the version from a package named like tfplugin6, not %q: set protocol_version", pkg)
	}
	number, err := strconv.ParseInt(version, 10, 32)
	if err != nil {
		return protocol{}, fmt.Errorf("the version of package %s is too large to negotiate: set protocol_version", pkg)
	}
	p.Version = int32(number)
	return p, nil
}
