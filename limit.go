package goplugin

import (
	"context"
	"sync"

	"google.golang.org/grpc"
)

// limiter bounds concurrent calls. A nil one admits all.
type limiter chan struct{}

func (l limiter) acquire(ctx context.Context) error {
	if l == nil {
		return nil
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l limiter) release() {
	if l != nil {
		<-l
	}
}

// streamPlace is a stream's place within the limit. A stream has it only while
// waiting for a response, because between messages its caller may make other calls.
type streamPlace struct {
	ctx   context.Context
	limit limiter

	mu             sync.Mutex
	held, finished bool
}

func (p *streamPlace) take() error {
	p.mu.Lock()
	unneeded := p.held || p.finished
	p.mu.Unlock()
	if unneeded {
		return nil
	}
	if err := p.limit.acquire(p.ctx); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = true
	return nil
}

func (p *streamPlace) give() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held {
		p.held = false
		p.limit.release()
	}
}

func (p *streamPlace) finish() {
	p.mu.Lock()
	p.finished = true
	p.mu.Unlock()
	p.give()
}

// hold applies the limit to a stream that has just opened.
func (p *streamPlace) hold(stream grpc.ClientStream, desc *grpc.StreamDesc) grpc.ClientStream {
	if desc.ClientStreams {
		p.give()
	}
	// The responses of a bidirectional stream wait on its caller's requests.
	if p.limit == nil || desc.ClientStreams && desc.ServerStreams {
		return stream
	}
	return limitedStream{stream, p}
}

type limitedStream struct {
	grpc.ClientStream
	place *streamPlace
}

func (s limitedStream) RecvMsg(m any) error {
	_ = s.place.take() // It fails only with the context, which RecvMsg then reports.
	defer s.place.give()
	return s.ClientStream.RecvMsg(m)
}
