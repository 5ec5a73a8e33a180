package goplugin

import (
	"context"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// dispatcher runs the calls that the other side makes, whether gRPC or a lane brought them.
type dispatcher struct {
	*endpoint
	services *serviceSet
	caller   func() *link
	// The rest is set only in a plugin.
	host        *peer
	calls       *transport.Calls
	exitOnPanic bool
}

// newServer returns a server for the dispatcher's services and for shared ones.
func (d *dispatcher) newServer(config transport.Config, main bool) *grpc.Server {
	stream := func(_ any, stream grpc.ServerStream) error { return d.stream(stream) }
	server := config.NewServer(main, grpc.UnknownServiceHandler(stream))
	for _, s := range d.services.services {
		server.RegisterService(wrapDesc(s.desc,
			func(path string, _ grpc.MethodHandler) grpc.MethodHandler {
				return func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
					return d.unary(ctx, path, decode)
				}
			},
			func(grpc.StreamHandler) grpc.StreamHandler { return stream },
		), nil)
	}
	return server
}

func (d *dispatcher) servesUnary(ctx context.Context, path string) bool {
	return d.services.methods[path].unary != nil || len(metadata.ValueFromIncomingContext(ctx, wire.HandleKey)) > 0
}

func (d *dispatcher) unary(ctx context.Context, path string, decode func(any) error) (reply any, err error) {
	err = d.run(ctx, path, func(ctx context.Context, method boundMethod) error {
		if method.unary == nil {
			return unsupported("the method is a stream here; regenerate both sides from one .proto file")
		}
		reply, err = method.unary(method.impl, ctx, decode, d.unaryServer)
		return err
	})
	return reply, err
}

func (d *dispatcher) stream(stream grpc.ServerStream) error {
	path, _ := grpc.MethodFromServerStream(stream)
	return d.run(stream.Context(), path, func(ctx context.Context, method boundMethod) error {
		if method.unary != nil { // gRPC does not know a shared service, so it offers every call as a stream.
			reply, err := method.unary(method.impl, ctx, stream.RecvMsg, d.unaryServer)
			if err != nil {
				return err
			}
			return stream.SendMsg(reply)
		}
		stream := serverStream{stream, ctx}
		if d.streamServer == nil {
			return method.stream.Handler(method.impl, stream)
		}
		info := &grpc.StreamServerInfo{FullMethod: path, IsClientStream: method.stream.ClientStreams, IsServerStream: method.stream.ServerStreams}
		return d.streamServer(method.impl, stream, info, method.stream.Handler)
	})
}

// run finds a method, gives it its context, and encodes what comes of it.
func (d *dispatcher) run(ctx context.Context, path string, handle func(context.Context, boundMethod) error) (err error) {
	if d.exitOnPanic {
		defer func() { err = d.sentinels.encode(err) }()
	} else {
		defer d.sentinels.conclude(&err)
	}
	if d.calls != nil {
		if !d.calls.Enter(len(metadata.ValueFromIncomingContext(ctx, wire.NestedKey)) > 0) {
			return &callError{status: status.New(codes.Unavailable, "the plugin is stopping"), own: &wire.ErrorDetail{Refused: true}}
		}
		defer d.calls.Leave()
	}
	services, caller := d.services, d.caller()
	if ids := metadata.ValueFromIncomingContext(ctx, wire.HandleKey); len(ids) > 0 {
		id, _ := strconv.ParseUint(ids[len(ids)-1], 10, 64) // No handle has the id 0.
		entry := d.handles.Get(id, caller.id)
		if entry == nil || entry.Value.services == nil {
			return errNoSuchHandle()
		}
		// A handler that forwards its metadata must not forward this.
		md, _ := metadata.FromIncomingContext(ctx)
		md.Delete(wire.HandleKey)
		ctx, services = metadata.NewIncomingContext(ctx, md), entry.Value.services
	}
	method, ok := services.methods[path]
	if !ok {
		return unsupported("%s was not built with %s; upgrade it, or check its Capabilities first", d.ownName(), path)
	}
	return handle(d.context(ctx, caller), method)
}

func (d *dispatcher) context(ctx context.Context, caller *link) context.Context {
	if d.host != nil {
		ctx = context.WithValue(ctx, hostKey{}, d.host)
	}
	return context.WithValue(ctx, callerKey{}, caller)
}

type serverStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s serverStream) Context() context.Context { return s.ctx }
