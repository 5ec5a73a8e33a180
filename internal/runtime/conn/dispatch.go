package conn

import (
	"context"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// maxEchoedPath bounds the error for an unknown method, which no budget counts while it waits to be sent.
const maxEchoedPath = 512

// DispatcherParams says what a dispatcher serves, and to whom.
type DispatcherParams struct {
	Services *Services
	// Caller returns the link over which calls come.
	Caller func() *Link
	// Host is nil except in a plugin.
	Host *Peer
	// ExitOnPanic lets a handler's panic end the process.
	ExitOnPanic bool
	// Undrained services go on serving while the endpoint drains, because its calls in flight may depend on them.
	Undrained bool
}

// Dispatcher runs the calls that the other side makes, whichever carrier brought them.
type Dispatcher struct {
	endpoint *Endpoint
	params   DispatcherParams
	// format is the program's codec for calls with no content subtype.
	format encoding.CodecV2
	lanes  lane.Holdings
}

// NewDispatcher returns a dispatcher for some services, and for those that the endpoint shares.
func (e *Endpoint) NewDispatcher(params DispatcherParams) *Dispatcher {
	return &Dispatcher{endpoint: e, params: params, format: codec.Registered("")}
}

// NewServer returns a gRPC server for the dispatcher: a plugin's main one, or else one for calls back.
func (d *Dispatcher) NewServer(config transport.Config, main bool) *grpc.Server {
	stream := func(_ any, stream grpc.ServerStream) error {
		return d.guard(stream.Context(), func() error { return d.stream(stream) })
	}
	unary := func(path string, _ grpc.MethodHandler) grpc.MethodHandler {
		return func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (reply any, err error) {
			err = d.guard(ctx, func() (err error) {
				reply, err = d.unary(ctx, lane.Call{Method: path}, decode)
				return err
			})
			return reply, err
		}
	}
	server := config.NewServer(main, grpc.UnknownServiceHandler(stream))
	for _, s := range d.params.Services.services {
		server.RegisterService(WrapDesc(s.Desc, unary, func(grpc.StreamHandler) grpc.StreamHandler { return stream }), nil)
	}
	return server
}

// guard answers the call of a handler that ends its goroutine.
func (d *Dispatcher) guard(ctx context.Context, handler func() error) error {
	if d.params.ExitOnPanic {
		return fault.Guard(handler) // GuardCall would take the panic for a Goexit, and answer the call before the crash.
	}
	return transport.GuardCall(ctx, handler)
}

// servesUnary reports whether [Dispatcher.unary] should have a call, and not gRPC's handler of unknown methods.
func (d *Dispatcher) servesUnary(ctx context.Context, request lane.Call) bool {
	services := d.params.Services
	if !request.Bare {
		if handles := metadata.ValueFromIncomingContext(ctx, wire.HandleKey); len(handles) > 0 {
			services = d.shared(handles[len(handles)-1], d.params.Caller())
		}
	}
	return services != nil && services.methods[request.Method].unary != nil
}

// shared returns the services behind a handle, or nil if the caller has no such handle.
func (d *Dispatcher) shared(handle string, caller *Link) *Services {
	id, _ := strconv.ParseUint(handle, 10, 64) // No handle has the id 0.
	if entry := d.endpoint.handles.Get(id, caller.id); entry != nil {
		return entry.Value.Services
	}
	return nil
}

// unary runs a unary call on the calling goroutine. Messages are wrapped for [codec.Codec].
func (d *Dispatcher) unary(ctx context.Context, request lane.Call, decode func(any) error) (reply any, err error) {
	err = d.run(ctx, request, func(call *serverCall) error {
		if call.method.unary == nil {
			return fault.Unsupported("the method is a stream here; regenerate both sides from one .proto file")
		}
		reply, err = call.runUnary(decode)
		return err
	})
	return reply, err
}

func (d *Dispatcher) stream(stream grpc.ServerStream) error {
	path, _ := grpc.MethodFromServerStream(stream)
	return d.run(stream.Context(), lane.Call{Method: path}, func(call *serverCall) error {
		method, intercept := call.method, d.endpoint.interceptors.streamServer
		if method.unary != nil { // gRPC does not know a shared service, so it offers every call to one as a stream.
			reply, err := call.runUnary(stream.RecvMsg)
			if err != nil {
				return err
			}
			return stream.SendMsg(reply)
		}
		if method.stream.ClientStreams {
			if err := call.account.ReserveWindow(); err != nil {
				return fault.New(codes.ResourceExhausted, "%w", err)
			}
		}
		if intercept == nil {
			return method.stream.Handler(method.impl, serverStream{stream, call})
		}
		info := &grpc.StreamServerInfo{FullMethod: path, IsClientStream: method.stream.ClientStreams, IsServerStream: method.stream.ServerStreams}
		return intercept(method.impl, serverStream{stream, call}, info, method.stream.Handler)
	})
}

// run admits a call, finds its method, gives it its context, and encodes what comes of it.
func (d *Dispatcher) run(ctx context.Context, request lane.Call, handle func(*serverCall) error) (err error) {
	path := request.Method
	defer d.boundError(ctx, &err)
	defer d.adaptForForeignCaller(path, &err)
	errs := d.endpoint.config.Errors
	if d.params.ExitOnPanic {
		defer func() { err = errs.Encode(err) }()
	} else {
		defer errs.Conclude(&err)
	}
	account := transport.AccountOf(ctx)
	if !account.Claim() {
		return status.FromContextError(ctx.Err()).Err()
	}
	defer account.Close()
	var marks marks
	if !request.Bare {
		ctx, marks = takeMarks(ctx)
	}
	if !d.params.Undrained {
		if !d.endpoint.handlers.Enter(marks.nested) {
			return fault.Refusal()
		}
		defer d.endpoint.handlers.Leave()
	}
	services, caller := d.params.Services, d.params.Caller()
	if marks.handle != "" {
		if services = d.shared(marks.handle, caller); services == nil {
			return errNoSuchHandle()
		}
	}
	method, ok := services.methods[path]
	if !ok {
		return fault.Unsupported("%s was not built with %s; upgrade it, or check its Capabilities first", d.endpoint.config.Name, fault.Clip(path, maxEchoedPath))
	}
	call := &serverCall{method: method, caller: caller, format: d.format, account: account}
	if marks.subtype != "" {
		call.format = codec.Registered(marks.subtype)
	}
	call.ctx = d.context(ctx, &inbound{link: caller, chain: marks.chain, outer: caller.chains.get(marks.within)})
	return handle(call)
}

// boundError keeps a handler's error within the caller's limit, and within this side's budget.
func (d *Dispatcher) boundError(ctx context.Context, err *error) {
	if *err != nil {
		*err = fault.Fit(*err, int(d.params.Caller().Hello().GetMaxHeaderSize()), transport.AccountOf(ctx).Outbox())
	}
}

// adaptForForeignCaller makes up for a caller that reads only the code and the message of an error.
func (d *Dispatcher) adaptForForeignCaller(path string, err *error) {
	if *err == nil || d.params.Caller().Hello() != nil {
		return
	}
	if recovered := fault.Recovered(*err); recovered != nil && d.endpoint.config.LogPanic != nil {
		d.endpoint.config.LogPanic(path, recovered)
	}
	*err = fault.ForForeignCaller(*err, path)
}

// HookContext returns a context in which a plugin's hook can reach the host, as a handler can.
func (d *Dispatcher) HookContext(ctx context.Context) context.Context {
	return d.context(ctx, &inbound{link: d.params.Caller()})
}

func (d *Dispatcher) context(ctx context.Context, call *inbound) context.Context {
	if d.params.Host != nil {
		ctx = context.WithValue(ctx, hostKey{}, d.params.Host)
	}
	return context.WithValue(ctx, inboundKey{}, call)
}

// marks is what a call's metadata says to the runtime.
type marks struct {
	handle, chain, within string
	nested                bool
	subtype               string
}

// takeMarks removes the runtime's keys from a call's metadata, so that a handler that forwards its metadata does not forward them.
func takeMarks(ctx context.Context) (context.Context, marks) {
	last := func(key string) string {
		values := metadata.ValueFromIncomingContext(ctx, key)
		if len(values) == 0 {
			return ""
		}
		return values[len(values)-1]
	}
	m := marks{handle: last(wire.HandleKey), chain: last(wire.ChainKey), within: last(wire.WithinKey), nested: last(wire.NestedKey) != ""}
	if m != (marks{}) { // Most calls have none, and are spared the copy.
		md, _ := metadata.FromIncomingContext(ctx)
		for _, key := range []string{wire.HandleKey, wire.ChainKey, wire.WithinKey, wire.NestedKey} {
			delete(md, key)
		}
		ctx = metadata.NewIncomingContext(ctx, md)
	}
	m.subtype = strings.TrimLeft(strings.TrimPrefix(strings.ToLower(last("content-type")), "application/grpc"), "+;")
	return ctx, m
}

// serverCall is one call that this side is serving.
type serverCall struct {
	ctx     context.Context
	method  boundMethod
	caller  *Link
	format  encoding.CodecV2
	account *memory.Account
}

func (c *serverCall) wrap(message any) *codec.Message {
	return &codec.Message{Value: message, Format: c.format, Account: c.account}
}

func (c *serverCall) runUnary(decode func(any) error) (any, error) {
	reply, err := c.method.unary(c.method.impl, c.ctx, func(req any) error { return decode(c.wrap(req)) }, c.caller.endpoint.interceptors.unaryServer)
	if err != nil {
		return nil, err
	}
	c.caller.carry(reply)
	return c.wrap(reply), nil
}

type serverStream struct {
	grpc.ServerStream
	call *serverCall
}

func (s serverStream) Context() context.Context { return s.call.ctx }
func (s serverStream) RecvMsg(m any) error      { return s.ServerStream.RecvMsg(s.call.wrap(m)) }

func (s serverStream) SendMsg(m any) error {
	if _, encoded := m.(*grpc.PreparedMsg); encoded {
		return s.ServerStream.SendMsg(m)
	}
	s.call.caller.carry(m)
	return s.ServerStream.SendMsg(s.call.wrap(m))
}
