package lane

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/codec"
)

const (
	// openAfter is how many calls must find no lane before another is opened. A plugin that is
	// called only a few times therefore never pays for a lane.
	openAfter = 16
	// One call whose messages have so many bytes already pays for a first lane.
	largeCall = 256 << 10
	// Each failure to open a lane doubles that number. The doublings are few, since what was short,
	// such as descriptors, comes back when idle lanes close.
	maxDoublings = 10

	// One stream may carry any number of messages, so a stream has a lane opened for it, and waits so
	// long for that.
	streamWait = 20 * time.Millisecond
	// Giving a call up closes its lane. If the lane had not yet carried paidAfter responses, the
	// caller may be one that gives up most calls. For the time of wary, no stream then waits for a
	// lane, and more calls must find none.
	paidAfter     = 32
	wary          = time.Second
	openWaryAfter = 64
)

// take returns a lane, or nil. It waits only if that is likely to be quicker than gRPC.
func (p *Pool) take(ctx context.Context, stream bool) *lane {
	if stream {
		return p.takeForStream(ctx)
	}
	l, turn := p.takeOrQueue()
	if turn == nil {
		return l
	}
	select {
	case l = <-turn:
	case <-ctx.Done():
		go func() {
			unwanted := <-turn
			if unwanted != nil {
				p.put(unwanted, false)
			}
		}()
	}
	return l
}

func (p *Pool) takeOrQueue() (_ *lane, turn <-chan *lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue.arrived++
	l := p.takeIdle()
	if l != nil {
		return l, nil
	}
	p.queue.review()
	waits := p.queue.open && p.count > p.streams && p.ctx.Err() == nil
	if !waits || p.count < queuedLanes*p.queue.cores {
		p.miss(false)
	}
	if waits {
		return nil, p.queue.join(p.tick)
	}
	return nil, nil
}

// tick lets the waiting calls go if lanes have stopped coming back.
func (p *Pool) tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue.review()
	if p.queue.waiters.Len() == 0 {
		p.queue.timer = nil
		return
	}
	p.queue.timer.Reset(round)
}

func (p *Pool) takeForStream(ctx context.Context) *lane {
	l, opened := p.takeOrOpen(true)
	if opened == nil {
		return l
	}
	patience := time.NewTimer(streamWait)
	defer patience.Stop()
	select {
	case <-opened:
	case <-patience.C:
	case <-ctx.Done():
		return nil
	}
	l, _ = p.takeOrOpen(false)
	return l
}

// takeOrOpen takes a lane for a stream. With urgent, it may instead return a channel that is closed
// when a lane has been opened.
func (p *Pool) takeOrOpen(urgent bool) (_ *lane, opened <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.streams >= p.limit/2 {
		return nil, nil
	}
	l := p.takeIdle()
	if l != nil {
		l.streaming = true
		p.streams++
		return l, nil
	}
	prompt := p.miss(urgent)
	if prompt {
		return nil, p.opening
	}
	return nil, nil
}

// takeIdle must be called with the lock.
func (p *Pool) takeIdle() *lane {
	last := len(p.idle) - 1
	if last < 0 {
		return nil
	}
	l := p.idle[last]
	p.idle = p.idle[:last]
	l.idleSweeps = 0
	return l
}

// miss counts a call that found no idle lane, and opens a lane if one is due. It reports whether it
// has done so for an urgent call. It must be called with the lock.
func (p *Pool) miss(urgent bool) (prompt bool) {
	p.misses++
	if p.count >= p.limit || p.opening != nil || p.ctx.Err() != nil {
		return false
	}
	due := openAfter << min(p.failures, maxDoublings)
	if time.Since(p.wasted) < wary {
		due = max(due, openWaryAfter)
	}
	prompt = urgent && due == openAfter
	if prompt || p.misses >= due {
		p.opening = make(chan struct{})
		p.tasks.Go(p.grow)
	}
	return prompt
}

// weigh opens a pool's first lane after a large call that gRPC has carried.
func (p *Pool) weigh(req, reply any) {
	p.mu.Lock()
	hasLanes := p.count > 0 || p.opening != nil || p.failures > 0
	p.mu.Unlock()
	if hasLanes || sizeOf(req)+sizeOf(reply) < largeCall {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.miss(true)
}

func sizeOf(v any) int {
	switch message := v.(type) {
	case *codec.Encoded:
		return len(message.Data)
	case proto.Message:
		return proto.Size(message)
	}
	return 0
}
