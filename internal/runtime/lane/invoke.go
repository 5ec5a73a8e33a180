package lane

import (
	"context"
	"errors"
	"slices"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

var (
	// ErrDeclined means that nothing was run, and that gRPC must carry the call.
	ErrDeclined = errors.New("the lane declined the call")
	// ErrUnsent means that the lane broke before the whole request was written, so the call never ran.
	ErrUnsent error = unsentError{}
)

type unsentError struct{}

func (unsentError) Error() string                { return "the connection broke before the call was sent" }
func (e unsentError) GRPCStatus() *status.Status { return status.New(codes.Unavailable, e.Error()) }

// Invoke makes a unary call as grpc.ClientConn.Invoke does, if a lane is idle
// and can honour all of the call. Otherwise it returns [ErrDeclined].
func (p *Pool) Invoke(ctx context.Context, method string, req, reply any, opts []grpc.CallOption) error {
	call, ok := newCall(ctx, method, opts)
	if !ok {
		return ErrDeclined
	}
	l := p.take()
	if l == nil {
		return ErrDeclined
	}
	// Version 1 delivers a header only with the result, so a call that is cut short would lose its header.
	if l.version == version1 && slices.ContainsFunc(opts, wantsHeader) || !l.offer.takesHead(call) {
		p.put(l, false)
		return ErrDeclined
	}
	if wire.IsInternal(method) { // The program's own codec may refuse the runtime's messages.
		req, reply = &codec.Message{Value: req}, &codec.Message{Value: reply}
	}
	request, err := l.frames.encode(req, l.offer.GetMaxMessageSize())
	if err != nil {
		p.put(l, false)
		return ErrDeclined // gRPC will fail the call too, in its own words.
	}
	var answer response
	err = p.exchange(ctx, l, call, request, &answer)
	request.Free()
	defer answer.body.Free()
	switch {
	case errors.Is(err, ErrUnsent):
		return err
	case err == nil && answer.result.GetDeclined():
		return ErrDeclined
	case err == nil:
		err = answer.conclude(func() error { return l.frames.decode(answer.body, reply) })
	}
	answer.setMetadata(opts)
	return err
}

func wantsHeader(opt grpc.CallOption) bool {
	_, ok := opt.(grpc.HeaderCallOption)
	return ok
}

// newCall reports false if the call has an option, metadata or a deadline that only gRPC can deal with.
func newCall(ctx context.Context, method string, opts []grpc.CallOption) (*wire.LaneCall, bool) {
	for _, opt := range opts {
		switch opt.(type) {
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.StaticMethodCallOption:
		default:
			return nil, false
		}
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	if ctx.Err() != nil || !isPlain(md) || !utf8.ValidString(method) {
		return nil, false
	}
	call := &wire.LaneCall{Method: method, Metadata: pack(md)}
	if deadline, ok := ctx.Deadline(); ok {
		now := time.Now()
		call.Timeout = int64(deadline.Sub(now))
		// The sum overflows for a deadline that is centuries away, which no pause can outlast.
		call.Deadline = max(now.UnixNano()+call.GetTimeout(), 0)
		return call, call.GetTimeout() > 0
	}
	return call, true
}

// exchange sends a request and reads its response. It then returns the lane to the pool, or discards the lane.
func (p *Pool) exchange(ctx context.Context, l *lane, call *wire.LaneCall, request mem.BufferSlice, answer *response) error {
	uninterrupted := l.watch(ctx)
	err := l.frames.write(call, request)
	sent := err == nil
	if sent {
		err = answer.read(l.frames)
	}
	if uninterrupted() && err == nil {
		p.put(l, !answer.result.GetDeclined())
		return nil
	}
	p.discard(l)
	if tooLarge, ok := errors.AsType[tooLargeError](err); ok {
		return status.Error(codes.ResourceExhausted, tooLarge.Error())
	}
	if errors.Is(err, errHeadTooLarge) {
		return errReset
	}
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	p.lost()
	if !sent {
		return ErrUnsent
	}
	return status.Errorf(codes.Unavailable, "the connection broke: %v", err)
}
