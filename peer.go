package goplugin

import (
	"context"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// Peer is the other side: a *[Plugin] to a host, and what [Host] returns to a plugin.
type Peer interface {
	grpc.ClientConnInterface
	// Capabilities makes no call.
	Capabilities() Capabilities
	connection() *conn.Peer
}

// peer is every [Peer] that is not a *[Plugin].
type peer struct{ conn *conn.Peer }

func (p peer) connection() *conn.Peer { return p.conn }

func (p peer) Capabilities() Capabilities { return capabilitiesOf(p.conn.Latest().Hello()) }

func (p peer) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	return p.conn.Invoke(ctx, method, req, reply, opts...)
}

func (p peer) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return p.conn.NewStream(ctx, desc, method, opts...)
}

// Host returns a plugin's host, from the context of a call or of a hook. The
// connection lasts as long as the process. With any other context, or under a
// foreign host, its calls fail with [errors.ErrUnsupported].
func Host(ctx context.Context) Peer {
	if host := conn.Host(ctx); host != nil {
		return peer{host}
	}
	return nobody()
}

// Caller returns the side that made the call being handled. A host service needs
// it to open or share a handle. Unlike a *[Plugin], it stays with one process.
func Caller(ctx context.Context) Peer {
	if link := conn.Caller(ctx); link != nil {
		return peer{link.Peer()}
	}
	return nobody()
}

// nobody returns a host that has never been reached.
func nobody() Peer {
	endpoint := conn.NewEndpoint(conn.Config{Errors: Sentinels(nil).codec()}, "host")
	return peer{endpoint.NewLink(conn.LinkParams{Other: fault.Side{Host: true}}).Peer()}
}

// HostAddress returns the address of the host's services, as the plugin's current
// process knows it. Pulumi's Handshake request repeats it as the engine's address.
func HostAddress(peer Peer) string { return peer.connection().Latest().Terms().HostAddress }
