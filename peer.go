package goplugin

import (
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Peer is the other side: a *[Plugin] to a host, and what [Host] returns to a plugin.
type Peer interface {
	grpc.ClientConnInterface
	// Capabilities makes no call.
	Capabilities() Capabilities
	connection() *peer
}

type (
	hostKey   struct{}
	callerKey struct{}
)

// Host returns a plugin's host, from the context of a call or of a hook. The
// connection lasts as long as the process. With any other context, or under a
// foreign host, its calls fail with [errors.ErrUnsupported].
func Host(ctx context.Context) Peer {
	if host, ok := ctx.Value(hostKey{}).(*peer); ok {
		return host
	}
	return nobody()
}

// Caller returns the side that made the call being handled. A host service needs
// it to open or share a handle. Unlike a *[Plugin], it stays with one process.
func Caller(ctx context.Context) Peer {
	if l := callerOf(ctx); l != nil {
		return l.direct
	}
	return nobody()
}

func callerOf(ctx context.Context) *link {
	l, _ := ctx.Value(callerKey{}).(*link)
	return l
}

func nobody() *peer {
	config := newCommonConfig()
	return newLink(newEndpoint(&config, "host"), side{host: true}).direct
}

// HostAddress returns the address of the host's services, as the plugin's current
// process knows it. Pulumi's Handshake request repeats it as the engine's address.
func HostAddress(peer Peer) string {
	if address := peer.connection().route.latest().hostAddress.Load(); address != nil {
		return *address
	}
	return ""
}

// route chooses the process for a call.
type route interface {
	// enter returns a link that has admitted the call.
	enter(ctx context.Context) (*link, error)
	latest() *link
	// err is set once no call can succeed any more.
	err() error
}

// peer makes calls: through the interceptors, within the limit, to the process that its route chooses.
type peer struct {
	*endpoint
	route route
	limit *limiter
	// restarts means that the route may have another process after a crash.
	restarts bool
	// handle addresses a shared service.
	handle string
	// via replaces the link's own connection.
	via *grpc.ClientConn
}

func (p *peer) connection() *peer { return p }

func (p *peer) Capabilities() Capabilities { return capabilitiesOf(p.route.latest().hello.Load()) }

func (p *peer) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	if p.unaryClient != nil {
		return p.unaryClient(ctx, method, req, reply, p.standIn, p.invoke, opts...)
	}
	return p.invoke(ctx, method, req, reply, nil, opts...)
}

func (p *peer) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if p.streamClient != nil {
		return p.streamClient(ctx, desc, p.standIn, method, p.newStream, opts...)
	}
	return p.newStream(ctx, desc, nil, method, opts...)
}

func (p *peer) invoke(ctx context.Context, method string, req, reply any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
	limit := p.limitFor(ctx)
	if held, err := limit.acquire(ctx); err != nil {
		return p.unsent(method, err)
	} else if held {
		defer limit.release()
	}
	for replayed := false; ; {
		l, err := p.route.enter(ctx)
		if err != nil {
			return p.unsent(method, err)
		}
		if err = p.send(ctx, l, method, req, reply, opts); err == nil {
			return nil
		}
		err = l.explain(ctx, method, err)
		if notStarted, ok := errors.AsType[*notStartedError](err); ok {
			if err = notStarted.error; p.restarts {
				continue
			}
		}
		// Only once, or a request that crashes the plugin would spend the whole budget.
		if _, crashed := errors.AsType[*CrashError](err); !crashed || !p.restarts || replayed || !isIdempotent(method) {
			return p.scoped(err)
		}
		replayed = true
	}
}

func (p *peer) send(ctx context.Context, l *link, method string, req, reply any, opts []grpc.CallOption) error {
	defer l.calls.Leave()
	if p.via != nil {
		return p.via.Invoke(ctx, method, req, reply, opts...)
	}
	return l.invoke(p.address(ctx, l), method, req, reply, opts)
}

func (p *peer) newStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	place := &streamPlace{ctx: ctx, limit: p.limitFor(ctx)}
	if err := place.take(); err != nil {
		return nil, p.unsent(method, err)
	}
	l, err := p.route.enter(ctx)
	if err != nil {
		place.give()
		return nil, p.unsent(method, err)
	}
	finish := sync.OnceFunc(func() {
		l.calls.Leave()
		place.finish()
	})
	explain := func(err error) error {
		if err == nil || isEOF(err) {
			return err
		}
		finish()
		err = l.explain(ctx, method, err)
		if notStarted, ok := errors.AsType[*notStartedError](err); ok {
			err = notStarted.error
		}
		return p.scoped(err)
	}
	conn := p.via
	if conn == nil {
		if conn, err = l.clientConn(); err != nil {
			return nil, explain(err)
		}
	}
	stream, err := conn.NewStream(p.address(ctx, l), desc, method, append(slices.Clip(opts), grpc.OnFinish(func(error) { finish() }))...)
	if err != nil {
		return nil, explain(err)
	}
	return explainedStream{place.hold(stream, desc, opts), explain}, nil
}

// limitFor exempts a call that is nested in one from the other side.
func (p *peer) limitFor(ctx context.Context) *limiter {
	if p.limit != nil {
		if caller := callerOf(ctx); caller != nil && caller.endpoint == p.endpoint {
			return nil
		}
	}
	return p.limit
}

// address adds the runtime's own metadata.
func (p *peer) address(ctx context.Context, l *link) context.Context {
	// Reading it lowers the keys, which gRPC would refuse and a lane could not tell.
	if md, ok := metadata.FromOutgoingContext(ctx); ok {
		ctx = metadata.NewOutgoingContext(ctx, md)
	}
	if p.handle != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, wire.HandleKey, p.handle)
	}
	if !l.other.host && callerOf(ctx) == l && l.hello.Load() != nil {
		ctx = metadata.AppendToOutgoingContext(ctx, wire.NestedKey, "1")
	}
	return ctx
}

// unsent words the error of a call that reached no process.
func (p *peer) unsent(method string, err error) error {
	if err == context.Canceled || err == context.DeadlineExceeded { //nolint:errorlint // Only the call's own context.
		return p.sentinels.decode(status.FromContextError(err).Err(), p.route.latest().other, method)
	}
	return p.scoped(err)
}

// scoped adds that a handle ended with its process.
func (p *peer) scoped(err error) error {
	if p.handle != "" && p.route.err() != nil {
		return newError(status.Code(err), "%w: the process that shared it is gone: %w", ErrInvalidHandle, err)
	}
	return err
}

// isIdempotent reads an RPC's idempotency_level, which works for any generator's clients.
func isIdempotent(path string) bool {
	service, name := wire.Split(path)
	descriptor, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + name))
	method, ok := descriptor.(protoreflect.MethodDescriptor)
	if !ok {
		return false
	}
	options, _ := method.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}
