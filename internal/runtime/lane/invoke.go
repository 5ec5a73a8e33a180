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

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// ErrDeclined means that nothing was run, and that gRPC must carry the call.
var ErrDeclined = errors.New("the lane declined the call")

// Invoke makes a unary call as grpc.ClientConn.Invoke does, if a lane is idle
// and can honour all of it. Otherwise it returns [ErrDeclined].
func (p *Pool) Invoke(ctx context.Context, method string, req, reply any, opts []grpc.CallOption) error {
	call, ok := newCall(ctx, method, opts)
	if !ok {
		return ErrDeclined
	}
	l := p.take()
	if l == nil {
		return ErrDeclined
	}
	request, err := l.frames.encode(req, int(min(uint64(p.config.MaxMessage), p.offer.GetMaxMessageSize())))
	if err != nil {
		p.put(l)
		return ErrDeclined // gRPC words the refusal.
	}
	defer request.Free()
	result, frames := new(wire.LaneResult), l.frames
	response, err := p.exchange(ctx, l, call, request, result)
	if err != nil {
		return err
	}
	defer response.Free()
	if result.GetDeclined() {
		return ErrDeclined
	}
	setMetadata(opts, result)
	if err := wire.UnmarshalStatus(result.GetStatus()); err != nil {
		return err
	}
	return frames.decode(response, reply)
}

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
		call.Timeout = int64(time.Until(deadline))
		return call, call.GetTimeout() > 0
	}
	return call, true
}

// exchange sends one frame and reads one. It then returns the lane to the pool, or discards it.
func (p *Pool) exchange(ctx context.Context, l *lane, call *wire.LaneCall, request mem.BufferSlice, result *wire.LaneResult) (mem.Buffer, error) {
	intact := func() bool { return true }
	if ctx.Done() != nil {
		intact = context.AfterFunc(ctx, func() { _ = l.raw.SetDeadline(time.Now()) })
	}
	var response mem.Buffer
	err := l.frames.write(call, request)
	if err == nil {
		response, err = l.frames.read(result)
	}
	if intact() && err == nil {
		p.put(l)
		return response, nil
	}
	p.discard(l)
	if _, isStatus := status.FromError(err); isStatus {
		return response, err
	}
	if ctx.Err() != nil {
		// The handler has its own timer for a deadline, and should see that rather than a cancellation.
		if errors.Is(ctx.Err(), context.Canceled) {
			p.sending.Lock()
			_ = p.control.SendMsg(&wire.LaneRef{Id: l.id}) // If the stream has ended, so have the lanes.
			p.sending.Unlock()
		}
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	p.lost()
	return nil, status.Errorf(codes.Unavailable, "the connection broke: %v", err)
}

func setMetadata(opts []grpc.CallOption, result *wire.LaneResult) {
	// gRPC answers a failure that set no header with trailers alone.
	trailersOnly := len(result.GetStatus()) > 0 && !result.GetHeaderSent()
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = nil
			if !trailersOnly {
				*opt.HeaderAddr = unpack(contentType(), result.GetHeader())
			}
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = metadata.MD{}
			if trailersOnly {
				*opt.TrailerAddr = contentType()
			}
			unpack(*opt.TrailerAddr, result.GetTrailer())
		}
	}
}

func contentType() metadata.MD { return metadata.Pairs("content-type", "application/grpc") }
