// Package release has the names and the documents of a published plugin, which publishing
// writes and installing reads. They are those of Terraform's and OpenTofu's providers.
package release

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"
	"golang.org/x/net/idna"

	"github.com/goplugin/goplugin/internal/lockfile"
)

// partPattern allows a dot, which Terraform does not, because a repository's name may have one.
var partPattern = regexp.MustCompile(`^[\pL\pN]([\pL\pN._-]*[\pL\pN])?$`)

// Address names a plugin, whichever source it comes from. Every part is in lower case.
type Address struct {
	// Host is in Unicode, and ends in a port unless that is 443.
	Host, Namespace, Type string
}

// ParseAddress reads HOST/NAMESPACE/NAME.
func ParseAddress(text string) (Address, error) {
	if strings.Contains(text, "://") {
		// A URL may hold a password, so the error does not repeat it.
		return Address{}, errors.New("a URL is not an address; write HOST/NAMESPACE/NAME, such as example.com/acme/store")
	}
	parts := strings.Split(strings.ToLower(text), "/")
	if len(parts) != 3 {
		return Address{}, fmt.Errorf("%q is not an address; write HOST/NAMESPACE/NAME, such as example.com/acme/store", text)
	}
	host, ok := NormalHost(parts[0])
	if !ok {
		return Address{}, fmt.Errorf("%q is not an address, because %q is not a host's name", text, parts[0])
	}
	for _, part := range parts[1:] {
		if !partPattern.MatchString(part) {
			return Address{}, fmt.Errorf("%q is not an address; write %q as letters and digits, with -, _ or . between them",
				text, part)
		}
	}
	return Address{Host: host, Namespace: parts[1], Type: parts[2]}, nil
}

// String returns the address, which is also the path of the plugin's directory in a mirror.
func (a Address) String() string { return a.Host + "/" + a.Namespace + "/" + a.Type }

// NormalHost returns the one spelling of a host and its optional port.
func NormalHost(text string) (host string, ok bool) {
	name, port, err := net.SplitHostPort(text)
	if err != nil {
		name, port = text, "443"
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", false
	}
	if ip, err := netip.ParseAddr(strings.Trim(name, "[]")); err == nil && ip.Is6() && ip.Zone() == "" {
		name = "[" + ip.String() + "]"
	} else if name, err = idna.Lookup.ToUnicode(name); err != nil || strings.Contains("."+name+".", "..") {
		return "", false
	}
	if number != 443 {
		name += ":" + strconv.FormatUint(number, 10)
	}
	return name, true
}

// ParseVersion reads a full semantic version, and drops a leading "v".
func ParseVersion(text string) (string, error) {
	v, err := semver.StrictNewVersion(strings.TrimPrefix(text, "v"))
	if err != nil {
		return "", fmt.Errorf("%.60q is not a version; write one such as 1.2.3", text)
	}
	return v.String(), nil
}

// IsPlatform reports whether text has the form GOOS_GOARCH.
func IsPlatform(text string) bool { return lockfile.IsPlatform(text) }

// Stem returns how the name of a plugin's program starts. A repository is usually named after its
// program, prefix and all, and then the prefix is not repeated.
func Stem(prefix, name string) string {
	return prefix + strings.TrimPrefix(strings.ToLower(name), strings.ToLower(prefix))
}
