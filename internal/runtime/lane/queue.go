package lane

import (
	"container/list"
	"runtime"
	"time"
)

const (
	// A queue looks at the rate of calls once in each round.
	round = 8 * time.Millisecond
	// These rates are calls for each core in a millisecond. From busyRate on, gRPC's own work takes
	// much of the processors, and the queue opens. It stays open while lanes keep up briskRate, which
	// is more than gRPC can carry.
	busyRate  = 5
	briskRate = 15
	// slowRounds is how many rounds in a row may fall short of that, since the calls that gRPC has
	// already taken slow the first rounds. A round in which no lane comes back closes the queue.
	slowRounds = 3
	// Once lanes have proved slower, as they do under handlers that wait, the queue stays closed
	// for a time that doubles up to this.
	maxClosed = 10 * time.Second
	// queuedLanes is how many lanes for each core are enough while callers wait.
	queuedLanes = 12
)

// queue holds the unary calls that wait for a lane. It is open only while calls are so quick that
// they are limited by the processors, where the cost of gRPC would slow every caller. So no call
// waits long, and none waits for a slow handler. The pool's lock guards the queue.
type queue struct {
	// waiters has a chan *lane for each call, which gets nil if the call must use gRPC.
	waiters list.List
	open    bool
	cores   int
	// timer is set while there may be waiters.
	timer *time.Timer

	// arrived counts the calls that wanted a lane in this round, and served those that gave one back.
	arrived, served int
	slow            int
	began           time.Time
	closedUntil     time.Time
	closedFor       time.Duration
}

// review decides, if a round is over, whether the queue is open for the next.
func (q *queue) review() {
	now := time.Now()
	elapsed := now.Sub(q.began)
	if elapsed < round {
		return
	}
	q.cores = runtime.GOMAXPROCS(0)
	perRate := float64(q.cores) * elapsed.Seconds() * 1000
	switch {
	case !q.open:
		q.open = float64(q.arrived) >= busyRate*perRate && now.After(q.closedUntil)
	case float64(q.served) >= briskRate*perRate:
		q.slow, q.closedFor = 0, 0
	case q.served > 0 && q.slow < slowRounds:
		q.slow++
	default:
		q.open, q.slow = false, 0
		q.closedUntil = now.Add(q.closedFor)
		q.closedFor = min(max(2*q.closedFor, round), maxClosed)
		q.dismiss()
	}
	q.arrived, q.served, q.began = 0, 0, now
}

// join returns the channel on which a call gets its lane. The pool must call review from tick.
func (q *queue) join(tick func()) <-chan *lane {
	turn := make(chan *lane, 1)
	q.waiters.PushBack(turn)
	if q.timer == nil {
		q.timer = time.AfterFunc(round, tick)
	}
	return turn
}

// pass gives a lane to the call that has waited longest, and reports false if none waits.
func (q *queue) pass(l *lane) bool {
	first := q.waiters.Front()
	if first == nil {
		return false
	}
	q.waiters.Remove(first).(chan *lane) <- l
	return true
}

// dismiss sends every waiting call to gRPC.
func (q *queue) dismiss() {
	for q.waiters.Len() > 0 {
		q.pass(nil)
	}
}
