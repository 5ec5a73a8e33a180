package lane

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

var (
	errNoResponse   = status.Error(codes.Internal, "the call ended without its response")
	errTwoResponses = status.Error(codes.Internal, "the call has more than one response")
	errSendClosed   = status.Error(codes.Internal, "SendMsg was called after CloseSend")
	errClosing      = status.Error(codes.Canceled, "the connection is closing")
)

// clientCall is a call that this side makes on a lane. It implements [grpc.ClientStream].
type clientCall struct {
	ctx  context.Context
	pool *Pool
	// lane belongs to the call until the call has finished. number counts the call there.
	lane   *lane
	number uint64
	kind   Kind
	// streaming is set for a call that was opened as a stream, of whichever kind.
	streaming bool
	trace     *trace
	onFinish  []func(error)
	// sentEnd belongs to the goroutine that sends.
	sentEnd bool

	// receiving guards the lane's inlet, and outcome, which is the status in the other side's end.
	receiving sync.Mutex
	outcome   error

	// finishing is held while the call finishes, so that nobody sees the result before the callbacks.
	finishing sync.Mutex
	finished  atomic.Bool
	// result is io.EOF after a success.
	result  error
	unwatch func() bool

	mu              sync.Mutex
	header, trailer metadata.MD
	// answered means that the header has come, or that none will. The channel is made on demand.
	answered   atomic.Bool
	awaitsHead chan struct{}
	// derived is made on demand too, and is cancelled when the call has finished.
	derived context.Context
	cancel  context.CancelFunc
}

// start sends the call's first frame.
func (c *clientCall) start(first frame) error {
	l := c.lane
	l.in.flags = 0
	l.in.expect(c.pattern())
	l.out.open(c.number)
	c.watch()
	first.blocking = true
	size, err := l.out.send(c.number, first)
	failure := statusOf(err)
	if failure != nil {
		// Nothing was written, so the lane is as good as before.
		return c.conclude(failure, func() { c.release(false) })
	}
	if err != nil {
		return c.fail(ErrUnsent)
	}
	l.calls = c.number
	if first.flags&withMessage != 0 {
		c.trace.sent(first.message, size)
	}
	return nil
}

func (c *clientCall) pattern() shm.Pattern {
	switch {
	case c.kind.ClientStreams && c.kind.ServerStreams:
		return shm.Conversation
	case c.streaming:
		return shm.Series
	}
	return shm.Single
}

// watch makes the end of the context, or of the pool, end the call.
func (c *clientCall) watch() {
	l := c.lane
	if l.shared != nil && !c.streaming {
		l.shared.BeginCall(c.ctx) // It watches the context only if the call has to sleep.
		return
	}
	if l.shared != nil {
		l.shared.BeginCall(context.Background())
	}
	c.finishing.Lock()
	defer c.finishing.Unlock()
	if c.ctx.Done() != nil {
		c.unwatch = context.AfterFunc(c.ctx, func() { _ = c.finish(status.FromContextError(c.ctx.Err()).Err()) })
	}
	if c.streaming {
		l.stream.Store(c)
	}
}

// SendMsg returns io.EOF once the call has ended, and RecvMsg then has the reason.
func (c *clientCall) SendMsg(m any) error {
	if c.sentEnd {
		_ = c.finish(errSendClosed)
		return errSendClosed
	}
	f := frame{flags: withMessage, message: m}
	if !c.kind.ClientStreams {
		c.sentEnd = true
		f.flags |= withEnd
		f.blocking = true // The handler is waiting for this message.
	}
	size, err := 0, errEnded
	if !c.finished.Load() && c.lane.ended.Load() != c.number {
		size, err = c.lane.out.send(c.number, f)
	}
	failure := statusOf(err)
	switch {
	case failure != nil:
		_ = c.finish(failure)
		return failure
	case err == nil:
		c.trace.sent(m, size)
	case c.kind.ClientStreams:
		return io.EOF
	}
	return nil // As on gRPC, generated code learns of a failure to send its one request from RecvMsg.
}

func (c *clientCall) CloseSend() error {
	c.sentEnd = true
	_, _ = c.lane.out.send(c.number, frame{flags: withEnd}) // RecvMsg reports any failure.
	return nil
}

func (c *clientCall) RecvMsg(m any) error {
	c.receiving.Lock()
	defer c.receiving.Unlock()
	found, err := c.awaitMessage()
	switch {
	case err != nil:
		return err
	case !found && c.outcome == nil && !c.kind.ServerStreams:
		return c.complete(errNoResponse)
	case !found:
		return c.complete(c.outcome)
	}
	size, err := c.lane.in.take(m)
	if err != nil {
		return c.fail(err)
	}
	c.lane.messages.Add(1)
	c.trace.received(m, size)
	if c.kind.ServerStreams {
		return nil
	}
	found, err = c.awaitMessage()
	if found {
		return c.finish(errTwoResponses)
	}
	if err == nil {
		err = c.complete(c.outcome)
	}
	if err == io.EOF { //nolint:errorlint // It is this call's own result.
		return nil
	}
	return err
}

// awaitMessage reads as far as the next message, and reports false at the other side's end.
func (c *clientCall) awaitMessage() (found bool, _ error) {
	for in := c.lane.in; !c.finished.Load(); {
		if in.hasMessage() || in.hasEnded() {
			return in.hasMessage(), nil
		}
		c.readFrame()
	}
	return false, c.finish(nil)
}

// readFrame takes the metadata and the status from the next frame, or else finishes the call.
func (c *clientCall) readFrame() {
	in, head := c.lane.in, &c.lane.result
	err := in.next(head)
	if err != nil {
		_ = c.fail(err)
		return
	}
	if in.headSize > 0 {
		defer head.Reset() // An idle lane must not keep a large status.
	}
	if in.flags != 0 && !c.answered.Load() {
		c.hearHeader(head.GetHeader(), in.flags)
	}
	if !in.hasEnded() {
		return
	}
	c.outcome = wire.UnmarshalStatus(head.GetStatus())
	if len(head.GetTrailer()) > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.trailer = unpack(metadata.MD{}, head.GetTrailer())
	}
}

// hearHeader takes the first frame that has flags. A call that only ends has no header.
func (c *clientCall) hearHeader(packed []*wire.Metadata, has flags) {
	var header metadata.MD
	if has != withEnd || len(packed) > 0 {
		header = emptyHeader
		if len(packed) > 0 {
			header = unpack(metadata.MD{}, packed)
		}
		c.trace.header(header)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.header = header
	c.markAnswered()
}

// emptyHeader spares most calls a map. It is only ever copied.
var emptyHeader = metadata.MD{}

// markAnswered must be called with the lock.
func (c *clientCall) markAnswered() {
	c.answered.Store(true)
	if c.awaitsHead != nil {
		close(c.awaitsHead)
		c.awaitsHead = nil
	}
}

// Header returns nil for a call that has ended without a header.
func (c *clientCall) Header() (metadata.MD, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.answered.Load() {
		if c.awaitsHead == nil {
			c.awaitsHead = make(chan struct{})
			go c.readHeader() // A RecvMsg may be reading already, and need not return for the header.
		}
		answered := c.awaitsHead
		c.mu.Unlock()
		<-answered
		c.mu.Lock()
	}
	if c.header == nil {
		return nil, nil
	}
	return c.header.Copy(), nil
}

func (c *clientCall) readHeader() {
	c.receiving.Lock()
	defer c.receiving.Unlock()
	for !c.answered.Load() && !c.finished.Load() {
		c.readFrame()
	}
}

func (c *clientCall) Trailer() metadata.MD {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trailer.Copy()
}

func (c *clientCall) Context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.derived == nil {
		c.derived, c.cancel = context.WithCancel(transport.ForPreparing(c.ctx, c.lane.offer.stream))
	}
	if c.finished.Load() {
		c.cancel()
	}
	return c.derived
}

// complete finishes a call whose end has been read, with the status there.
func (c *clientCall) complete(outcome error) error {
	return c.conclude(outcome, func() {
		c.trace.trailer(c.trailer)
		c.release(true)
	})
}

// release gives the lane back, unless it is spoiled. The other side closes the lane of a stream at
// that stream's deadline.
func (c *clientCall) release(carried bool) {
	l := c.lane
	if carried && c.streaming {
		_, _ = l.out.send(c.number, frame{flags: withEnd}) // The pool finds any failure.
	}
	if c.streaming && isOverdue(c.ctx) {
		c.pool.discard(l)
		return
	}
	c.pool.put(l, carried)
}

// fail finishes a call after an error of its lane.
func (c *clientCall) fail(err error) error {
	failure := statusOf(err)
	switch {
	case failure != nil:
		return c.finish(failure)
	case c.ctx.Err() != nil:
		return c.finish(status.FromContextError(c.ctx.Err()).Err())
	case isOverdue(c.ctx):
		return c.finish(status.FromContextError(context.DeadlineExceeded).Err())
	case !errors.Is(err, ErrUnsent):
		err = status.Errorf(codes.Unavailable, "the connection broke: %v", err)
	}
	return c.conclude(err, func() {
		c.pool.discard(c.lane)
		c.pool.lost()
	})
}

// finish gives up a call that has not finished yet.
func (c *clientCall) finish(err error) error {
	return c.conclude(err, func() { c.pool.discard(c.lane) })
}

// conclude returns the call's result. If the call has none yet, that becomes err, and leave disposes
// of the lane.
func (c *clientCall) conclude(err error, leave func()) error {
	c.finishing.Lock()
	defer c.finishing.Unlock()
	if c.finished.Load() {
		return c.result
	}
	c.result = err
	if err == nil {
		c.result = io.EOF
	}
	c.finished.Store(true)
	if c.unwatch != nil {
		c.unwatch()
	}
	c.lane.stream.CompareAndSwap(c, nil)
	leave()
	c.mu.Lock()
	c.markAnswered()
	if c.cancel != nil {
		defer c.cancel()
	}
	c.mu.Unlock()
	for _, onFinish := range c.onFinish {
		onFinish(err)
	}
	c.trace.end(err)
	return c.result
}

// isOverdue reads the clock, since the other side can act on a deadline before the context's timer.
func isOverdue(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= 0
}
