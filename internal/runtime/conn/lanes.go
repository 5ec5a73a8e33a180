package conn

import (
	"context"
	"io"
	"net"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// maxOffers bounds the listeners for lanes that a plugin can make its host hold. It needs another only if a socket is removed.
const maxOffers = 4

// sharedMemoryVersions returns what this side lists in its greeting.
func (e *Endpoint) sharedMemoryVersions() []uint32 {
	if !shm.Supported || e.config.NoLane || e.config.NoSharedMemory {
		return nil
	}
	return []uint32{shm.Version}
}

// exchangeWith returns this side's part in moving a lane to shared memory, or nil if the two sides cannot.
func (l *Link) exchangeWith(hello *wire.Hello) func(io.ReadWriter, net.Conn) (*shm.Conn, error) {
	switch transport := l.params.Transport; {
	case transport.TLS == nil || l.endpoint.sharedMemoryVersions() == nil || !slices.Contains(hello.GetSharedMemoryVersions(), shm.Version):
		return nil
	case l.params.Other.Host:
		return shm.Accept
	default:
		return func(secure io.ReadWriter, raw net.Conn) (*shm.Conn, error) {
			return shm.Offer(secure, raw, transport.Budget, l.Terms().PID)
		}
	}
}

// addLanes puts lanes in front of gRPC once the other side is both introduced and dialled, if both sides can use them.
func (l *Link) addLanes(r *remote) {
	toHost := l.params.Other.Host
	switch {
	case r.conn == nil || l.endpoint.config.NoLane || !lane.Speaks(r.hello.GetLaneVersions()):
	case len(l.params.Transport.ClientStats) > 0: // A lane would bypass the stats handler.
	case toHost && r.exchange == nil:
	default:
		r.lanes = lane.NewPool(r.conn, l.params.Transport, lane.Sharing{Exchange: r.exchange, Required: toHost}, l.markLost)
		r.carrier = laneCarrier{lanes: r.lanes, carrier: r.carrier, handles: r.exchange != nil, toHost: toHost}
	}
}

// ServeLanes is the handler of [wire.MethodLanes]. It serves the caller's lanes until the stream
// ends, or until stop does and the calls under way have been answered.
func (d *Dispatcher) ServeLanes(stop context.Context, stream grpc.ServerStream) error {
	caller := d.params.Caller()
	r, inHost := caller.remote.Load(), !caller.params.Other.Host
	if inHost {
		defer caller.offers.Add(-1)
		if caller.offers.Add(1) > maxOffers || r.exchange == nil {
			return status.Error(codes.FailedPrecondition, "the host offers this plugin no more lanes")
		}
	}
	return lane.Server{
		Place: r.Place, Config: caller.params.Transport,
		Sharing: lane.Sharing{Exchange: r.exchange, Required: inHost}, Holdings: &d.lanes,
		Serves: func(ctx context.Context, call lane.Call) bool {
			return wire.IsAboutHandle(call.Method) || d.servesUnary(ctx, call)
		},
		Handle: func(ctx context.Context, call lane.Call, decode func(any) error) (any, error) {
			if wire.IsAboutHandle(call.Method) {
				return d.serveHandle(ctx, call.Method, decode)
			}
			return d.unary(ctx, call, decode)
		},
	}.Serve(stop, stream)
}

// AwaitLanes waits for the handlers of the dispatcher's lanes, whose streams must have ended.
func (d *Dispatcher) AwaitLanes() { <-d.lanes.Drain() }
