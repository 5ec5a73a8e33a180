package goplugin

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// recvStart is how long a finished bidirectional call lets a recv function that was just called get
// under way. A recv that takes longer is blocked, and must not delay the call's return.
const (
	recvStart = 50 * time.Microsecond
	maxYields = 1000
)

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

// ContextWithCallOptions adds gRPC call options to the calls that generated
// clients make with the returned context. With [grpc.Header] and [grpc.Trailer],
// it is the way to read a response's metadata.
func ContextWithCallOptions(ctx context.Context, opts ...grpc.CallOption) context.Context {
	return bridge.WithCallOptions(ctx, slices.Concat(bridge.CallOptions(ctx), opts))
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
	if err := client.conn.Invoke(ctx, method.path, req, resp, bridge.CallOptions(ctx)...); err != nil {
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
		resp, err = receiver[Resp](call)()
		if fault.IsEOF(err) {
			return errors.New("goplugin: the call to " + name + " ended without a response")
		}
		return err
	})
	return resp, err
}

// CallBidiStream makes a bidirectional call for generated code.
func CallBidiStream[Req, Resp any](ctx context.Context, client *Client, name string, recv func() (*Req, error), send func(*Resp) error) error {
	return client.stream(ctx, name, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, nil, func(call *streamCall) error {
		sender := startSender(call, name, recv)
		defer sender.stop()
		err := deliver(call, send)
		select {
		case cause := <-sender.failed:
			return cause
		default:
			return err
		}
	})
}

// backgroundSender sends the requests of a bidirectional call, on a goroutine of its own.
type backgroundSender struct {
	call *streamCall
	// busy is held by that goroutine except while it is in the caller's recv function, which it last
	// entered at receiving.
	busy      sync.Mutex
	receiving time.Time
	failed    chan error
	done      <-chan struct{}
}

func startSender[Req any](call *streamCall, name string, recv func() (*Req, error)) *backgroundSender {
	s := &backgroundSender{call: call, failed: make(chan error, 1)}
	s.done = wait.Go(func() {
		s.busy.Lock()
		defer s.busy.Unlock()
		err := fmt.Errorf("goplugin: the recv function of the call to %s failed: %w", name, wait.ErrGoexit)
		defer func() {
			if err != nil {
				s.failed <- err
				call.cancel()
			}
		}()
		err = pump(call, func() (*Req, error) {
			s.receiving = time.Now()
			s.busy.Unlock()
			defer s.busy.Lock()
			return recv()
		})
	})
	return s
}

// stop returns once recv will not be called again, and no request is being sent.
func (s *backgroundSender) stop() {
	s.call.cancel()
	s.busy.Lock()
	receiving := s.receiving
	s.busy.Unlock()
	// A timer cannot wait for so short a time. The count ends the loop under a clock that stands still,
	// as that of package synctest does.
	for range maxYields {
		if time.Since(receiving) >= recvStart || wait.Closed(s.done) {
			return
		}
		runtime.Gosched()
	}
}

// streamCall is a stream that its caller can abandon.
type streamCall struct {
	grpc.ClientStream
	// peer is nil on an ordinary gRPC connection.
	peer   *conn.Peer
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
	opts := bridge.CallOptions(ctx)
	if !desc.ClientStreams {
		opts = append(slices.Clip(opts), conn.ServerStream{Request: req})
	}
	stream, err := c.conn.NewStream(ctx, desc, method.path, opts...)
	if err != nil {
		return asRemote(err)
	}
	return run(&streamCall{ClientStream: stream, peer: bridge.PeerOf(c), ctx: ctx, cancel: cancel})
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
		if call.ctx.Err() != nil {
			break
		}
		err = call.SendMsg(req)
		if fault.IsEOF(err) {
			break
		}
		if err != nil {
			return asRemote(err)
		}
	}
	return nil //nolint:nilerr // The call has ended, and RecvMsg says why.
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
			if _, unseen := errors.AsType[unseenError](err); unseen && call.peer != nil {
				handle.Discard(call.peer, resp)
			}
			abandon[Resp](call)
			return err
		}
	}
}
