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

// laneVersions returns what this side lists in its greeting.
func (e *Endpoint) laneVersions() []uint32 {
	if e.config.NoLane {
		return nil
	}
	return lane.Versions()
}

// sharedMemoryVersions is [Endpoint.laneVersions] for shared memory.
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

// addLanes puts lanes in front of gRPC once the other side is both introduced and dialled, if both
// sides can use them.
func (l *Link) addLanes(r *remote) {
	if r.conn == nil || l.endpoint.config.NoLane || !lane.Speaks(r.hello.GetLaneVersions()) {
		return
	}
	methods := map[string]bool{}
	for _, service := range r.hello.GetServices() {
		for _, method := range service.GetMethods() {
			methods["/"+service.GetName()+"/"+method] = true
		}
	}
	toHost := l.params.Other.Host
	r.lanes = lane.NewPool(r.conn, l.params.Transport, lane.Sharing{Exchange: r.exchange, Required: toHost}, l.markLost)
	r.carrier = laneCarrier{lanes: r.lanes, carrier: r.carrier, methods: methods, toHost: toHost}
}

// ServeLanes is the handler of [wire.MethodLanes]. It serves the caller's lanes until the stream
// ends, or until stop does and the calls under way have been answered.
func (d *Dispatcher) ServeLanes(stop context.Context, stream grpc.ServerStream) error {
	caller := d.params.Caller()
	r, inHost := caller.remote.Load(), !caller.params.Other.Host
	if inHost {
		defer caller.offers.Add(-1)
		offers := caller.offers.Add(1)
		if offers > maxOffers {
			return status.Error(codes.FailedPrecondition, "the host offers this plugin no more lanes")
		}
	}
	return lane.Server{
		Place: r.Place, Config: caller.params.Transport,
		Sharing: lane.Sharing{Exchange: r.exchange, Required: inHost}, Holdings: &d.lanes,
		Handle: d.serveOnLane, KindOf: d.kindOf,
	}.Serve(stop, stream)
}

// serveOnLane returns the response of a unary call, so that one frame carries it and the status.
func (d *Dispatcher) serveOnLane(stream grpc.ServerStream, request lane.Call) (reply any, err error) {
	if wire.IsAboutHandle(request.Method) {
		return d.serveHandle(stream.Context(), request.Method, stream.RecvMsg)
	}
	err = d.run(stream.Context(), request, func(call *servedCall) (err error) {
		if call.method.unary == nil {
			return call.runStream(stream)
		}
		reply, err = call.runUnary(stream.RecvMsg)
		return err
	})
	return reply, err
}

// kindOf describes a method as gRPC does, to which the methods of shared services are unknown streams.
func (d *Dispatcher) kindOf(path string) lane.Kind {
	method, known := d.params.Services.methods[path]
	if method.stream != nil {
		return lane.Kind{ClientStreams: method.stream.ClientStreams, ServerStreams: method.stream.ServerStreams}
	}
	return lane.Kind{ClientStreams: !known, ServerStreams: !known}
}

// AwaitLanes waits for the handlers of the dispatcher's lanes, whose streams must have ended.
func (d *Dispatcher) AwaitLanes() { <-d.lanes.Drain() }
