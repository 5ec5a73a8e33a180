// Package activity knows whether a plugin is in use, and counts the calls to it.
package activity

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Totals counts the application's calls that have ended, by their outcome.
type Totals struct{ Succeeded, Failed, Canceled, TimedOut, Crashed int64 }

// Outcome is how a call ended.
type Outcome int

// Each outcome has a field in [Totals].
const (
	Succeeded Outcome = iota
	Failed
	Canceled
	TimedOut
	Crashed
	outcomes
)

// Counts is an [Activity] at one moment.
type Counts struct {
	Totals
	// InFlight counts the calls that are with a process. Queued counts those that wait for a
	// process, or for a place within the limit.
	InFlight, Queued int
	// LastUse is when the plugin was last in use, which is now if it still is.
	LastUse time.Time
}

// Activity follows the uses of a plugin across all of its processes. The zero value is ready.
type Activity struct {
	// sent counts the application's calls that are with a process.
	sent atomic.Int64
	// callbacks counts the plugin's calls that the host is serving.
	callbacks atomic.Int64

	mu sync.Mutex
	// uses counts all that keeps the plugin from being idle, calls included.
	uses, calls int
	totals      [outcomes]int64
	methods     map[string]*record
	lastUse     time.Time
	listeners   []chan<- struct{}
	// summary is what [Activity.Methods] returns until another call ends.
	summary *Methods
	// aside counts the uses that are waiting for the plugin to fall idle, and so do not keep it busy.
	aside int
	// marks counts the calls of Mark, and marked the uses that began before the latest and still last.
	marks  Use
	marked int
}

// Use is what a use needs in order to end. It tells whether the use began before [Activity.Mark].
type Use uint64

// Begin starts a use. It must come before a process admits the use, or [Activity.IfUnused] could
// stop that process.
func (a *Activity) Begin() Use {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.uses++
	return a.marks
}

// End ends a use that [Activity.Begin] started.
func (a *Activity) End(use Use) {
	a.mu.Lock()
	listeners := a.endUse(use, Now())
	a.mu.Unlock()
	notify(listeners)
}

// Hold counts as a use until release is called, which may be called again.
func (a *Activity) Hold() (release func()) {
	use := a.Begin()
	return sync.OnceFunc(func() { a.End(use) })
}

// BeginCall is [Activity.Begin] for one of the application's calls, which starts as queued.
func (a *Activity) BeginCall() Use {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.uses++
	a.calls++
	return a.marks
}

// AddInFlight moves a call to a process with a step of 1, and back to the queue with -1.
func (a *Activity) AddInFlight(step int64) { a.sent.Add(step) }

// EndCall ends a call that is not in flight. Its times are by [Now]. The second also dates the last
// use, so that timing a call costs hardly more than that date alone would.
func (a *Activity) EndCall(use Use, outcome Outcome, method string, began, ended time.Duration) {
	a.mu.Lock()
	a.note(method, outcome, max(ended-began, 0))
	a.totals[outcome]++
	a.calls--
	listeners := a.endUse(use, ended)
	a.mu.Unlock()
	notify(listeners)
}

// ForgetCall ends a call that has gone to another plugin, which counts it.
func (a *Activity) ForgetCall(use Use) {
	a.mu.Lock()
	a.calls--
	a.mu.Unlock()
	a.End(use)
}

// BeginCallback is [Activity.Begin] for a call from the plugin.
func (a *Activity) BeginCallback() Use {
	use := a.Begin()
	a.callbacks.Add(1)
	return use
}

// EndCallback ends a call from the plugin.
func (a *Activity) EndCallback(use Use) {
	a.callbacks.Add(-1)
	a.End(use)
}

// Serving reports whether the host is serving a call from the plugin.
func (a *Activity) Serving() bool { return a.callbacks.Load() > 0 }

// Mark marks the present uses, in place of those that were marked before.
func (a *Activity) Mark() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.marks++
	a.marked = a.uses
}

// Marked returns how many of the marked uses have not ended.
func (a *Activity) Marked() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.marked
}

// StepAside lets the plugin fall idle although a use has begun. No process may admit that use
// before comeBack is called.
func (a *Activity) StepAside() (comeBack func()) {
	a.mu.Lock()
	a.aside++
	listeners := a.ifIdle(Now())
	a.mu.Unlock()
	notify(listeners)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.aside--
	}
}

// endUse needs the lock. It returns the listeners to notify if that was the last use.
func (a *Activity) endUse(use Use, now time.Duration) []chan<- struct{} {
	a.uses--
	if use < a.marks {
		a.marked--
	}
	return a.ifIdle(now)
}

// ifIdle needs the lock. It returns the listeners to notify if nothing keeps the plugin busy.
func (a *Activity) ifIdle(now time.Duration) []chan<- struct{} {
	if a.uses > a.aside {
		return nil
	}
	listeners := a.listeners
	a.listeners = nil
	a.lastUse = epoch.Add(now)
	return listeners
}

func notify(listeners []chan<- struct{}) {
	for _, unused := range listeners {
		select {
		case unused <- struct{}{}:
		default:
		}
		// Otherwise a caller in a loop would begin its next call before the listener had had a look.
		runtime.Gosched()
	}
}

// IfUnused calls seal if there has been no use for a period, and lets no use begin meanwhile. It
// passes seal the end of the last use. Otherwise it returns the time that remains, or 0 during a
// use. When that use and all others have ended, it sends on unused without blocking.
func (a *Activity) IfUnused(
	period time.Duration, unused chan<- struct{}, seal func(lastUse time.Time),
) (remaining time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.uses > a.aside {
		if !slices.Contains(a.listeners, unused) {
			a.listeners = append(a.listeners, unused)
		}
		return 0
	}
	remaining = period - time.Since(a.lastUse)
	if remaining > 0 {
		return remaining
	}
	seal(a.lastUse)
	return 0
}

// Counts returns the present counts.
func (a *Activity) Counts() Counts {
	a.mu.Lock()
	defer a.mu.Unlock()
	sent := int(a.sent.Load())
	counts := Counts{
		Totals:   totalsOf(a.totals),
		InFlight: sent, Queued: a.calls - sent, LastUse: a.lastUse,
	}
	if a.uses > 0 {
		counts.LastUse = time.Now()
	}
	return counts
}

// InFlight returns how many of the application's calls are with a process.
func (a *Activity) InFlight() int { return int(a.sent.Load()) }
