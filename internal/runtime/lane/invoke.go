package lane

import (
	"context"
	"errors"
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
	// ErrUnsent means that the lane broke before the request was written, so the call never ran.
	ErrUnsent error = unsentError{}
)

type unsentError struct{}

func (unsentError) Error() string                { return "the connection broke before the call was sent" }
func (e unsentError) GRPCStatus() *status.Status { return status.New(codes.Unavailable, e.Error()) }

// Invoke makes a unary call as grpc.ClientConn.Invoke does, if a lane is idle and can honour all of
// the call. Otherwise it returns [ErrDeclined].
func (p *Pool) Invoke(ctx context.Context, method string, req, reply any, opts []grpc.CallOption) error {
	call, ok := newCall(ctx, method, opts)
	if !ok {
		return ErrDeclined
	}
	l := p.take()
	if l == nil {
		return ErrDeclined
	}
	if !l.offer.takesHead(call) {
		p.put(l, false)
		return ErrDeclined
	}
	if wire.IsInternal(method) { // The program's own codec may refuse the runtime's messages.
		req, reply = &codec.Message{Value: req}, &codec.Message{Value: reply}
	}
	request, err := l.frames.encode(req)
	if err != nil {
		p.put(l, false)
		return ErrDeclined // gRPC will fail the call too, in its own words.
	}
	result := new(wire.LaneResult)
	response, err := p.exchange(ctx, l, call, request, result)
	request.Free()
	defer response.Free()
	switch {
	case err != nil:
		return err
	case result.GetDeclined():
		return ErrDeclined
	case len(result.GetStatus()) > 0:
		return wire.UnmarshalStatus(result.GetStatus())
	}
	return l.frames.decode(response, reply)
}

// newCall reports false if only gRPC can deal with the call's options, metadata or deadline.
func newCall(ctx context.Context, method string, opts []grpc.CallOption) (*wire.LaneCall, bool) {
	for _, opt := range opts {
		if _, harmless := opt.(grpc.StaticMethodCallOption); !harmless {
			return nil, false
		}
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	if ctx.Err() != nil || !isPlain(md) || !utf8.ValidString(method) {
		return nil, false
	}
	call := &wire.LaneCall{Method: method, Metadata: pack(md)}
	deadline, ok := ctx.Deadline()
	if !ok {
		return call, true
	}
	now := time.Now()
	call.Timeout = int64(deadline.Sub(now))
	// The sum overflows for a deadline that is centuries away, which no pause can outlast.
	call.Deadline = max(now.UnixNano()+call.GetTimeout(), 0)
	return call, call.GetTimeout() > 0
}

// exchange sends a request, reads its result, and returns the response's body, which the caller
// must free. It returns the lane to the pool, or discards the lane.
func (p *Pool) exchange(
	ctx context.Context, l *lane, call *wire.LaneCall, request mem.BufferSlice, result *wire.LaneResult,
) (response mem.BufferSlice, err error) {
	endWatch := l.watch(ctx)
	err = l.frames.write(call, request)
	sent := err == nil
	if sent {
		response, err = l.frames.read(result)
	}
	spared := endWatch()
	if spared && err == nil {
		p.put(l, !result.GetDeclined())
		return response, nil
	}
	p.discard(l)
	if _, refused := errors.AsType[refusedError](err); refused {
		return nil, status.Error(codes.ResourceExhausted, err.Error())
	}
	if ctx.Err() != nil {
		return response, status.FromContextError(ctx.Err()).Err()
	}
	p.lost()
	if !sent {
		return nil, ErrUnsent
	}
	return response, status.Errorf(codes.Unavailable, "the connection broke: %v", err)
}
