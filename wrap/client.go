package wrap

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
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
	results, err := c.roundTrip(m, args)
	if m == c.service.closer && c.release != nil {
		_ = c.release() // It fails only if the other side is gone, and then so is the handle.
	}
	// If the collector took a proxy during the call, it would end the handle that the call is using.
	runtime.KeepAlive(c)
	runtime.KeepAlive(args)
	if err == nil {
		return results
	}
	if c.handle != nil && c.release == nil && errors.Is(err, fault.ErrInvalidHandle) {
		err = fmt.Errorf("%w; an argument ends with its call, unless the method that takes it has the comment //goplugin:keep", err)
	}
	results = zeros(m.out)
	if m.returnsError() {
		setLastError(results, err)
	} else {
		c.peer.CallFailed(fault.MethodName(m.path), err)
	}
	return results
}

func (c *Client) roundTrip(m *method, args []reflect.Value) ([]reflect.Value, error) {
	ownError := func(err error) error { return fmt.Errorf("%s: %w", fault.MethodName(m.path), err) }
	l, err := m.layout()
	if err != nil {
		return nil, ownError(err)
	}
	ctx := c.ctx
	for i, t := range m.in {
		if t == contextType && !args[i].IsNil() {
			ctx = args[i].Interface().(context.Context)
		}
	}

	x := &exchange{pkg: c.service.pkg, peer: c.peer, ctx: context.Background(), owns: true}
	defer x.sent.finish()
	req := m.newRequest()
	if err := l.request.encode(x, args, req); err != nil {
		return nil, ownError(err)
	}
	var receipt *receipt
	if l.returnsHandles {
		ctx, receipt = askForReceipt(ctx, c.peer)
		defer receipt.close()
	}
	reply, err := m.invoke(ctx, c.client, req.Interface())
	if err != nil {
		return nil, x.fromStatus(err, l.failure)
	}
	resp, results := messageOf(reply), zeros(m.out)
	if err := l.response.decode(x, resp, results); err != nil {
		return nil, ownError(err)
	}
	receipt.accept()
	var failure error
	if l.failure != nil && !convert.IsEmpty(resp.Get(l.failure).Message()) {
		failure = x.decodeError(resp.Get(l.failure).Message(), m.path)
		setLastError(results, failure)
	}
	x.sent.outlast(m.keeps && failure == nil, x.received)
	runtime.KeepAlive(results)
	return results, nil
}
