package conn

import (
	"context"
	"sync"

	"google.golang.org/grpc"
)

// Limit bounds concurrent calls. A nil Limit admits all.
type Limit struct {
	places  chan struct{}
	closing <-chan struct{}
}

// NewLimit returns a limit of n calls, or nil if n is 0. Once closing is closed, queued calls stop waiting, and fail with the plugin's own error.
func NewLimit(n int, closing <-chan struct{}) *Limit {
	if n == 0 {
		return nil
	}
	return &Limit{places: make(chan struct{}, n), closing: closing}
}

func (l *Limit) acquire(ctx context.Context) (held bool, err error) {
	select {
	case l.places <- struct{}{}:
		return true, nil
	case <-l.closing:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (l *Limit) release() { <-l.places }

// ServerStream is the call option of a generated client's server stream. Such a client
// sends Request next, and runs none of its caller's code before it waits for the first response.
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

// place is a call's place within the limit. A call has it only while waiting for a response from a process.
// Between a stream's messages its caller may make other calls, and a call that waits for the next
// process must leave the places to the streams that the old process is finishing.
type place struct {
	ctx   context.Context
	limit *Limit

	mu             sync.Mutex
	held, finished bool
}

func (p *place) take() error {
	if p.limit == nil {
		return nil
	}
	p.mu.Lock()
	unneeded := p.held || p.finished
	p.mu.Unlock()
	if unneeded {
		return nil
	}
	held, err := p.limit.acquire(p.ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if held && p.finished { // The stream ended while it was queued, so nothing else would give the place up.
		p.limit.release()
		return nil
	}
	p.held = held
	return err
}

func (p *place) give() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held {
		p.held = false
		p.limit.release()
	}
}

func (p *place) finish() {
	p.mu.Lock()
	p.finished = true
	p.mu.Unlock()
	p.give()
}

// hold applies the limit to a stream that has just opened.
func (p *place) hold(stream grpc.ClientStream, desc *grpc.StreamDesc, readsAtOnce bool) grpc.ClientStream {
	if !readsAtOnce {
		p.give()
	}
	// A bidirectional stream's responses may wait on its caller's requests, so it must not hold a place for them.
	if p.limit == nil || desc.ClientStreams && desc.ServerStreams {
		return stream
	}
	return limitedStream{stream, p}
}

type limitedStream struct {
	grpc.ClientStream
	place *place
}

func (s limitedStream) RecvMsg(m any) error {
	_ = s.place.take() // It fails only with the context, which RecvMsg then reports.
	defer s.place.give()
	return s.ClientStream.RecvMsg(m)
}
