package conn

import (
	"context"
	"io"
	"net"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/schema"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// remote is what a link has learned about the other side. It is replaced whole, and never changed.
type remote struct {
	Terms
	// conn is nil until the other side's address is known.
	conn    *grpc.ClientConn
	carrier carrier
	// hello stays nil if the other side is not built with goplugin.
	hello *wire.Hello
	lanes *lane.Pool
	// drift has the methods whose messages differ between the two sides.
	drift map[string]*schema.Drift
	// exchange is nil unless lanes with the other side move to shared memory.
	exchange func(io.ReadWriter, net.Conn) (*shm.Conn, error)
}

// Terms is what the two sides have settled in the handshake.
type Terms struct {
	Protocol dialect.Protocol
	// Place is where this side opens further listeners.
	Place transport.Place
	// HostAddress is where the host serves. It is empty if a plugin does not know.
	HostAddress string
	// PID is the plugin's process, if this side is its host and knows that.
	PID int
}

func (l *Link) update(change func(*remote)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := *l.remote.Load()
	change(&next)
	l.remote.Store(&next)
}

// Settle records the terms of the handshake.
func (l *Link) Settle(terms Terms) { l.update(func(r *remote) { r.Terms = terms }) }

// Terms returns what [Link.Settle] recorded.
func (l *Link) Terms() Terms { return l.remote.Load().Terms }

// Hello returns what the other side said about itself, or nil.
func (l *Link) Hello() *wire.Hello { return l.remote.Load().hello }

// Lanes returns the link's lanes, or nil if it has none.
func (l *Link) Lanes() *lane.Pool { return l.remote.Load().lanes }

// Dial gives the link the other side's address. The connection is made at the first call.
func (l *Link) Dial(network, address string) error {
	return l.dial(l.params.Transport, network, address)
}

// DialNow is [Link.Dial], but opens the socket at once, because a cleaner of
// temporary files may remove the socket's file before the first call is made.
func (l *Link) DialNow(ctx context.Context, network, address string) error {
	raw, err := l.params.Transport.Connect(ctx, network, address)
	if err != nil {
		return l.Dial(network, address) // The first call tries again, and reports the failure.
	}
	var unused atomic.Pointer[net.Conn]
	unused.Store(&raw)
	context.AfterFunc(l.life, func() {
		if unused.Swap(nil) != nil {
			_ = raw.Close() // Nothing was sent.
		}
	})
	config := l.params.Transport
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if unused.Swap(nil) != nil {
			return raw, nil
		}
		return l.params.Transport.Connect(ctx, network, address)
	}
	return l.dial(config, network, address)
}

func (l *Link) dial(config transport.Config, network, address string) error {
	conn, err := config.NewClient(network, address, l.markLost)
	if err != nil {
		return err
	}
	var old carrier
	l.update(func(r *remote) {
		old, r.conn, r.carrier = r.carrier, conn, grpcCarrier{conn}
		l.addLanes(r)
	})
	old.close()
	return nil
}

// Introduce records the greeting of a peer that is built with goplugin, and opens the way for lanes if both sides can use them.
func (l *Link) Introduce(hello *wire.Hello) {
	l.update(func(r *remote) {
		r.hello, r.exchange = hello, l.exchangeWith(hello)
		l.addLanes(r)
	})
}

// Control makes one of the protocol's own calls. It bypasses the interceptors and
// the draining, works after [Link.End], and returns gRPC's error as it is.
func (l *Link) Control(ctx context.Context, method string, req, reply proto.Message) error {
	return l.remote.Load().carrier.Invoke(ctx, method, req, reply, l.params.Transport.OwnCodec())
}

// ControlStream is [Link.Control] for a stream.
func (l *Link) ControlStream(ctx context.Context, desc *grpc.StreamDesc, method string) (grpc.ClientStream, error) {
	return l.remote.Load().carrier.NewStream(ctx, desc, method)
}

// Follow makes [Link.Lost] report a process that stops gracefully. Such a process need not break
// the connection: gRPC may close it first, and would dial again only for the next call.
func (l *Link) Follow() {
	conn := l.remote.Load().conn
	// The task ignores its context, which ends before the plugin is asked to stop, because it must still see the plugin go.
	l.Go(func(context.Context) {
		for state := conn.GetState(); state != connectivity.Shutdown && l.lost.Err() == nil; state = conn.GetState() {
			if state == connectivity.Idle {
				conn.Connect()
			}
			conn.WaitForStateChange(l.lost, state)
		}
	})
}

// Check reports why the other side cannot serve a service of a protocol, if that is known.
func (l *Link) Check(protocol dialect.Protocol, service string) error {
	r, other := l.remote.Load(), l.params.Other
	switch {
	case l.NetRPC() != nil:
		return notGRPC(other)
	case slices.ContainsFunc(r.hello.GetServices(), func(s *wire.Service) bool { return s.GetName() == service }):
		return nil
	case !other.Host && protocol.SameFamily(r.Protocol) && protocol.Version != r.Protocol.Version:
		return l.VersionError(protocol.Version)
	case r.hello != nil && other.Host:
		return fault.Unsupported("the host does not serve %s; it must pass a binding to goplugin.WithHostServices", service)
	case r.hello != nil:
		return fault.Unsupported("%s does not serve %s; it must pass a binding to goplugin.Serve", other, service)
	case other.Host && r.conn == nil && !l.params.Traits.HostListens:
		return noCarrier{other}.err()
	}
	return nil
}

// VersionError reports that the host wants other versions than the one that was negotiated.
func (l *Link) VersionError(wanted ...int) error {
	protocol := l.Terms().Protocol
	return &fault.VersionError{
		Plugin: l.params.Other.Plugin, Family: protocol.FamilyName(),
		HostVersions: slices.Sorted(slices.Values(wanted)), PluginVersions: []int{protocol.Version},
	}
}
