package lane

import (
	"context"
	"io"

	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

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
		c.salvaged = false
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
	for in := c.lane.in; !c.finished.Load() || c.salvaged; {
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
		c.salvaged = false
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
