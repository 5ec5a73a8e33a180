package shm

import (
	"runtime"
	"sync/atomic"
	"time"
)

// Spinning saves two system calls and a wake-up, but only if the other side answers at once and has
// a core to do it on. So a side spins only while its calls come in quick succession, few callers
// compete, and past spins have paid off.
const (
	// spinLimit is how long a spin lasts. wakeLimit is added if the other side must first wake up.
	spinLimit = 50 * time.Microsecond
	wakeLimit = 100 * time.Microsecond
	// nestedLimit replaces both while messages also arrive on lanes in the other direction. A call
	// that makes callbacks takes longer with no side idle, and one sleep among its three goroutines
	// would make the other two give up as well.
	nestedLimit = 400 * time.Microsecond
	// quickGap is the longest time between two calls for which a third is expected.
	quickGap = 300 * time.Microsecond

	// A spin that succeeds earns what a sleep would have cost, and one that fails loses the time
	// that it took. When every core is busy, one yield loses milliseconds, so the credit is soon
	// gone.
	spinGain  = 40 * time.Microsecond
	minCredit = 500 * time.Microsecond
	maxCredit = 10 * time.Millisecond
	// With no credit left, spinning pauses, and for twice as long each time until the credit has
	// been full again.
	minPause = 4 * time.Millisecond
	maxPause = 4 * time.Second

	// From so many callers for each core, a turn of the other goroutines takes longer than an
	// answer does.
	throng = 4
	// maxTurns is how many such turns a side gives for one message. Go polls the network only when no
	// goroutine can run, so the side also sleeps once in each turnsAwake.
	maxTurns   = 32
	turnsAwake = 2 * time.Millisecond

	// round is the period in which callers are counted, and for which traffic in the other
	// direction counts.
	round = time.Millisecond
	// maxAwake is the longest that spinning may keep other goroutines from running. It is half of
	// Go's own time slice.
	maxAwake = 5 * time.Millisecond
)

var (
	start = time.Now()
	// spinners counts the goroutines of this process that are spinning.
	spinners atomic.Int32
	// calling counts the lanes on which this process makes calls, and serving those on which it
	// awaits a stream's requests.
	calling, serving crowd
	// requests and responses count the slots that have arrived on lanes that this process serves,
	// and on those that it calls.
	requests, responses atomic.Uint32
)

// Tests replace these. The clock is monotonic.
var (
	clock     = func() time.Duration { return time.Since(start) }
	yieldCore = yield
)

// tempo is how a side should wait. The side that makes calls chooses for both sides, except that
// within a stream each side chooses for itself.
type tempo uint32

const (
	// calm sides sleep at once.
	calm tempo = iota
	// eager sides spin first, since the next message is about to come.
	eager
	// crowded sides first let the process's other goroutines run.
	crowded
)

// Pattern is how the messages come that a side waits for.
type Pattern int

const (
	// Single messages come at the pace of calls.
	Single Pattern = iota
	// Series is for the messages of a stream, which have a pace of their own.
	Series
	// Conversation is a series in which the next message may come only after another goroutine of
	// this process has sent one. A spin therefore lets other goroutines run.
	Conversation
)

// crowd counts the lanes of this process that are busy. Its counts need not be exact.
type crowd struct {
	round             atomic.Int64
	current, previous atomic.Int32
}

// note counts a lane once in each round. last is the round in which that lane was last counted.
func (c *crowd) note(now time.Duration, last *int64) (lanes int) {
	current := int64(now/round) + 1
	if *last != current {
		*last = current
		before := c.round.Swap(current)
		if before != current {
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

// pace decides when the reader or the writer of a region spins.
type pace struct {
	// calling is set on the side that makes calls.
	calling bool
	pattern Pattern
	// slept means that this side has slept since it last spun.
	slept bool

	lastCall, lastSleep time.Duration
	// lastWait is how long the last wait within a stream took.
	lastWait  time.Duration
	lastRound int64
	// opposite is the count of the traffic in the other direction, as this side last saw it.
	opposite    uint32
	nestedUntil time.Duration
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

// beginCall chooses the tempo of a call.
func (p *pace) beginCall() tempo {
	now := clock()
	p.calling = true
	return p.choose(now, now-p.lastCall)
}

// choose returns the tempo for a message that is expected after a gap like the last one. A lane
// that spins occupies two cores.
func (p *pace) choose(now, gap time.Duration) tempo {
	busy := &serving
	if p.calling {
		busy = &calling
	}
	lanes, cores := busy.note(now, &p.lastRound), p.countCores(now)
	switch {
	case gap >= quickGap:
		return calm
	case lanes <= cores/2:
		return eager
	case lanes >= throng*cores:
		return crowded
	}
	return calm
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

// linger reports whether settled came true in the time before a sleep. With rang, the other side
// has just been woken.
func (p *pace) linger(tempo tempo, rang bool, settled func() bool) bool {
	switch {
	case tempo == crowded:
		return p.takeTurn(settled)
	case tempo == eager && rang:
		return p.spin(spinLimit+wakeLimit, settled)
	case tempo == eager:
		return p.spin(spinLimit, settled)
	}
	return false
}

func (p *pace) takeTurn(settled func() bool) bool {
	if clock()-p.lastSleep > turnsAwake {
		return false
	}
	for range maxTurns {
		runtime.Gosched()
		done := settled()
		if done {
			return true
		}
	}
	return false
}

// spin returns false at once if spinning is unlikely to pay.
func (p *pace) spin(limit time.Duration, settled func() bool) bool {
	began := clock()
	cores := p.countCores(began)
	if began < p.pausedUntil || cores == 1 {
		return false
	}
	spinning := int(spinners.Add(1))
	defer spinners.Add(-1)
	// Go runs timers and polls the network only on a processor that has nothing to do.
	if spinning >= cores && began-p.lastSleep > maxAwake {
		return false
	}
	if p.slept {
		// The thread that has woken this goroutine may be the only one that polled the network.
		// This makes Go start another.
		p.slept = false
		runtime.Gosched()
	}
	_, opposite := p.traffic()
	for {
		if p.pattern == Conversation {
			runtime.Gosched()
		}
		// The kernel likes to put both processes on one core, where a plain spin would keep the
		// other from answering.
		yieldCore()
		done, spent := settled(), clock()-began
		now := opposite.Load()
		if now != p.opposite {
			p.opposite, p.nestedUntil = now, began+spent+round
		}
		if began < p.nestedUntil {
			limit = nestedLimit
		}
		if done || spent > limit {
			p.settle(began+spent, spent, spent <= limit)
			return done
		}
	}
}

func (p *pace) settle(now, spent time.Duration, paid bool) {
	if paid {
		p.credit = min(p.credit+spinGain, maxCredit)
		if p.credit == maxCredit {
			p.pause = 0
		}
		return
	}
	p.credit -= spent
	if p.credit < -minCredit {
		p.pause = min(max(2*p.pause, minPause), maxPause)
		p.credit, p.pausedUntil = 0, now+p.pause
	}
}

// sleep notes that this side is about to leave its processor to other goroutines.
func (p *pace) sleep() { p.slept, p.lastSleep = true, clock() }
