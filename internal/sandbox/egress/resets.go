package egress

import (
	"encoding/binary"
	"net"
	"net/netip"
)

// The parts of a TCP header that show a refused connection.
const (
	// FlagsOffset is where the header has its flags.
	FlagsOffset = 13
	// RefusalFlags is RST and ACK.
	RefusalFlags = 0x14
)

// WatchResets logs the direct connections that the sandbox's own kernel refuses, which no
// listener of the gateway ever sees. The socket is a raw one for TCP, within the sandbox.
func (g *Gateway) WatchResets(socket *net.IPConn) {
	g.serve(socket, func() {
		segment := make([]byte, 128)
		for {
			n, from, err := socket.ReadFromIP(segment)
			if err != nil {
				return
			}
			// Only the answer to a connection that was never accepted has the sequence number 0.
			addr, ok := netip.AddrFromSlice(from.IP)
			if !ok || n <= FlagsOffset || segment[FlagsOffset] != RefusalFlags || binary.BigEndian.Uint32(segment[4:]) != 0 {
				continue
			}
			if target := g.targetOf(netip.AddrPortFrom(addr, binary.BigEndian.Uint16(segment))); !g.config.Grants.allow(target) {
				_ = g.refuse(refusal{target.String(), "it is not granted", target.String()}) // The plugin has had its error from the kernel.
			}
		}
	})
}

// targetOf returns what the plugin meant by an address that it dialled, which may be the stand-in for a name.
func (g *Gateway) targetOf(dialled netip.AddrPort) Grant {
	target := Grant{Addr: dialled.Addr().Unmap(), Port: dialled.Port()}
	if name := g.names.nameOf(target.Addr); name != "" {
		target.Name, target.Addr = name, netip.Addr{}
	}
	return target
}
