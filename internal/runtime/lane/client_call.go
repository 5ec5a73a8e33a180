package lane

import (
	"cmp"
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
)

// salvageTime bounds the reading of a socket whose other side is still there.
const salvageTime = 20 * time.Millisecond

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
	// salvaged means that the call has finished, and that the inlet still has what had arrived.
	salvaged bool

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

// complete finishes a call whose end has been read, with the status there.
func (c *clientCall) complete(outcome error) error {
	if c.salvaged {
		return cmp.Or(outcome, io.EOF)
	}
	return c.conclude(outcome, func() {
		c.trace.trailer(c.trailer)
		c.release(true)
	})
}

// salvage finishes a stream whose pool is closing. As on gRPC, a slow caller still gets the messages
// that arrived before, such as a plugin's last ones before a crash.
func (c *clientCall) salvage() {
	l := c.lane
	if l.shared != nil {
		l.shared.InterruptReads()
	} else {
		_ = l.raw.SetReadDeadline(time.Now().Add(salvageTime)) // It fails only if the read will.
	}
	c.receiving.Lock()
	defer c.receiving.Unlock()
	if c.finished.Load() {
		return
	}
	l.in.detach()
	c.salvaged = true
	_ = c.finish(errClosing)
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
