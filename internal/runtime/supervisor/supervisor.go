// Package supervisor runs one plugin's life as a state machine: which process
// takes calls, and what happens when that process crashes, is unused, is replaced or is closed.
//
// One goroutine owns the state, and never blocks on anything but its next input. The
// package knows no gRPC and no protocol, so its tests run on a fake clock.
package supervisor

import (
	"context"
	"sync/atomic"
	"time"
)

// Process is a running process of a plugin. Each method must return in bounded time.
type Process interface {
	comparable
	// Admit counts a call in, unless the process is draining or cannot be reached.
	Admit() bool
	// Drain stops admitting calls, asks those in flight to finish, and returns a channel that is
	// closed when no call is left.
	Drain() <-chan struct{}
	// DrainIfUnused is Drain if nothing has used the process for some time. No use can begin between the check and the drain.
	// Otherwise it returns the time that remains, or 0 if the process is in use. Then unused gets a value, if it has room, when that use ends.
	DrainIfUnused(period time.Duration, unused chan<- struct{}) (remaining time.Duration, drained bool)
	// Leaving is closed when the process says that it is stopping, although the host has not asked it to.
	Leaving() <-chan struct{}
	// Ended is closed when the process is gone, or has been let go of.
	Ended() <-chan struct{}
	// Crash is valid after Ended. It is nil if the process ended because of Stop.
	Crash() error
	// Expel bounds the exit of a process that is leaving, and does not wait. The exit counts as a crash.
	Expel()
	// CutOff comes before the Stop of a replaced process that still has calls, if the plugin goes on.
	CutOff()
	// Stop ends the process, and returns after Ended.
	Stop() error
}

// StartFunc starts a process to take the place of previous. It must return soon after ctx ends.
type StartFunc[P Process] func(ctx context.Context, previous P) (P, error)

// Rules are the settings that may differ between the processes of one plugin.
type Rules struct {
	// Grace is how long the calls in flight may delay the end of their process.
	Grace time.Duration
	// DrainTimeout bounds the calls of a process that has been replaced. It is 0 for no bound.
	DrainTimeout time.Duration
	// Policy is nil if a crash is final.
	Policy *Policy
	// IdleTimeout is 0 if an unused process keeps running.
	IdleTimeout time.Duration
}

// Config says how to supervise a plugin.
type Config[P Process] struct {
	// Rules may be called on any goroutine.
	Rules func(P) Rules
	// Persistent makes a plugin that has spent its budget of restarts idle, where it would otherwise close.
	Persistent bool
	// Restart starts a process after a crash, and for a call to an idle plugin.
	Restart StartFunc[P]
	// GaveUp returns the final error of a plugin that has spent its budget of restarts.
	GaveUp func(last P, failure error) error
	// Observe is called on the supervisor's goroutine, and must not block.
	Observe func(Event[P])
	// Entered, if it is set, is told of each new status, in the same way.
	Entered func(*Status[P])
}

// EventKind is a step in a plugin's life.
type EventKind int

// The kinds of [Event].
const (
	// EventStarted means that a process has become the one that takes calls.
	EventStarted EventKind = iota + 1
	// EventCrashed means that the process that took calls has ended unasked.
	EventCrashed
	// EventRetired means that a process has ended for the event's Reason. Err is set if it crashed or did not stop cleanly.
	EventRetired
	// EventRestarting means that a restart follows after the event's Delay.
	EventRestarting
	// EventRestartFailed means that a restart or a wake gave no process.
	EventRestartFailed
	// EventClosed is the last event.
	EventClosed
)

// Reason is why the supervisor stopped a process.
type Reason int

// The reasons.
const (
	// Replaced means that a reload has started another process.
	Replaced Reason = iota + 1
	// Unused means that the idle timeout has passed.
	Unused
	// Evicted and Withdrawn follow from [Supervisor.Evict] and [Supervisor.Withdraw].
	Evicted
	Withdrawn
	// Late means that the process was not wanted any more when its start finished. It has had no EventStarted.
	Late
	// Dismissed means that [Supervisor.Close] stopped the process.
	Dismissed
)

// Event reports a step in a plugin's life.
type Event[P Process] struct {
	Kind EventKind
	// Process is the process that the event is about, or else the latest one.
	Process P
	Err     error
	Delay   time.Duration
	// Reason is set for EventRetired, and for EventClosed if no other event has told of the latest process's end.
	Reason Reason
}

// Supervisor is the way to a plugin's state machine. It is safe for concurrent use.
type Supervisor[P Process] struct {
	status  atomic.Pointer[Status[P]]
	reloads chan reload[P]
	closes  chan closeRequest[P]
	// requests carries the transitions that are over at once.
	requests chan func(*machine[P])
	closing  chan struct{}
	done     chan struct{}
	// closeErr is written before done is closed.
	closeErr error
}

type reload[P Process] struct {
	ctx    context.Context
	start  StartFunc[P]
	result chan<- reloadResult[P]
}

type reloadResult[P Process] struct {
	replaced P
	err      error
}

type closeRequest[P Process] struct {
	cause error
	stop  func(P) error
}

// New supervises a plugin whose first process has started.
func New[P Process](config Config[P], first P) *Supervisor[P] {
	s := &Supervisor[P]{
		reloads: make(chan reload[P]), closes: make(chan closeRequest[P]), requests: make(chan func(*machine[P])),
		closing: make(chan struct{}), done: make(chan struct{}),
	}
	m := newMachine(s, config)
	m.install(first)
	go m.run()
	return s
}

// Status returns the present status.
func (s *Supervisor[P]) Status() *Status[P] { return s.status.Load() }

// Closing is closed when the plugin takes no more calls, for good.
func (s *Supervisor[P]) Closing() <-chan struct{} { return s.closing }

// Done is closed in the state [Closed].
func (s *Supervisor[P]) Done() <-chan struct{} { return s.done }

// Admit returns the process that has admitted a call, or the reason why none will.
// If the call must wait for a process, Admit returns only retry, which is closed when it is worth asking again.
// An idle plugin stays so until [Supervisor.Wake].
func (s *Supervisor[P]) Admit() (process P, retry <-chan struct{}, err error) {
	switch status := s.Status(); {
	case status.Err != nil:
		return process, nil, status.Err
	case status.Failure != nil:
		return process, nil, status.Failure
	case status.State == Ready && status.Process.Admit():
		return status.Process, nil, nil
	default:
		return process, status.Changed, nil
	}
}

// Reload starts a process with start, and then makes it the one that takes calls.
// It returns the process that was replaced, which stops when its last call has ended.
// Reloads take turns, and one that ctx ends before its turn fails with ctx's own error.
func (s *Supervisor[P]) Reload(ctx context.Context, start StartFunc[P]) (replaced P, err error) {
	result := make(chan reloadResult[P], 1)
	select {
	case s.reloads <- reload[P]{ctx, start, result}:
		r := <-result
		return r.replaced, r.err
	case <-s.closing:
		return replaced, s.Status().Err
	case <-ctx.Done():
		return replaced, ctx.Err()
	}
}

// Close stops the plugin with cause as the error of later calls, and waits until no
// process is left. The latest process ends by stop, in place of its Stop method. Only the first call has an effect.
func (s *Supervisor[P]) Close(cause error, stop func(P) error) error {
	select {
	case s.closes <- closeRequest[P]{cause, stop}:
	case <-s.closing:
	}
	<-s.done
	return s.closeErr
}
