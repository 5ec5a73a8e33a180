package egress

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
)

// maxNames bounds the names that a wildcard lets a plugin make its host remember.
const maxNames = 4096

// DNSAddress is where the sandbox's name server listens.
var DNSAddress = netip.AddrPortFrom(loopback4, 53)

// names gives each granted name a stand-in address in 127.77.0.0/16, by which a direct connection is known.
type names struct {
	mu sync.Mutex
	// known holds the name of each stand-in, in the order of their addresses.
	known []string
}

func (n *names) standIn(name string) (addr [4]byte, ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	i := slices.Index(n.known, name)
	if i < 0 {
		i = len(n.known)
		if i == maxNames {
			return addr, false
		}
		n.known = append(n.known, name)
	}
	return [4]byte{127, 77, byte((i + 1) >> 8), byte(i + 1)}, true
}

// nameOf returns "" for an address that stands for no name.
func (n *names) nameOf(addr netip.Addr) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if b := addr.AsSlice(); addr.Is4() && b[0] == 127 && b[1] == 77 {
		if i := int(b[2])<<8 + int(b[3]) - 1; i >= 0 && i < len(n.known) {
			return n.known[i]
		}
	}
	return ""
}

// ServeDNS answers the lookups of a client that uses no proxy. It asks no other server, so a lookup carries no data out.
func (g *Gateway) ServeDNS(socket net.PacketConn) {
	g.serve(socket, func() {
		query := make([]byte, 1500)
		for {
			n, from, err := socket.ReadFrom(query)
			if err != nil {
				return
			}
			if reply, err := g.answer(query[:n]); err == nil {
				_, _ = socket.WriteTo(reply, from) // The client asks again.
			}
		}
	})
}

func (g *Gateway) answer(query []byte) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil {
		return nil, err
	}
	question, err := parser.Question()
	if err != nil {
		return nil, err
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	switch name, valid := parseName(question.Name.String()); {
	case !valid:
		reply.RCode = dnsmessage.RCodeNameError
	case !slices.ContainsFunc(g.config.Grants, func(grant Grant) bool { return grant.matchesName(name) }):
		reply.RCode = dnsmessage.RCodeNameError
		_ = g.refuse(refusal{name, "it is not granted", name + ":PORT"}) // The reply's code is all that the client can be told.
	case question.Type == dnsmessage.TypeA:
		addr, ok := g.names.standIn(name)
		if !ok {
			reply.RCode = dnsmessage.RCodeServerFailure
			break
		}
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 3600},
			Body:   &dnsmessage.AResource{A: addr},
		}}
	}
	return reply.Pack()
}
