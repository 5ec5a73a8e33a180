package goplugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"

	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

var (
	errStopped    = errors.New("goplugin: the caller has stopped iterating")
	errSendClosed = errors.New("goplugin: Send after CloseSend")
)

// Iterate adapts a server-streaming method, remote or local, to a range loop:
//
//	for item, err := range goplugin.Iterate(ctx, store.List, req) {
//
// Each loop makes one call. A failure comes last, with a nil message. Leaving the loop cancels the call.
func Iterate[Req, Resp any](ctx context.Context, method func(context.Context, *Req, func(*Resp) error) error, req *Req) iter.Seq2[*Resp, error] {
	return func(yield func(*Resp, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stopped := false
		err := method(ctx, req, func(resp *Resp) error {
			stopped = stopped || !yield(resp, nil)
			if stopped {
				cancel()
				return errStopped
			}
			return nil
		})
		if err != nil && !stopped {
			yield(nil, err)
		}
	}
}

// Conversation is a bidirectional call that its caller drives one message at a
// time. One goroutine may send while another receives.
type Conversation[Req, Resp any] struct {
	requests  chan *Req
	responses chan *Resp
	sent      chan struct{}
	closeSend sync.Once
	cancel    context.CancelFunc
	done      chan struct{}
	err       error
}

// Converse starts a call to a bidirectional method, remote or local. Close the conversation when it is over.
// If the method fails with an error that wraps io.EOF, that error keeps its text and matches
// [io.ErrUnexpectedEOF] instead.
func Converse[Req, Resp any](ctx context.Context, method func(context.Context, func() (*Req, error), func(*Resp) error) error) *Conversation[Req, Resp] {
	ctx, cancel := context.WithCancel(ctx)
	c := &Conversation[Req, Resp]{
		requests: make(chan *Req), responses: make(chan *Resp),
		sent: make(chan struct{}), done: make(chan struct{}), cancel: cancel,
	}
	recv := func() (*Req, error) {
		select {
		case req := <-c.requests:
			return req, nil
		case <-c.sent:
			return nil, io.EOF
		case <-ctx.Done():
			return nil, ended(ctx)
		}
	}
	send := func(resp *Resp) error {
		select {
		case c.responses <- resp:
			return nil
		case <-ctx.Done():
			return unseenError{ended(ctx)}
		}
	}
	go func() {
		defer close(c.done)
		defer cancel()
		c.err = fmt.Errorf("goplugin.Converse: the method failed: %w", wait.ErrGoexit) // This stands if the method does not return.
		c.err = method(ctx, recv, send)
		switch {
		case c.err == nil:
			c.err = io.EOF
		case errors.Is(c.err, io.EOF): // A local method's failure must not read as a clean end either.
			c.err = unexpectedEOF{c.err}
		}
	}()
	return c
}

// ended returns the error of a context with its gRPC code, as a call that the context ends has it.
func ended(ctx context.Context) error {
	return fault.New(status.FromContextError(ctx.Err()).Code(), "%w", ctx.Err())
}

// unseenError is the error of a send function that has not passed its response on to anyone, so that
// the handles in that response must be closed.
type unseenError struct{ error }

func (e unseenError) Unwrap() error { return e.error }

// unexpectedEOF is a failure that is or wraps io.EOF. It keeps the failure's text and
// whatever else the failure matches, but is [io.ErrUnexpectedEOF] in place of io.EOF.
type unexpectedEOF struct{ failure error }

func (e unexpectedEOF) Error() string {
	if fault.IsEOF(e.failure) {
		return io.ErrUnexpectedEOF.Error()
	}
	return e.failure.Error()
}

func (e unexpectedEOF) Is(target error) bool {
	return target == io.ErrUnexpectedEOF || !fault.IsEOF(target) && errors.Is(e.failure, target)
}

func (e unexpectedEOF) As(target any) bool { return errors.As(e.failure, target) }

// Send waits until the call takes req, which the caller must not change
// afterwards. If the call has ended, it returns what Recv would.
func (c *Conversation[Req, Resp]) Send(req *Req) error {
	select {
	case <-c.sent:
		return errSendClosed
	default:
	}
	select {
	case c.requests <- req:
		return nil
	case <-c.done:
		return c.err
	}
}

// Recv returns the next response. After the last, it returns [io.EOF] or the call's error.
func (c *Conversation[Req, Resp]) Recv() (*Resp, error) {
	select {
	case resp := <-c.responses:
		return resp, nil
	case <-c.done:
		return nil, c.err
	}
}

// CloseSend tells the method that there are no more requests.
func (c *Conversation[Req, Resp]) CloseSend() {
	c.closeSend.Do(func() { close(c.sent) })
}

// Close cancels the call if it is still running, and waits for it. It returns the
// call's error, unless that is a cancellation.
func (c *Conversation[Req, Resp]) Close() error {
	c.cancel()
	<-c.done
	if fault.IsEOF(c.err) || errors.Is(c.err, context.Canceled) {
		return nil
	}
	return c.err
}
