package wrap

import (
	"context"
	"reflect"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// serve answers a request by calling impl, which is a value of the service's type.
func (m *method) serve(ctx context.Context, impl reflect.Value, req any) (any, error) {
	l, err := m.layout()
	if err != nil {
		return nil, fault.New(codes.Internal, "%w", err)
	}
	x := &exchange{pkg: m.service.pkg, ctx: context.Background(), owns: m.keeps, sent: shares{scope: ctx}}
	if caller := conn.Caller(ctx); caller != nil {
		x.peer = caller.Peer()
	}
	if l.takesHandles {
		// Cancelling the call unblocks whatever is using its arguments. Returning must not, because they may outlast the call.
		var cancel context.CancelFunc
		x.ctx, cancel = context.WithCancel(context.WithoutCancel(ctx))
		defer context.AfterFunc(ctx, cancel)()
	}
	// An iterator takes a yield that fails for a break. The call must then fail, or the caller's loop would end as if complete.
	var yieldFailure atomic.Pointer[error]
	if l.iterates {
		x.failed = func(err error) { yieldFailure.CompareAndSwap(nil, &err) }
	}
	args := m.newArgs(ctx)
	if err := l.request.decode(x, messageOf(req), args); err != nil {
		return nil, fault.New(codes.InvalidArgument, "%w", err)
	}

	var results []reflect.Value
	if m.fills {
		results = m.serveRead(impl, args, chunkSize(x.peer))
	} else {
		results = m.apply(impl, args)
	}
	if failure := yieldFailure.Load(); failure != nil {
		return nil, *failure
	}

	resp := m.newResponse()
	if l.failure != nil && lastError(results) != nil {
		if l.response.isZero(results) {
			return nil, x.toStatus(lastError(results), resp.NewField(l.failure).Message())
		}
		x.encodeError(lastError(results), resp.Mutable(l.failure).Message())
	}
	if err := l.response.encode(x, results, resp); err != nil {
		x.sent.discard(x.peer)
		return nil, fault.New(codes.Internal, "%w", err)
	}
	return resp.Interface(), nil
}

// newArgs returns arguments that are zero, but for the context.
func (m *method) newArgs(ctx context.Context) []reflect.Value {
	args := zeros(m.in)
	for i, t := range m.in {
		if t == contextType {
			args[i].Set(reflect.ValueOf(ctx))
		}
	}
	return args
}

// apply calls the method on impl.
func (m *method) apply(impl reflect.Value, args []reflect.Value) []reflect.Value {
	function := impl
	if m.function.IsValid() {
		function, args = m.function, append([]reflect.Value{impl}, args...)
	}
	if function.Type().IsVariadic() {
		return function.CallSlice(args)
	}
	return function.Call(args)
}
