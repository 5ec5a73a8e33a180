package shm

import (
	"runtime"
	"sync/atomic"
	"time"
)

// Spinning saves two system calls and a wake-up, but only if the other side answers at once and has a core to do it on.
// So a side spins only while its calls come in quick succession, few callers compete, and past spins have paid off.
const (
	// spinLimit is how long a spin lasts. wakeLimit is added if the other side must first wake up.
	spinLimit = 50 * time.Microsecond
	wakeLimit = 100 * time.Microsecond
	// A call that makes callbacks takes longer, with no side idle. So a spin goes on, up to
	// nestedLimit, for as long as messages keep arriving on lanes in the other direction.
	nestedLimit = 400 * time.Microsecond
	// quickGap is the longest time between two calls for which a third is expected.
	quickGap = 300 * time.Microsecond

	// A spin that succeeds earns what a sleep would have cost, and one that fails loses the time that it took.
	// When every core is busy, one yield loses milliseconds, so the credit is soon gone.
	spinGain  = 20 * time.Microsecond
	minCredit = 500 * time.Microsecond
	maxCredit = 10 * time.Millisecond
	// With no credit left, spinning pauses, and for twice as long each time until the credit has been full again.
	minPause = 4 * time.Millisecond
	maxPause = 4 * time.Second

	// round is the period in which callers are counted, and the longest that spinning may keep other goroutines from running.
	round = time.Millisecond
)

var (
	start = time.Now()
	// spinners counts the goroutines of this process that are spinning.
	spinners atomic.Int32
	callers  crowd
	// requests and responses count the slots that have arrived on lanes that this process serves, and on those that it calls.
	requests, responses atomic.Uint32
)

// Tests replace these. The clock is monotonic.
var (
	clock     = func() time.Duration { return time.Since(start) }
	yieldCore = yield
)

// crowd counts the lanes of this process on which calls are being made. Its counts need not be exact.
type crowd struct {
	round             atomic.Int64
	current, previous atomic.Int32
}

// note counts a lane once in each round. last is the round in which that lane was last counted.
func (c *crowd) note(now time.Duration, last *int64) (lanes int) {
	if current := int64(now/round) + 1; *last != current {
		*last = current
		if before := c.round.Swap(current); before != current {
			count := c.current.Swap(0)
			if before != current-1 {
				count = 0
			}
			c.previous.Store(count)
		}
		c.current.Add(1)
	}
	return int(max(c.current.Load(), c.previous.Load()))
}

// pace decides when one side of a region spins.
type pace struct {
	// calling is set on the side that makes calls, and eager if that side expects to make the next one soon.
	calling, eager bool
	// rang means that the other side has been woken since this side last waited, and slept that this side has slept since it last spun.
	rang, slept bool

	lastCall, lastSleep time.Duration
	lastRound           int64
	// cores is GOMAXPROCS, which Go also derives from a CPU quota, as it was at coresAt.
	cores   int
	coresAt time.Duration

	credit, pause, pausedUntil time.Duration
}

func (p *pace) countCores(now time.Duration) int {
	if p.cores == 0 || now-p.coresAt > round {
		p.cores, p.coresAt = min(runtime.GOMAXPROCS(0), runtime.NumCPU()), now
	}
	return p.cores
}

// beginCall reports whether both sides should spin. Each caller that does so occupies two cores.
func (p *pace) beginCall() bool {
	now := clock()
	hasCores := callers.note(now, &p.lastRound) <= p.countCores(now)/2
	p.calling, p.eager = true, hasCores && now-p.lastCall < quickGap
	return p.eager
}

func (p *pace) endCall() { p.lastCall = clock() }

// traffic returns the count for this lane's direction, and that for the other.
func (p *pace) traffic() (own, opposite *atomic.Uint32) {
	if p.calling {
		return &responses, &requests
	}
	return &requests, &responses
}

// arrived notes that a slot has come.
func (p *pace) arrived() {
	own, _ := p.traffic()
	own.Add(1)
}

// spin reports whether settled came true while it spun. It returns false at once if spinning is unlikely to pay.
func (p *pace) spin(soon, otherIsEager bool, settled func() bool) bool {
	limit := spinLimit
	if p.rang {
		limit, p.rang = limit+wakeLimit, false
	}
	if !soon && !p.eager && (p.calling || !otherIsEager) {
		return false
	}
	began := clock()
	cores := p.countCores(began)
	if began < p.pausedUntil || cores == 1 {
		return false
	}
	defer spinners.Add(-1)
	// Go runs timers and polls the network only on a processor that has nothing to do.
	if int(spinners.Add(1)) >= cores && began-p.lastSleep > round {
		return false
	}
	if p.slept {
		// The thread that has woken this goroutine may be the only one that polled the network. This makes Go start another.
		p.slept = false
		runtime.Gosched()
	}
	_, opposite := p.traffic()
	for seen := opposite.Load(); ; {
		yieldCore() // The kernel likes to put both processes on one core, where a plain spin would keep the other from answering.
		done, spent := settled(), clock()-began
		if now := opposite.Load(); now != seen {
			seen, limit = now, max(limit, min(spent+spinLimit, nestedLimit))
		}
		if done || spent > limit {
			p.settle(began+spent, spent, spent <= limit)
			return done
		}
	}
}

func (p *pace) settle(now, spent time.Duration, paid bool) {
	if paid {
		if p.credit = min(p.credit+spinGain, maxCredit); p.credit == maxCredit {
			p.pause = 0
		}
		return
	}
	if p.credit -= spent; p.credit < -minCredit {
		p.pause = min(max(2*p.pause, minPause), maxPause)
		p.credit, p.pausedUntil = 0, now+p.pause
	}
}

// sleep notes that this side is about to leave its processor to other goroutines.
func (p *pace) sleep() { p.slept, p.lastSleep = true, clock() }
