package goplugin

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Peer is the other side: a *[Plugin] to a host, and what [Host] returns to a plugin.
type Peer interface {
	grpc.ClientConnInterface
	// Capabilities makes no call.
	Capabilities() Capabilities
	bridge.Peer
}

// connection is embedded under this name, so that the field is not exported.
type connection = bridge.Connection

// peer is every [Peer] that is not a *[Plugin].
type peer struct{ connection }

func newPeer(to *conn.Peer) Peer { return peer{bridge.Connect(to)} }

func (p peer) Capabilities() Capabilities { return capabilitiesOf(bridge.PeerOf(p).Latest().Hello()) }

func (p peer) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	return bridge.PeerOf(p).Invoke(ctx, method, req, reply, opts...)
}

func (p peer) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return bridge.PeerOf(p).NewStream(ctx, desc, method, opts...)
}

// Host returns a plugin's host, from the context of a call or of a hook. The
// connection lasts as long as the process. With any other context, or under a
// foreign host, its calls fail with [errors.ErrUnsupported].
func Host(ctx context.Context) Peer {
	if host := conn.Host(ctx); host != nil {
		return newPeer(host)
	}
	return nobody()
}

// Caller returns the side that made the call being handled. A host service needs
// it to open or share a handle. Unlike a *[Plugin], it stays with one process.
func Caller(ctx context.Context) Peer {
	if link := conn.Caller(ctx); link != nil {
		return newPeer(link.Peer())
	}
	return nobody()
}

// nobody returns a host that has never been reached.
func nobody() Peer {
	endpoint := conn.NewEndpoint(conn.Config{Handles: handle.NewTable()}, "host")
	return newPeer(endpoint.NewLink(conn.LinkParams{Other: fault.Side{Host: true}}).Peer())
}

// HostAddress returns the address of the host's services, as the plugin's current
// process knows it. Pulumi's Handshake request repeats it as the engine's address.
func HostAddress(peer Peer) string { return bridge.PeerOf(peer).Latest().Terms().HostAddress }

// Capabilities is what the other side said about itself at the start.
type Capabilities struct {
	// Known is false for a foreign peer, which says nothing.
	Known bool
	// Name and Version come from [WithInfo].
	Name, Version string
	// Services maps each service's full name to the methods that it was built
	// with. One of those may still be unimplemented.
	Services map[string][]string
	// Features come from [WithFeatures].
	Features []string
}

// Support is the answer to a question about [Capabilities].
type Support int

// The answers.
const (
	SupportUnknown Support = iota
	SupportNo
	SupportYes
)

// String returns "yes", "no" or "unknown".
func (s Support) String() string {
	switch s {
	case SupportYes:
		return "yes"
	case SupportNo:
		return "no"
	default:
		return "unknown"
	}
}

// Service reports whether the other side serves a service, given its full name.
func (c Capabilities) Service(service string) Support {
	_, ok := c.Services[service]
	return c.answer(ok)
}

// Method reports whether the other side was built with a method, named as in the .proto file.
func (c Capabilities) Method(service, method string) Support {
	return c.answer(slices.Contains(c.Services[service], method))
}

// Feature reports whether the other side declared a feature.
func (c Capabilities) Feature(feature string) Support {
	return c.answer(slices.Contains(c.Features, strings.ToValidUTF8(feature, "\uFFFD"))) // The greeting made the same repair.
}

func (c Capabilities) answer(yes bool) Support {
	switch {
	case !c.Known:
		return SupportUnknown
	case yes:
		return SupportYes
	default:
		return SupportNo
	}
}

func capabilitiesOf(hello *wire.Hello) Capabilities {
	if hello == nil {
		return Capabilities{}
	}
	c := Capabilities{
		Known: true, Name: hello.GetName(), Version: hello.GetVersion(),
		Services: map[string][]string{}, Features: slices.Clone(hello.GetFeatures()),
	}
	for _, s := range hello.GetServices() {
		c.Services[s.GetName()] = slices.Clone(s.GetMethods())
	}
	return c
}
