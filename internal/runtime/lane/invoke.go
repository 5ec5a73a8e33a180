package lane

import (
	"context"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// ErrUnsent means that the lane broke before the call was written, so the call never ran.
var ErrUnsent error = unsentError{}

type unsentError struct{}

func (unsentError) Error() string                { return "the connection broke before the call was sent" }
func (e unsentError) GRPCStatus() *status.Status { return status.New(codes.Unavailable, e.Error()) }

// Kind says which sides of a call may send more than one message.
type Kind struct{ ClientStreams, ServerStreams bool }

// Invoke implements [grpc.ClientConnInterface].
func (p *Pool) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	onFinish, ok := readOptions(opts)
	if !ok {
		return p.conn.Invoke(ctx, method, req, reply, opts...)
	}
	ctx = p.tag(ctx, method)
	l, head := p.takeFor(ctx, method, false)
	if l == nil {
		return p.conn.Invoke(p.config.ClientStats.HandOver(ctx), method, req, reply, opts...)
	}
	if wire.IsInternal(method) { // The program's own codec may refuse the runtime's messages.
		req, reply = &codec.Message{Value: req}, &codec.Message{Value: reply}
	}
	call := p.newCall(ctx, l, method, Kind{}, onFinish)
	defer call.finish(errPanicked) // A codec or a stats handler may panic.
	err := call.start(frame{flags: withMessage | withEnd, head: head, message: req})
	if err != nil {
		return err
	}
	return call.RecvMsg(reply)
}

var errPanicked = status.Error(codes.Internal, "the call panicked")

// NewStream implements [grpc.ClientConnInterface].
func (p *Pool) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	onFinish, ok := readOptions(opts)
	if !ok {
		return p.conn.NewStream(ctx, desc, method, opts...)
	}
	ctx = p.tag(ctx, method)
	l, head := p.takeFor(ctx, method, true)
	if l == nil {
		return p.conn.NewStream(p.config.ClientStats.HandOver(ctx), desc, method, opts...)
	}
	call := p.newCall(ctx, l, method, Kind{desc.ClientStreams, desc.ServerStreams}, onFinish)
	err := call.start(frame{head: head})
	if err != nil {
		return nil, err
	}
	return call, nil
}

// readOptions reports false if only gRPC can honour one of a call's options.
func readOptions(opts []grpc.CallOption) (onFinish []func(error), ok bool) {
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.StaticMethodCallOption:
		case grpc.OnFinishCallOption:
			onFinish = append(onFinish, opt.OnFinish)
		default:
			return nil, false
		}
	}
	return onFinish, true
}

// tag comes before the choice of a carrier, since a stats handler may add metadata.
func (p *Pool) tag(ctx context.Context, method string) context.Context {
	if p.config.ClientStats == nil {
		return ctx
	}
	return p.config.ClientStats.TagRPC(ctx, &stats.RPCTagInfo{FullMethodName: method, FailFast: true})
}

// takeFor returns a lane and the head of a call's first frame, or nil if gRPC must carry the call.
func (p *Pool) takeFor(ctx context.Context, method string, stream bool) (*lane, *wire.LaneCall) {
	md, _ := metadata.FromOutgoingContext(ctx)
	if ctx.Err() != nil || !isPlain(md) || !utf8.ValidString(method) {
		return nil, nil
	}
	l := p.take(ctx, stream)
	if l == nil {
		return nil, nil
	}
	head := &l.head
	head.Method, head.Metadata, head.Timeout, head.Deadline = method, pack(md), 0, 0
	deadline, limited := ctx.Deadline()
	if limited {
		now := time.Now()
		head.Timeout = int64(deadline.Sub(now))
		// The sum overflows for a deadline that is centuries away, which no pause can outlast.
		head.Deadline = max(now.UnixNano()+head.GetTimeout(), 0)
	}
	if limited && head.GetTimeout() <= 0 || !l.offer.takesHead(head) {
		p.put(l, false)
		return nil, nil
	}
	return l, head
}
