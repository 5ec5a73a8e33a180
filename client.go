package goplugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// pumpWait is how long a finished bidirectional call waits for its caller's recv function
// to return. Without the wait, a recv that was just about to be called could start after the call has returned.
const pumpWait = 20 * time.Millisecond

// Client is a connection to one service. Only generated code uses it.
type Client struct {
	// connection leads nowhere if conn is an ordinary gRPC connection.
	connection
	conn    grpc.ClientConnInterface
	methods map[string]clientMethod
}

type clientMethod struct {
	path    string
	timeout time.Duration
}

type callOptionsKey struct{}

// ContextWithCallOptions adds gRPC call options to the calls that generated
// clients make with the returned context. With [grpc.Header] and [grpc.Trailer],
// it is the way to read a response's metadata.
func ContextWithCallOptions(ctx context.Context, opts ...grpc.CallOption) context.Context {
	return context.WithValue(ctx, callOptionsKey{}, slices.Concat(callOptions(ctx), opts))
}

func callOptions(ctx context.Context) []grpc.CallOption {
	opts, _ := ctx.Value(callOptionsKey{}).([]grpc.CallOption)
	return opts
}

func (m clientMethod) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if m.timeout > 0 {
		if _, has := ctx.Deadline(); !has {
			return context.WithTimeout(ctx, m.timeout)
		}
	}
	return ctx, func() {}
}

// CallUnary makes a unary call for generated code.
func CallUnary[Resp, Req any](ctx context.Context, client *Client, name string, req *Req) (*Resp, error) {
	method := client.methods[name]
	ctx, cancel := method.bound(ctx)
	defer cancel()
	resp := new(Resp)
	if err := client.conn.Invoke(ctx, method.path, req, resp, callOptions(ctx)...); err != nil {
		return nil, asRemote(err)
	}
	return resp, nil
}

// CallServerStream makes a server-streaming call for generated code.
func CallServerStream[Req, Resp any](ctx context.Context, client *Client, name string, req *Req, send func(*Resp) error) error {
	return client.stream(ctx, name, &grpc.StreamDesc{ServerStreams: true}, req, func(call *streamCall) error {
		if err := call.SendMsg(req); err != nil && !fault.IsEOF(err) {
			return asRemote(err)
		}
		_ = call.CloseSend() // RecvMsg reports any failure.
		return deliver(call, send)
	})
}

// CallClientStream makes a client-streaming call for generated code.
func CallClientStream[Resp, Req any](ctx context.Context, client *Client, name string, recv func() (*Req, error)) (resp *Resp, err error) {
	err = client.stream(ctx, name, &grpc.StreamDesc{ClientStreams: true}, nil, func(call *streamCall) error {
		if err := pump(call, recv); err != nil {
			abandon[Resp](call)
			return err
		}
		if resp, err = receiver[Resp](call)(); fault.IsEOF(err) {
			return errors.New("goplugin: the call to " + name + " ended without a response")
		}
		return err
	})
	return resp, err
}

// CallBidiStream makes a bidirectional call for generated code.
func CallBidiStream[Req, Resp any](ctx context.Context, client *Client, name string, recv func() (*Req, error), send func(*Resp) error) error {
	return client.stream(ctx, name, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, nil, func(call *streamCall) error {
		failed, pumped := make(chan error, 1), make(chan struct{})
		go func() {
			defer close(pumped)
			err := fmt.Errorf("goplugin: the recv function of the call to %s failed: %w", name, wait.ErrGoexit)
			defer func() {
				if err != nil {
					failed <- err
					call.cancel()
				}
			}()
			err = pump(call, recv)
		}()
		defer func() {
			call.cancel()
			select {
			case <-pumped:
			case <-time.After(pumpWait):
			}
		}()
		err := deliver(call, send)
		select {
		case cause := <-failed:
			return cause
		default:
			return err
		}
	})
}

// streamCall is a stream that its caller can abandon.
type streamCall struct {
	grpc.ClientStream
	ctx    context.Context
	cancel context.CancelFunc
}

// stream opens a stream and runs it. The request is nil unless the stream takes only one.
func (c *Client) stream(ctx context.Context, name string, desc *grpc.StreamDesc, req any, run func(*streamCall) error) error {
	method := c.methods[name]
	ctx, release := method.bound(ctx)
	defer release()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	desc.StreamName = name
	opts := callOptions(ctx)
	if !desc.ClientStreams {
		opts = append(slices.Clip(opts), conn.ServerStream{Request: req})
	}
	stream, err := c.conn.NewStream(ctx, desc, method.path, opts...)
	if err != nil {
		return asRemote(err)
	}
	return run(&streamCall{ClientStream: stream, ctx: ctx, cancel: cancel})
}

// abandon cancels the call and reads to its end, so that gRPC has stored the
// headers and trailers, and interceptors have seen the outcome, before the caller goes on.
func abandon[Resp any](call *streamCall) {
	call.cancel()
	for call.RecvMsg(new(Resp)) == nil { //nolint:revive // The messages are unwanted.
	}
}

// pump sends what recv returns. If the call ends first it returns nil, and RecvMsg has the reason.
func pump[Req any](call *streamCall, recv func() (*Req, error)) error {
	for call.ctx.Err() == nil {
		req, err := recv()
		if fault.IsEOF(err) {
			_ = call.CloseSend() // RecvMsg reports any failure.
			return nil
		}
		if err != nil {
			return err
		}
		if err := call.SendMsg(req); fault.IsEOF(err) {
			break
		} else if err != nil {
			return asRemote(err)
		}
	}
	return nil
}

func deliver[Resp any](call *streamCall, send func(*Resp) error) error {
	for recv := receiver[Resp](call); ; {
		resp, err := recv()
		if fault.IsEOF(err) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := send(resp); err != nil {
			abandon[Resp](call)
			return err
		}
	}
}
