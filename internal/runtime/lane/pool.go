package lane

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// MaxLanes bounds the connections of one pool, and maxOnTLS does so without shared memory.
	MaxLanes = 64
	maxOnTLS = 16

	// A sweep closes each lane that has lain idle through spareSweeps of them, so that a burst of
	// calls leaves no descriptors or regions behind. A pool's last lane stays for lastSweeps.
	sweepInterval = time.Second
	spareSweeps   = 2
	lastSweeps    = 60
)

// Pool is the caller's end of the lanes to one process. It sends a call down a lane if it can, and
// over gRPC otherwise.
type Pool struct {
	ctx     context.Context
	cancel  context.CancelFunc
	conn    grpc.ClientConnInterface
	config  transport.Config
	sharing Sharing
	lost    func()
	// tasks open lanes and cancel calls, so that no caller waits for either.
	tasks sync.WaitGroup
	// offer is where the next lane is opened, or nil. Only the task that opens a lane uses it.
	offer *offer

	mu sync.Mutex
	// idle ends with the lane that was used last, which is the next to be used.
	idle []*lane
	// sweeper is set while there are lanes.
	sweeper *time.Timer
	// count includes the busy lanes, and those whose cancellation has yet to be sent.
	count int
	// misses counts the calls that found no idle lane since the last attempt to open one.
	misses int
	// failures counts the attempts to open a lane that have failed in a row.
	failures int
	// opening is nil unless a lane is being opened, and is closed after that.
	opening chan struct{}
	// wasted is when a lane was last closed before it had paid.
	wasted time.Time
	// streams counts the lanes that streams hold. They get half, since they may never end.
	streams int
	queue   queue
	// limit follows the kind of the lane that was opened last.
	limit                  int
	carried, carriedShared uint64
}

// NewPool returns a pool with no lanes yet. It calls lost when a lane breaks.
func NewPool(conn grpc.ClientConnInterface, config transport.Config, sharing Sharing, lost func()) *Pool {
	ctx, cancel := context.WithCancel(context.Background())
	return &Pool{ctx: ctx, cancel: cancel, conn: conn, config: config, sharing: sharing, lost: lost, limit: maxOnTLS}
}

// Close closes every lane, which fails the calls on them.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	p.queue.dismiss()
	idle := p.idle
	p.idle = nil
	if p.sweeper != nil {
		p.sweeper.Stop()
	}
	p.mu.Unlock()
	for _, l := range idle {
		l.close()
	}
	p.tasks.Wait()
}

// Stats returns how many lanes are idle, and how many calls lanes have carried.
func (p *Pool) Stats() (idle int, carried uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.idle), p.carried
}

// Shared returns how many of those calls went through shared memory.
func (p *Pool) Shared() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.carriedShared
}

// put returns a lane whose call is over, once its last frames have been written.
func (p *Pool) put(l *lane, carried bool) {
	if l.streaming && !l.out.isIdle() {
		p.putLater(l)
		return
	}
	if l.shared != nil && !l.shared.EndCall() {
		p.discard(l)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leave(l, carried)
	p.keep(l)
}

func (p *Pool) putLater(l *lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		l.close()
		return
	}
	p.tasks.Go(func() {
		err := l.out.drain()
		if err != nil {
			p.discard(l)
			return
		}
		p.put(l, true)
	})
}

// leave must be called with the lock, when a call is over.
func (p *Pool) leave(l *lane, carried bool) {
	if l.streaming {
		l.streaming = false
		p.streams--
	}
	if !carried {
		return
	}
	p.queue.served++
	p.carried++
	if l.shared != nil {
		p.carriedShared++
	}
}

// keep must be called with the lock. After Close, nobody else would release the lane.
func (p *Pool) keep(l *lane) {
	if p.ctx.Err() != nil {
		l.close()
		return
	}
	passed := p.queue.pass(l)
	if !passed {
		p.idle = append(p.idle, l)
	}
}

// sweep closes the lanes that have lain idle for long enough.
func (p *Pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.idle {
		l.idleSweeps++
	}
	for len(p.idle) > 0 {
		oldest := p.idle[0]
		if oldest.idleSweeps < spareSweeps || p.count == 1 && oldest.idleSweeps < lastSweeps {
			break
		}
		oldest.close()
		oldest.offer.release()
		p.idle = slices.Delete(p.idle, 0, 1)
		p.count--
	}
	if p.count == 0 || p.ctx.Err() != nil {
		p.sweeper = nil
	} else if p.sweeper != nil {
		p.sweeper.Reset(sweepInterval)
	}
}

// discard closes a lane in the middle of a call, and tells the other side to cancel that call. The
// handler occupies the goroutine that reads the lane, so that side would not notice the closing.
func (p *Pool) discard(l *lane) {
	l.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leave(l, true)
	if l.messages.Load() < paidAfter {
		p.wasted = time.Now()
	}
	if p.ctx.Err() != nil {
		return
	}
	p.tasks.Go(func() {
		l.offer.cancelLane(&wire.LaneRef{Id: l.id})
		l.offer.release()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.count--
	})
}

func (p *Pool) grow() {
	l, err := p.open()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.opening != nil {
		close(p.opening)
	}
	p.opening, p.misses = nil, 0
	if err != nil {
		p.failures++ // gRPC carries the calls meanwhile, so a failure only delays the next attempt.
		return
	}
	p.count++
	p.failures = 0
	p.limit = maxOnTLS
	if l.shared != nil {
		p.limit = MaxLanes
	}
	p.keep(l)
	if p.sweeper == nil && p.ctx.Err() == nil {
		p.sweeper = time.AfterFunc(sweepInterval, p.sweep)
	}
}

// open asks for a new offer if the old one fails, since a cleaner of temporary files may have
// removed its socket.
func (p *Pool) open() (*lane, error) {
	if p.offer != nil {
		l, err := p.offer.connect(p.config, p.sharing)
		if err == nil || errors.Is(err, errNotShared) || errors.Is(err, errFewDescriptors) {
			return l, err
		}
		p.offer.release()
	}
	var err error
	p.offer, err = requestOffer(p.sharing.announce(p.ctx), p.conn)
	if err != nil {
		return nil, err
	}
	p.tasks.Go(p.offer.hearEndings)
	return p.offer.connect(p.config, p.sharing)
}
