package conn

import (
	"context"
	"math"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wait"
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
	// Undrained services go on serving while the endpoint drains, because its calls in flight may
	// depend on them.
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
		return func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			var reply any
			err := d.guard(ctx, func() (err error) {
				reply, err = d.unary(ctx, lane.Call{Method: path}, decode)
				return err
			})
			return reply, err
		}
	}
	server := config.NewServer(main, grpc.UnknownServiceHandler(stream))
	for _, s := range d.params.Services.services {
		desc := WrapDesc(s.Desc, unary, func(grpc.StreamHandler) grpc.StreamHandler { return stream })
		server.RegisterService(desc, nil)
	}
	return server
}

// Serve runs a server for calls back. Calling stop closes the listener and cancels the handlers.
func Serve(server *grpc.Server, listener net.Listener) (stop func()) {
	served := wait.Go(func() {
		_ = server.Serve(transport.ForCallbacks(listener)) // The other side's calls report any failure.
	})
	return func() {
		server.Stop()
		<-served
	}
}

// guard answers the call of a handler that ends its goroutine.
func (d *Dispatcher) guard(ctx context.Context, handler func() error) error {
	if d.params.ExitOnPanic {
		// GuardCall would take the panic for a Goexit, and answer the call before the crash.
		return fault.Guard(handler)
	}
	return transport.GuardCall(ctx, handler)
}

// servicesFor returns the dispatcher's own services, or those behind a handle.
func (d *Dispatcher) servicesFor(handle string, caller *Link) (*Services, error) {
	if handle == "" {
		return d.params.Services, nil
	}
	return d.endpoint.config.Handles.Services(parseNumber(handle), caller)
}

// unary runs a unary call on the calling goroutine. Messages are wrapped for [codec.Codec].
func (d *Dispatcher) unary(ctx context.Context, request lane.Call, decode func(any) error) (any, error) {
	var reply any
	err := d.run(ctx, request, func(call *servedCall) (err error) {
		reply, err = call.runUnary(decode)
		return err
	})
	return reply, err
}

func (d *Dispatcher) stream(stream grpc.ServerStream) error {
	path, _ := grpc.MethodFromServerStream(stream)
	return d.run(stream.Context(), lane.Call{Method: path}, func(call *servedCall) error {
		return call.runStream(stream)
	})
}

// run admits a call, finds its method, gives it its context, and encodes what comes of it.
func (d *Dispatcher) run(ctx context.Context, request lane.Call, handle func(*servedCall) error) (err error) {
	defer d.adaptError(ctx, request.Method, &err)
	if d.params.ExitOnPanic {
		defer func() { err = d.endpoint.config.Errors.Encode(err) }()
	} else {
		defer d.endpoint.config.Errors.Conclude(&err)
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
			return fault.New(codes.Unavailable, "the plugin is stopping")
		}
		defer d.endpoint.handlers.Leave()
	}
	call, err := d.find(ctx, request.Method, marks)
	if err != nil {
		return err
	}
	call.account = account
	if !call.caller.params.Other.Host {
		use := d.endpoint.activity.BeginCallback()
		defer d.endpoint.activity.EndCallback(use)
	}
	nest := &inbound{link: call.caller, chain: marks.chain, outer: call.caller.chains.get(marks.within)}
	defer nest.end()
	call.ctx = d.context(ctx, nest)
	mayReturnHandles := d.endpoint.config.Handles.MayReturn(call.path)
	if marks.number == 0 && !mayReturnHandles {
		return handle(call)
	}
	return d.runCancellable(call, marks.number, mayReturnHandles, handle)
}

// find returns a call to a method that this side has, and whose messages the two sides agree on.
func (d *Dispatcher) find(ctx context.Context, path string, marks marks) (*servedCall, error) {
	caller := d.params.Caller()
	if compared := caller.params.Compared; compared != nil && !wait.Closed(compared) {
		select {
		case <-compared:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	services, err := d.servicesFor(marks.handle, caller)
	if err != nil {
		return nil, err
	}
	method, ok := services.methods[path]
	if !ok {
		return nil, fault.Unsupported("%s was not built with %s; upgrade it, or check its Capabilities first",
			d.endpoint.config.Name, fault.Clip(path, maxEchoedPath))
	}
	call := &servedCall{path: path, method: method, caller: caller, format: d.format}
	if marks.subtype != "" {
		call.format = codec.Registered(marks.subtype)
	}
	if drift := caller.remote.Load().drift[path]; drift != nil {
		call.drift = drifting{caller, path, drift}
		return call, call.drift.failure(drift.Conflicts)
	}
	return call, nil
}

// runCancellable runs a handler that its caller may abandon, or that may return handles. Both need a
// context that this side can cancel.
func (d *Dispatcher) runCancellable(
	call *servedCall, number uint64, mayReturnHandles bool, handle func(*servedCall) error,
) error {
	ctx, cancel := context.WithCancel(call.ctx)
	defer cancel()
	call.ctx = ctx
	if number != 0 {
		end, ok := call.caller.numbered.begin(number, cancel)
		if !ok {
			return context.Canceled
		}
		defer end()
	}
	failed := true // That stands if the handler panics.
	if mayReturnHandles {
		call.ctx, call.reply = d.endpoint.config.Handles.Reply(ctx, call.caller, number)
		defer func() {
			cancel()
			call.reply.End(failed)
		}()
	}
	err := handle(call)
	failed = err != nil
	return err
}

// adaptError logs a panic that the caller will not be shown, makes up for a foreign caller, which
// reads only the code and the message, and keeps the error within the limits of both sides.
func (d *Dispatcher) adaptError(ctx context.Context, path string, err *error) {
	if *err == nil {
		return
	}
	config, hello := &d.endpoint.config, d.params.Caller().Hello()
	foreign := hello == nil
	recovered := fault.Recovered(*err)
	if recovered != nil && (foreign || config.Errors.Discreet) && config.LogPanic != nil {
		config.LogPanic(path, recovered)
	}
	if foreign {
		*err = fault.ForForeignCaller(*err, path)
	}
	limit := int(min(hello.GetMaxHeaderSize(), math.MaxInt32)) // An int may have 32 bits.
	*err = fault.Fit(*err, limit, transport.AccountOf(ctx).Outbox())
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

// ControlMethods returns the methods of [wire.ControlService] that both sides serve.
func (d *Dispatcher) ControlMethods() []grpc.MethodDesc {
	methods := []grpc.MethodDesc{wire.Unary(wire.MethodAbandon, d.serveAbandon)}
	for _, path := range []string{wire.MethodRead, wire.MethodWrite, wire.MethodClose} {
		_, name := wire.Split(path)
		handler := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			return d.serveHandle(ctx, path, decode)
		}
		methods = append(methods, grpc.MethodDesc{MethodName: name, Handler: handler})
	}
	return methods
}

// serveHandle treats a shared value's methods as handlers: they are within the budget, and may panic
// or end their goroutine.
func (d *Dispatcher) serveHandle(ctx context.Context, path string, decode func(any) error) (any, error) {
	account := transport.AccountOf(ctx)
	if !account.Claim() {
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	defer account.Close()
	req := new(wire.HandleRequest)
	if err := decode(&codec.Message{Value: req, Account: account}); err != nil {
		return nil, err
	}
	reply := &codec.Message{Account: account}
	err := transport.GuardCall(ctx, func() (err error) {
		defer d.adaptError(ctx, path, &err)
		defer d.endpoint.config.Errors.Conclude(&err)
		reply.Value, err = d.endpoint.config.Handles.Serve(ctx, d.params.Caller(), path, req)
		return err
	})
	return reply, err
}
