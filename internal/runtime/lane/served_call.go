package lane

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

var errTooLate = status.Error(codes.Internal, "the header has been sent, or the call has ended")

// servedCall is a call that this side serves on a lane. It implements [grpc.ServerStream].
type servedCall struct {
	// ctx ends before the call's last frame is sent, so a late goroutine leaves the lane alone.
	ctx    context.Context
	cancel context.CancelFunc
	lane   *servedLane
	number uint64
	method string
	// account is nil in a plugin.
	account *memory.Account
	trace   *trace
	// watching begins when the handler might first wait for the caller.
	watching sync.Once

	// receiving guards the lane's inlet.
	receiving sync.Mutex

	mu              sync.Mutex
	header, trailer metadata.MD
	headerSent      bool
	// failure is the call's status, whatever the handler returns: that of the first message or
	// metadata which could not be carried.
	failure error
}

func (c *servedCall) Context() context.Context { return c.ctx }

func (c *servedCall) RecvMsg(m any) error {
	c.receiving.Lock()
	defer c.receiving.Unlock()
	in := c.lane.in
	for c.ctx.Err() == nil && !in.hasMessage() {
		if in.hasEnded() {
			return io.EOF
		}
		c.watchDeadline()
		err := in.next(nil)
		if err != nil {
			return c.breakLane()
		}
	}
	if c.ctx.Err() != nil {
		return c.contextError()
	}
	fits := c.account.Arrived(int64(in.unread))
	if !fits {
		return c.fail(exhausted(c.account.Budget().Exceeded("a message of " + memory.Format(int64(in.unread)))))
	}
	size, err := in.take(m)
	if err != nil {
		return c.fail(err)
	}
	in.expect(shm.Conversation)
	c.trace.received(m, size)
	return nil
}

func (c *servedCall) SendMsg(m any) error {
	if c.ctx.Err() != nil {
		return c.contextError()
	}
	c.watchDeadline()
	err := c.send(frame{flags: withMessage, message: m}, nil)
	if err != nil {
		return c.fail(err)
	}
	return nil
}

// send adds the header to a frame, unless the header has been sent. The head may be nil.
func (c *servedCall) send(f frame, head *wire.LaneResult) error {
	header, first := c.claimHeader()
	if len(header) > 0 {
		head = cmp.Or(head, new(wire.LaneResult))
		head.Header = pack(header)
	}
	if head != nil {
		f.head = head
	}
	size, err := c.lane.out.send(c.number, f)
	if statusOf(err) != nil && first {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.headerSent = false
	}
	if err != nil {
		return err
	}
	if first && (f.flags != withEnd || len(header) > 0) {
		c.trace.header(header)
	}
	if f.flags&withMessage != 0 {
		c.account.Outbox().Sent() // The outlet counts what it still holds of the message.
		c.trace.sent(f.message, size)
	}
	return nil
}

// claimHeader returns the header to the first frame that asks for it.
func (c *servedCall) claimHeader() (_ metadata.MD, first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.headerSent {
		return nil, false
	}
	c.headerSent = true
	return c.header, true
}

// watchDeadline closes the lane at the call's deadline, so that a frozen caller cannot keep the
// handler waiting. The caller's own deadline has passed by then.
func (c *servedCall) watchDeadline() {
	c.watching.Do(func() {
		_, limited := c.ctx.Deadline()
		if !limited {
			return
		}
		context.AfterFunc(c.ctx, func() {
			if errors.Is(c.ctx.Err(), context.DeadlineExceeded) {
				c.lane.close()
			}
		})
	})
}

// fail ends the call after an error of its inlet or its outlet, and returns that for the handler.
func (c *servedCall) fail(err error) error {
	failure := statusOf(err)
	switch {
	case errors.Is(err, errEnded):
		return c.contextError()
	case failure == nil:
		return c.breakLane()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = cmp.Or(c.failure, failure)
	c.cancel()
	return failure
}

// breakLane follows an error of the connection, which is how a caller gives a call up.
func (c *servedCall) breakLane() error {
	c.lane.close()
	return c.contextError()
}

func (c *servedCall) contextError() error { return status.FromContextError(c.ctx.Err()).Err() }

func (c *servedCall) SetHeader(md metadata.MD) error {
	if len(md) == 0 {
		return nil
	}
	err := checkResponseMetadata(md)
	if err != nil {
		return err
	}
	return callTransport{c}.SetHeader(md)
}

func (c *servedCall) SendHeader(md metadata.MD) error {
	err := checkResponseMetadata(md)
	if err != nil {
		return err
	}
	return callTransport{c}.SendHeader(md)
}

func (c *servedCall) SetTrailer(md metadata.MD) {
	_ = callTransport{c}.SetTrailer(md) // It fails only for a call that has ended.
}

// callTransport is the [grpc.ServerTransportStream] through which grpc.SetHeader, grpc.SendHeader
// and grpc.SetTrailer reach a call. As on gRPC, they accept invalid metadata, and the call then fails.
type callTransport struct{ call *servedCall }

func (t callTransport) Method() string { return t.call.method }

// SurvivesGoexit tells transport.GuardCall that a lane answers a handler that ends its goroutine.
func (callTransport) SurvivesGoexit() {}

func (t callTransport) SetHeader(md metadata.MD) error  { return t.add(&t.call.header, md) }
func (t callTransport) SetTrailer(md metadata.MD) error { return t.add(&t.call.trailer, md) }

func (t callTransport) SendHeader(md metadata.MD) error {
	err := t.SetHeader(md)
	if err != nil {
		return err
	}
	err = t.call.send(frame{flags: withHeader}, nil)
	if err != nil {
		return t.call.fail(err)
	}
	return nil
}

func (t callTransport) add(to *metadata.MD, md metadata.MD) error {
	c := t.call
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil || to == &c.header && c.headerSent {
		return errTooLate
	}
	invalid := checkResponseMetadata(md)
	c.failure = cmp.Or(c.failure, invalid)
	if invalid == nil {
		*to = metadata.Join(*to, md)
	}
	return nil
}
