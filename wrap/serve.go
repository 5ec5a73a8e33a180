package wrap

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// incoming is the handler's side of one call.
type incoming struct {
	exchange
	method *method
	layout *layout
	// share has the value whose method is called.
	share *share
	// kept is nil unless the method's context may outlast the call.
	kept *keptContext
}

// handle is the method's [grpc.MethodHandler].
//
//nolint:revive // gRPC puts the context second.
func (m *method) handle(
	impl any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor,
) (any, error) {
	l, err := m.layout()
	if err != nil {
		return nil, fault.New(codes.Internal, "%w", err)
	}
	in := &incoming{method: m, layout: l}
	in.share, _ = impl.(*share)
	if in.share == nil {
		in.share = &share{value: impl}
	}
	var peer *conn.Peer
	if caller := conn.Caller(ctx); caller != nil {
		peer = caller.Peer()
	} else {
		m.service.announce(ctx, in.share.value)
	}
	in.init(m, l, peer)
	if err := in.checkRelease(); err != nil {
		return nil, err
	}
	req := in.emptyMessage(m.request())
	if err := decode(req); err != nil {
		return nil, err
	}
	in.serves, in.scope, in.owns = true, ctx, m.keeps
	defer func() { in.Budget.Give(in.reserved) }()

	var resp any
	if intercept == nil {
		resp, err = in.serve(ctx, req)
	} else {
		resp, err = intercept(ctx, req, &grpc.UnaryServerInfo{Server: in.share.value, FullMethod: m.path}, in.serve)
	}
	if beside, ok := errors.AsType[*besideResults](err); ok && beside.response != nil {
		return beside.response, nil
	}
	if err != nil {
		in.discard()
	}
	return resp, err
}

func (in *incoming) serve(ctx context.Context, req any) (any, error) {
	defer in.Release()
	in.Args.SetZero() // An interceptor may call its handler again.
	in.ctx = context.Background()
	if in.Signature.TakesHandles {
		// Cancelling the call unblocks whatever is using its arguments. Returning must not, because
		// they may outlast the call.
		var cancel context.CancelFunc
		in.ctx, cancel = context.WithCancel(context.WithoutCancel(ctx))
		defer context.AfterFunc(ctx, cancel)()
	}
	// An iterator takes a yield that fails for a break. The call must then fail, or the caller's
	// loop would end as if complete.
	var yieldFailure atomic.Pointer[error]
	if in.layout.iterates {
		in.failed = func(err error) { yieldFailure.CompareAndSwap(nil, &err) }
	}
	data, err := bytesOf(req)
	if err == nil {
		err = in.ReadRequest(data)
	}
	if err != nil {
		return nil, withCode(codes.InvalidArgument, err)
	}
	if in.Signature.KeepsContext() {
		in.kept = keepContext(ctx)
		ctx = in.kept
	}
	if watched := in.watch(ctx); watched != nil {
		err = watched.run(in.apply)
	} else {
		err = in.apply(ctx)
	}
	if err != nil {
		return nil, err
	}
	if failure := yieldFailure.Load(); failure != nil {
		return nil, *failure
	}
	return in.respond(in.method.errorIn(fieldsOf(in.Results)))
}

// apply calls the method, and stores its results.
func (in *incoming) apply(ctx context.Context) (err error) {
	var results []reflect.Value
	switch m, args := in.method, fieldsOf(in.Args); {
	case m.fills:
		results, err = in.read(ctx, args)
	case m.closes():
		results = in.share.callClose(ctx, m)
	default:
		results = m.apply(ctx, in.share.value, args)
	}
	setFields(in.Results, results)
	return err
}

// respond takes the method's own error, which is among the results too.
func (in *incoming) respond(own error) (any, error) {
	data, err := in.WriteResponse(func() (convert.Handle, error) { return in.shareContext(own == nil) })
	if err != nil {
		return nil, withCode(codes.Internal, err)
	}
	if own != nil && len(in.leases) == 0 {
		if failure := in.asStatus(own, data); failure != nil {
			return nil, failure
		}
	}
	resp, err := in.message(in.method.response(), data)
	if err != nil {
		return nil, withCode(codes.Internal, err)
	}
	if own != nil {
		return resp, &besideResults{error: own, response: resp}
	}
	return resp, nil
}

// withCode gives the error of a conversion a code, unless it went past a limit.
func withCode(code codes.Code, err error) error {
	if limited := overLimit(err); fault.CodeOf(limited) == codes.ResourceExhausted {
		return limited
	}
	return fault.New(code, "%w", err)
}
