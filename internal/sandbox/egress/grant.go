// Package egress decides where a confined plugin may connect, and answers the plugin's lookups.
package egress

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Grant is one host and port that a plugin may connect to.
type Grant struct {
	// Name is in lower case, and may begin with "*.". It is empty if Addr is set.
	Name string
	Addr netip.Addr
	Port uint16
}

// Grants is all that a plugin may connect to.
type Grants []Grant

var (
	loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	// notPublic adds to what package netip knows: shared, reserved and site-local ranges, and those that stand for IPv4 addresses.
	notPublic = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("240.0.0.0/4"), netip.MustParsePrefix("::/96"),
		netip.MustParsePrefix("64:ff9b:1::/48"), netip.MustParsePrefix("2001::/32"), netip.MustParsePrefix("2002::/16"),
		netip.MustParsePrefix("fec0::/10"),
	}
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
	// hostName leaves out a last label that is a number, which some resolvers read as part of an address.
	hostName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}$`)
)

// Parse reads an entry of a policy. The name localhost stands for both loopback addresses.
func Parse(text string) (Grants, error) {
	pattern, wild := strings.CutPrefix(text, "*.")
	grant, err := parseTarget(pattern)
	switch {
	case err != nil:
		return nil, err
	case wild && grant.Name == "":
		return nil, errors.New("a wildcard needs a name after it, as in *.example.com:443")
	case wild:
		grant.Name = "*." + grant.Name
	case grant.Name == "localhost":
		return Grants{{Addr: loopback4, Port: grant.Port}, {Addr: netip.IPv6Loopback(), Port: grant.Port}}, nil
	}
	return Grants{grant}, nil
}

// parseTarget reads one host and port, with no wildcard.
func parseTarget(text string) (Grant, error) {
	host, portText, err := net.SplitHostPort(text)
	if err != nil || strings.Contains(text, "/") {
		return Grant{}, errors.New("want HOST:PORT, such as api.example.com:443, with no scheme or path")
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return Grant{}, errors.New("want a port from 1 to 65535")
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		addr = addr.Unmap()
		if addr.IsUnspecified() || addr.IsMulticast() || addr.Zone() != "" {
			return Grant{}, errors.New("want the address of one machine, with no zone")
		}
		return Grant{Addr: addr, Port: uint16(port)}, nil
	}
	name, ok := parseName(host)
	if !ok {
		return Grant{}, errors.New("want an IP address or an ASCII host name, in which only the first label may be *")
	}
	return Grant{Name: name, Port: uint16(port)}, nil
}

func parseName(host string) (string, bool) {
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	return name, len(name) <= 253 && hostName.MatchString(name)
}

func (g Grant) String() string {
	if g.Name == "" {
		return netip.AddrPortFrom(g.Addr, g.Port).String()
	}
	return g.Name + ":" + strconv.Itoa(int(g.Port))
}

func (g Grant) matchesName(name string) bool {
	if suffix, wild := strings.CutPrefix(g.Name, "*"); wild {
		return strings.HasSuffix(name, suffix)
	}
	return g.Name == name
}

// list reports whether an address is granted as such, and not through a name.
func (grants Grants) list(addr netip.Addr, port uint16) bool {
	return slices.Contains(grants, Grant{Addr: addr, Port: port})
}

// ports returns the ports that are granted for a name.
func (grants Grants) ports(name string) (ports []uint16) {
	for _, g := range grants {
		if g.matchesName(name) {
			ports = append(ports, g.Port)
		}
	}
	return ports
}

// isPublic reports whether a name may lead to the address without a grant for the address itself.
func isPublic(addr netip.Addr) bool {
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && addr.Zone() == "" &&
		!slices.ContainsFunc(notPublic, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}
