package conn

import (
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// ServerStream is the call option of a generated client's server stream. Such a client sends Request
// next, and runs none of its caller's code before it waits for the first response.
type ServerStream struct {
	grpc.EmptyCallOption
	Request any
}

func findServerStream(opts []grpc.CallOption) (ServerStream, bool) {
	for _, opt := range opts {
		if stream, ok := opt.(ServerStream); ok {
			return stream, true
		}
	}
	return ServerStream{}, false
}

func (p *Peer) newStream(
	ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, opts ...grpc.CallOption,
) (stream grpc.ClientStream, err error) {
	first, readsAtOnce := findServerStream(opts)
	if p.group != nil {
		err = p.spread(ctx, first.Request, func(member *Peer) (err error) {
			stream, err = member.newStream(ctx, desc, nil, method, opts...)
			return err
		})
		return stream, err
	}
	c := p.begin(ctx, method, first.Request)
	fail := func(err error, crashed bool) (grpc.ClientStream, error) {
		c.lent(nil)
		c.end(err, crashed)
		return nil, err
	}
	for {
		if err := c.enter(); err != nil {
			return fail(c.unsent(err), false)
		}
		// A bidirectional stream's responses may wait on its caller's requests, so it must not hold a
		// place for them.
		s := &clientStream{call: c, limited: !desc.ClientStreams || !desc.ServerStreams}
		err := s.open(desc, opts)
		if err == nil {
			c.lent(c.link)
			if !readsAtOnce {
				c.place.give()
			}
			return s, nil
		}
		outcome, err := c.link.explain(ctx, method, err)
		if outcome == answered {
			return fail(err, false)
		}
		// A stream that did not open never ran, so it is safe to open it in the next process.
		if !p.route.AwaitSuccessor(ctx, c.link) {
			return fail(p.gone(err), c.link.crashed())
		}
	}
}

// clientStream is one attempt of a streaming call.
type clientStream struct {
	grpc.ClientStream
	call *call
	// limited means that waiting for a response needs a place within the limit.
	limited bool

	mu                          sync.Mutex
	opened, finished, abandoned bool
	// result is what the stream finished with.
	result error
	// received counts the responses that the caller's code has had.
	received uint64
}

// open starts the stream. Once that has succeeded, the stream's finish ends the call.
func (s *clientStream) open(desc *grpc.StreamDesc, opts []grpc.CallOption) error {
	ctx, conn := s.call.prepare()
	opts = append(slices.Clip(opts), grpc.OnFinish(s.finish))
	opts = slices.DeleteFunc(opts, func(opt grpc.CallOption) bool {
		_, own := opt.(ServerStream)
		return own
	})
	stream, err := conn.NewStream(ctx, desc, s.call.method, opts...)
	if err != nil {
		s.call.leave(nil, 0) // Nothing ran, so there is nothing to abandon.
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ClientStream, s.opened = stream, true
	if s.finished {
		s.release()
	}
	return nil
}

// finish takes gRPC's error, and may be called again. gRPC also calls it for a stream that did not
// open, whose call must go on to another attempt.
func (s *clientStream) finish(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished {
		return
	}
	s.finished, s.result = true, err
	if s.opened {
		s.release()
	}
}

// release cannot wait for a process's exit, as [Link.explain] does, because gRPC may be its caller.
func (s *clientStream) release() {
	c := s.call
	crashed := c.ctx.Err() == nil && c.link.cutOff(status.Code(s.result)) && c.link.crashed()
	s.abandoned = c.leave(s.result, s.received)
	c.end(s.counted(), crashed)
}

// counted returns the result to count. gRPC's own error does not show that the stream was drained.
func (s *clientStream) counted() error {
	switch link, code := s.call.link, status.Code(s.result); {
	case link.cutOff(code) && errors.Is(link.Err(), fault.ErrDrained):
		return link.Err()
	case code == codes.Unavailable:
		return link.Decode(s.result, s.call.method)
	}
	return s.result
}

func (s *clientStream) SendMsg(m any) error {
	sent := s.call.peer.endpoint.config.Handles.Lend(m)
	sent(s.call.link)
	return s.explain(s.ClientStream.SendMsg(m))
}

func (s *clientStream) RecvMsg(m any) error {
	if s.limited {
		_ = s.call.place.take(s.call.ctx) // It fails only with the context, which the stream reports.
		defer s.call.place.give()
	}
	if err := s.call.ctx.Err(); err != nil {
		// gRPC would go on returning what has already arrived.
		s.finish(status.FromContextError(err).Err())
	}
	if err := s.ClientStream.RecvMsg(m); err != nil {
		return s.explain(err)
	}
	err := s.accept()
	if err != nil {
		// gRPC stores the trailers when it is read to the end.
		for s.ClientStream.RecvMsg(m) == nil { //nolint:revive // The messages are unwanted.
		}
	}
	return s.explain(err)
}

// accept counts a response, or fails if the other side has been told to close the handles in it.
func (s *clientStream) accept() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.abandoned {
		return s.result
	}
	s.received++
	return nil
}

func (s *clientStream) explain(err error) error {
	if err == nil || fault.IsEOF(err) {
		return err
	}
	s.finish(err)
	c := s.call
	outcome, err := c.link.explain(c.ctx, c.method, err)
	if outcome == answered {
		return err
	}
	c.peer.route.AwaitSuccessor(c.ctx, c.link)
	return c.peer.gone(err)
}
