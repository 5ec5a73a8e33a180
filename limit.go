package goplugin

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc"
)

// limiter bounds concurrent calls. A nil one admits all.
type limiter struct {
	places chan struct{}
	// closing ends the queue, so that those in it hear why.
	closing <-chan struct{}
}

func (l *limiter) acquire(ctx context.Context) (held bool, err error) {
	if l == nil {
		return false, nil
	}
	select {
	case l.places <- struct{}{}:
		return true, nil
	case <-l.closing:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (l *limiter) release() { <-l.places }

// readsAtOnce marks a server stream whose caller runs none of its own code before the first response.
type readsAtOnce struct{ grpc.EmptyCallOption }

// streamPlace is a stream's place within the limit. A stream has it only while
// waiting for a response, because between messages its caller may make other calls.
type streamPlace struct {
	ctx   context.Context
	limit *limiter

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
	held, err := p.limit.acquire(p.ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = held
	return err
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
func (p *streamPlace) hold(stream grpc.ClientStream, desc *grpc.StreamDesc, opts []grpc.CallOption) grpc.ClientStream {
	if !slices.ContainsFunc(opts, func(opt grpc.CallOption) bool { _, ok := opt.(readsAtOnce); return ok }) {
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
