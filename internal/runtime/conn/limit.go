package conn

import (
	"context"
	"sync"
)

// Limit bounds concurrent calls. A nil Limit admits all.
type Limit struct {
	places  chan struct{}
	closing <-chan struct{}

	mu sync.Mutex
	// excess counts the places that were seized while all were taken.
	excess int
}

// NewLimit returns a limit of n calls, or nil if n is 0. Once closing is closed, queued calls stop
// waiting, and fail with the plugin's own error.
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

// seize takes a place without waiting, for a handler that is running in any case.
func (l *Limit) seize() {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case l.places <- struct{}{}:
	default:
		l.excess++
	}
}

func (l *Limit) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.excess > 0 {
		l.excess--
		return
	}
	<-l.places
}

// place is a call's place within the limit. A call has its place only while it waits for a response
// from a process. Between a stream's messages its caller may make other calls, and a call that waits
// for the next process must leave the places to the streams that the old process is finishing.
type place struct {
	limit *Limit

	mu             sync.Mutex
	held, finished bool
}

func (p *place) take(ctx context.Context) error {
	if p.limit == nil {
		return nil
	}
	p.mu.Lock()
	unneeded := p.held || p.finished
	p.mu.Unlock()
	if unneeded {
		return nil
	}
	held, err := p.limit.acquire(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if held && p.finished {
		// The stream ended while it was queued, so nothing else would give the place up.
		p.limit.release()
		return nil
	}
	p.held = held
	return err
}

func (p *place) give() {
	if p.limit == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held {
		p.held = false
		p.limit.release()
	}
}

// keep passes the place to a handler that may outlast its call. It returns nil if there is no limit.
func (p *place) keep() (release func()) {
	if p.limit == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.held {
		p.limit.seize()
	}
	p.held = false
	return p.limit.release
}

func (p *place) finish() {
	if p.limit == nil {
		return
	}
	p.mu.Lock()
	p.finished = true
	p.mu.Unlock()
	p.give()
}
