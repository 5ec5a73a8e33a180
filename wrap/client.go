package wrap

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// Client calls a value in another process. A generated implementation of the value's interface embeds it.
type Client struct {
	service *service
	// peer is nil on an ordinary gRPC connection.
	peer   *conn.Peer
	client *goplugin.Client
	// ctx is for the methods that take no context.
	ctx context.Context
	// handle is nil unless the value came as a handle.
	handle *gopluginpb.ServiceHandle
	// release ends the handle, if that is for this side to do.
	release func() error
	// failed, unless it is nil, takes the failures of methods with no error result, in place of the user's handler.
	failed func(error)
}

// proxy is implemented by the types that embed a [Client].
type proxy interface{ wrapClient() *Client }

func (c *Client) wrapClient() *Client { return c }

// Call calls the RPC of a name. It takes a pointer to each of the method's parameters, and then to each of its results.
func (c *Client) Call(name string, pointers ...any) {
	m := c.service.methods[name]
	values := make([]reflect.Value, len(pointers))
	for i, pointer := range pointers {
		values[i] = reflect.ValueOf(pointer).Elem()
	}
	call := c.call
	if m.fills {
		call = c.read
	}
	for i, result := range call(m, values[:len(m.in)]) {
		values[len(m.in)+i].Set(result)
	}
}

// call returns the method's results. If the call fails they are zero, but for the error.
func (c *Client) call(m *method, args []reflect.Value) []reflect.Value {
	if l, err := m.layout(); err == nil && l.iterates && !args[0].IsNil() {
		c.iterate(m, args[0])
		return nil
	}
	roundTrip := c.roundTrip
	if m == c.service.closer && c.release != nil {
		roundTrip = c.closeHandle
	}
	results, err := roundTrip(c.contextOf(m, args), m, args)
	// If the collector took a proxy during the call, it would end the handle that the call is using.
	runtime.KeepAlive(c)
	runtime.KeepAlive(args)
	if err == nil {
		return results
	}
	results, err = zeros(m.out), c.explain(err)
	if m.returnsError() {
		setLastError(results, err)
	} else {
		c.report(m, err)
	}
	return results
}

func (c *Client) contextOf(m *method, args []reflect.Value) context.Context {
	if i := slices.Index(m.in, contextType); i >= 0 && !args[i].IsNil() {
		return args[i].Interface().(context.Context)
	}
	return c.ctx
}

// explain adds the fix to the error of an argument that is used too late.
func (c *Client) explain(err error) error {
	if c.handle != nil && c.release == nil && errors.Is(err, fault.ErrInvalidHandle) {
		return fmt.Errorf("%w; an argument ends with its call, unless the method that takes it has the comment //goplugin:keep", err)
	}
	return err
}

// report takes an error, which may be nil, that a method has no way to return.
func (c *Client) report(m *method, err error) {
	switch {
	case err == nil:
	case c.failed != nil:
		c.failed(err)
	default:
		callFailed(c.peer, fault.MethodName(m.path), err)
	}
}

// closeHandle calls a value's Close, and then ends its handle.
func (c *Client) closeHandle(ctx context.Context, m *method, args []reflect.Value) ([]reflect.Value, error) {
	if err := ctx.Err(); err != nil {
		// A deferred Close often has a context that is done. No call would be sent, and the value would stay open for good.
		go func() { _, _ = c.closeHandle(context.WithoutCancel(ctx), m, args) }() // Nobody is left to take the error.
		return nil, err
	}
	results, err := c.roundTrip(ctx, m, args)
	_ = c.release() // It fails only if the other side is gone, and then so is the handle.
	runtime.KeepAlive(c)
	return results, err
}

func (c *Client) roundTrip(ctx context.Context, m *method, args []reflect.Value) ([]reflect.Value, error) {
	ownError := func(err error) error { return fmt.Errorf("%s: %w", fault.MethodName(m.path), err) }
	l, err := m.layout()
	if err != nil {
		return nil, ownError(err)
	}

	x := &exchange{pkg: c.service.pkg, peer: c.peer, ctx: context.Background(), owns: true}
	x.sent.kept = m.keeps
	defer x.sent.finish()
	req := m.newRequest()
	if err := l.request.encode(x, args, req); err != nil {
		return nil, ownError(err)
	}
	reply, err := m.invoke(ctx, c.client, req.Interface())
	if err != nil {
		return nil, x.fromStatus(err, l.failure)
	}
	resp, results := messageOf(reply), zeros(m.out)
	if err := l.response.decode(x, resp, results); err != nil {
		if c.peer != nil {
			handle.Discard(c.peer, reply)
		}
		return nil, ownError(err)
	}
	var failure error
	if l.failure != nil && !convert.IsEmpty(resp.Get(l.failure).Message()) {
		failure = x.decodeError(resp.Get(l.failure).Message(), m.path)
		if fault.CodeOf(failure) == codes.Canceled && conn.Overdue(ctx) {
			// The deadline reached the other side as a cancellation, and the answer came back before the timer of ctx fired.
			failure = ownError(fault.New(codes.DeadlineExceeded, "%w", context.DeadlineExceeded))
		}
		setLastError(results, failure)
	}
	x.sent.outlast(m.keeps && failure == nil, x.received)
	runtime.KeepAlive(results)
	return results, nil
}
