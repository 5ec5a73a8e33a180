package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/goplugin/goplugin/internal/sandbox/bounded"
)

// Config says what a gate allows, and how it resolves names.
type Config struct {
	Grants Grants
	Lookup func(ctx context.Context, network, name string) ([]netip.Addr, error)
	// Warn has the arguments of [log/slog.Warn].
	Warn func(message string, args ...any)
}

// Gate decides for one plugin's process. A granted name opens the addresses that the host's own
// resolver has given for the name, and no others.
type Gate struct {
	config Config
	log    bounded.Log
	// opened holds the destinations of the granted names that the plugin has looked up.
	opened bounded.Map[netip.AddrPort, struct{}]
	// names holds the name behind each public address, for the log.
	names bounded.Map[netip.Addr, string]
}

// New returns a gate through which no name has been looked up yet.
func New(config Config) *Gate {
	return &Gate{config: config, log: bounded.Log{Warn: config.Warn}}
}

// Allows reports whether the plugin may connect to an address, which must not be IPv4-mapped.
func (g *Gate) Allows(to netip.AddrPort) bool {
	_, opened := g.opened.Get(to)
	return opened || g.config.Grants.list(to.Addr(), to.Port())
}

// Refuse logs a connection that was not made, with the grant that would allow it.
func (g *Gate) Refuse(to netip.AddrPort) {
	name, _ := g.names.Get(to.Addr())
	target := Grant{Name: name, Addr: to.Addr(), Port: to.Port()}.String()
	g.refuse(target, "it is not granted", target)
}

func (g *Gate) refuse(target, reason, grant string) {
	g.log.Once(target, "the sandbox refused a connection", "to", target, "reason", reason, "grant", grant)
}

var errRefused = errors.New("the name is refused")

// resolve returns the addresses that a name may lead to, and opens them. The resolver never hears
// of a name that is not granted, so that a lookup carries no data out.
func (g *Gate) resolve(ctx context.Context, name string) (allowed []netip.Addr, _ error) {
	if name == "localhost" {
		return []netip.Addr{loopback4, netip.IPv6Loopback()}, nil
	}
	ports := g.config.Grants.ports(name)
	if len(ports) == 0 {
		g.refuse(name, "it is not granted", name+":PORT")
		return nil, errRefused
	}
	found, err := g.config.Lookup(ctx, "ip", name)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		return nil, errRefused
	} else if err != nil {
		if ctx.Err() == nil {
			g.log.Once(name, "the sandbox could not resolve a granted name", "name", name, "error", err)
		}
		return nil, err
	}
	for _, addr := range found {
		if g.open(name, addr.Unmap(), ports) {
			allowed = append(allowed, addr.Unmap())
		}
	}
	if len(allowed) == 0 && len(found) > 0 {
		needed := Grant{Addr: found[0].Unmap(), Port: ports[0]}
		g.refuse(Grant{Name: name, Port: ports[0]}.String(), "the name resolves to a private address", needed.String())
		return nil, errRefused
	}
	return allowed, nil
}

// open reports whether the plugin may now connect to one of a name's addresses, on any of the ports.
func (g *Gate) open(name string, addr netip.Addr, ports []uint16) (usable bool) {
	public := isPublic(addr)
	if public {
		g.names.Put(addr, name)
	}
	for _, port := range ports {
		if public {
			g.opened.Put(netip.AddrPortFrom(addr, port), struct{}{})
		}
		usable = usable || public || g.config.Grants.list(addr, port)
	}
	return usable
}
