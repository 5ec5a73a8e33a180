package conn

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Totals counts the application's calls to the other side that have ended, by their outcome.
type Totals struct{ Succeeded, Failed, Canceled, TimedOut, Crashed int64 }

// Counts is an [Activity] at one moment.
type Counts struct {
	Totals
	// InFlight counts the calls that are with a process, and Queued those that wait for one or for a place within the limit.
	InFlight, Queued int
	// LastUse is when the other side was last in use, which is now if it still is.
	LastUse time.Time
}

// Activity knows whether the other side is in use, across all of an endpoint's links, and counts the calls to it.
type Activity struct {
	// sent counts those of the calls that a link has admitted.
	sent atomic.Int64
	// callbacks counts the other side's calls that are being served, if the endpoint tracks idleness.
	callbacks atomic.Int64

	mu sync.Mutex
	// uses counts all that keeps the other side from being idle, calls included.
	uses, calls int
	totals      Totals
	lastUse     time.Time
	listeners   []chan<- struct{}
}

// Activity returns the endpoint's activity.
func (e *Endpoint) Activity() *Activity { return &e.activity }

// Hold counts as a use until release is called, which may be called again.
func (a *Activity) Hold() (release func()) {
	a.begin(false)
	return sync.OnceFunc(func() { a.end(nil) })
}

// begin must come before the use is admitted to a link, or [Activity.IfUnused] could miss it.
func (a *Activity) begin(isCall bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.uses++; isCall {
		a.calls++
	}
}

// end takes the field of the totals that a call counts towards, or nil for any other use.
func (a *Activity) end(total *int64) {
	var listeners []chan<- struct{}
	a.mu.Lock()
	if total != nil {
		*total++
		a.calls--
	}
	if a.uses--; a.uses == 0 {
		listeners, a.listeners, a.lastUse = a.listeners, nil, time.Now()
	}
	a.mu.Unlock()
	for _, unused := range listeners {
		select {
		case unused <- struct{}{}:
		default:
		}
		runtime.Gosched() // Otherwise a caller in a loop would begin its next call before the listener had had a look.
	}
}

// IfUnused calls seal if there has been no use for a period, and lets none begin meanwhile. Otherwise it returns
// the time that remains, or 0 during a use. Then unused gets a value, if it has room, when the last use has ended.
func (a *Activity) IfUnused(period time.Duration, unused chan<- struct{}, seal func()) (remaining time.Duration, sealed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.uses > 0 {
		if !slices.Contains(a.listeners, unused) {
			a.listeners = append(a.listeners, unused)
		}
		return 0, false
	}
	if remaining = period - time.Since(a.lastUse); remaining > 0 {
		return remaining, false
	}
	seal()
	return 0, true
}

// Serving reports whether a call of the other side's is being served.
func (a *Activity) Serving() bool { return a.callbacks.Load() > 0 }

// Counts returns the present counts.
func (a *Activity) Counts() Counts {
	a.mu.Lock()
	defer a.mu.Unlock()
	sent := int(a.sent.Load())
	counts := Counts{Totals: a.totals, InFlight: sent, Queued: a.calls - sent, LastUse: a.lastUse}
	if a.uses > 0 {
		counts.LastUse = time.Now()
	}
	return counts
}

// tally follows one call through an [Activity]. The runtime's own calls count as uses, but not as calls.
type tally struct {
	activity *Activity
	isCall   bool
	// crashed is set if the end of a process is what failed the call.
	crashed bool
}

func (e *Endpoint) beginCall(isCall bool) tally {
	e.activity.begin(isCall)
	return tally{activity: &e.activity, isCall: isCall}
}

// move takes the call to a process with a step of 1, and back with -1.
func (t *tally) move(step int64) {
	if t.isCall {
		t.activity.sent.Add(step)
	}
}

func (t *tally) end(ctx context.Context, err error) {
	switch totals := &t.activity.totals; {
	case !t.isCall:
		t.activity.end(nil)
	case err == nil:
		t.activity.end(&totals.Succeeded)
	case t.crashed:
		t.activity.end(&totals.Crashed)
	case expiresWithin(ctx, 0), expiresWithin(ctx, timerRounding) && errors.Is(err, context.DeadlineExceeded):
		t.activity.end(&totals.TimedOut)
	case ctx.Err() != nil:
		t.activity.end(&totals.Canceled)
	default:
		t.activity.end(&totals.Failed)
	}
}

// timerRounding is how early a plugin may report a deadline. gRPC for Node and for Python keeps time in whole milliseconds.
const timerRounding = 5 * time.Millisecond

// expiresWithin reads the clock, since the other side can report a deadline before the context's own timer has fired.
func expiresWithin(ctx context.Context, margin time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= margin
}
