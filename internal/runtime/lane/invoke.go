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

var errPanicked = status.Error(codes.Internal, "the call panicked")

// Invoke implements [grpc.ClientConnInterface].
func (p *Pool) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	call, ctx := p.newCall(ctx, method, nil, opts)
	if call == nil {
		err := p.conn.Invoke(ctx, method, req, reply, opts...)
		p.weigh(req, reply)
		return err
	}
	defer func() { _ = call.finish(errPanicked) }() // A codec or a stats handler may panic.
	if wire.IsInternal(method) {                    // The program's own codec may refuse the runtime's messages.
		req, reply = &codec.Message{Value: req}, &codec.Message{Value: reply}
	}
	err := call.start(frame{flags: withMessage | withEnd, head: &call.lane.head, message: req})
	if err != nil {
		return err
	}
	return call.RecvMsg(reply)
}

// NewStream implements [grpc.ClientConnInterface].
func (p *Pool) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	call, ctx := p.newCall(ctx, method, desc, opts)
	if call == nil {
		return p.conn.NewStream(ctx, desc, method, opts...)
	}
	err := call.start(frame{head: &call.lane.head})
	if err != nil {
		return nil, err
	}
	return call, nil
}

// newCall returns a call that has a lane, with that lane's head filled in. Otherwise it returns the
// context with which gRPC must make the call. A unary call has no desc.
func (p *Pool) newCall(
	ctx context.Context, method string, desc *grpc.StreamDesc, opts []grpc.CallOption,
) (*clientCall, context.Context) {
	onFinish, ok := readOptions(opts)
	if !ok {
		return nil, ctx
	}
	handlers := p.config.ClientStats
	if handlers != nil {
		// This comes before the choice of a carrier, since a handler may add metadata.
		ctx = handlers.TagRPC(ctx, &stats.RPCTagInfo{FullMethodName: method, FailFast: true})
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	l := p.takeFor(ctx, method, md, desc != nil)
	if l == nil {
		return nil, handlers.HandOver(ctx)
	}
	call := &clientCall{ctx: ctx, pool: p, lane: l, number: l.calls + 1, onFinish: onFinish}
	if desc != nil {
		call.streaming = true
		call.kind = Kind{desc.ClientStreams, desc.ServerStreams}
	}
	if handlers != nil {
		call.trace = &trace{handlers: handlers, ctx: ctx, client: true}
		call.trace.begin(method, md, call.kind, l.raw)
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

// takeFor returns a lane whose head describes a call, or nil if gRPC must carry the call.
func (p *Pool) takeFor(ctx context.Context, method string, md metadata.MD, stream bool) *lane {
	if ctx.Err() != nil || !isPlain(md) || !utf8.ValidString(method) {
		return nil
	}
	l := p.take(ctx, stream)
	if l == nil {
		return nil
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
		return nil
	}
	return l
}
