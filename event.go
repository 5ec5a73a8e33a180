package goplugin

import (
	"sync"
	"time"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/host"
	"github.com/goplugin/goplugin/internal/runtime/supervisor"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// EventKind is a step in a plugin's life. Later releases may add kinds.
type EventKind string

// The kinds of [Event].
const (
	// EventStarted means that a process is ready, after a launch, a restart, a reload or an idle stop.
	EventStarted EventKind = "started"
	// EventCrashed means that a process ended unasked, or that a restart or a start after an idle stop failed.
	EventCrashed EventKind = "crashed"
	// EventRestarting means that a restart follows after the event's Delay.
	EventRestarting EventKind = "restarting"
	// EventStopped means that the host has stopped a process, and that the plugin goes on. Its Err is set if the process did not exit cleanly.
	EventStopped EventKind = "stopped"
	// EventClosed is the last event. Its Err is [Plugin.Err].
	EventClosed EventKind = "closed"
)

// Reason is why a process ended. Later releases may add reasons.
type Reason string

// The values of [Event.Reason].
const (
	// ReasonCrashed comes with [EventCrashed].
	ReasonCrashed Reason = "crashed"
	// ReasonReloaded means that another process has taken over.
	ReasonReloaded Reason = "reloaded"
	// ReasonIdle follows from [WithIdleTimeout].
	ReasonIdle Reason = "idle"
	// ReasonEvicted means that a set of plugins needed room for another.
	ReasonEvicted Reason = "evicted"
	// ReasonRemoved means that a plugin of a set is no longer installed.
	ReasonRemoved Reason = "removed"
	// ReasonClosed comes with [EventClosed], if [Plugin.Close] stopped a process.
	ReasonClosed Reason = "closed"
	// ReasonDetached means that the host let go of the process, and left it running.
	ReasonDetached Reason = "detached"
)

func reasonOf(step host.Event) Reason {
	if step.Reason != 0 && step.Process.LeftRunning() {
		return ReasonDetached
	}
	return map[supervisor.Reason]Reason{
		supervisor.Replaced: ReasonReloaded, supervisor.Unused: ReasonIdle, supervisor.Evicted: ReasonEvicted,
		supervisor.Withdrawn: ReasonRemoved, supervisor.Dismissed: ReasonClosed,
	}[step.Reason]
}

// Event reports a step in a plugin's life.
type Event struct {
	Kind   EventKind
	Plugin string
	// PID is 0 if there is no process to speak of.
	PID   int
	Err   error
	Delay time.Duration
	// Reason is set if the event tells of a process's end. Each [EventStarted] is followed by exactly one such event with its PID.
	Reason Reason
}

// WithEventHandler calls handle for each [Event], in order, on a goroutine that
// nothing else waits for. [Plugin.Close] gives it a second to see the last one.
func WithEventHandler(handle func(Event)) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		requireFunction(&c.Common, "WithEventHandler", handle)
		c.Observers = append(c.Observers, &events{handle: handle})
	})
}

// events delivers in order without blocking the sender: each delivery waits for the one before.
type events struct {
	handle func(Event)
	mu     sync.Mutex
	last   chan struct{}
}

// Observe implements [bridge.Observer].
func (e *events) Observe(step host.Event) {
	if step.Reason == supervisor.Late {
		return // No event has told of a late process's start.
	}
	event := Event{Plugin: step.Process.Name(), PID: step.Process.PID(), Err: step.Err, Delay: step.Delay, Reason: reasonOf(step)}
	switch step.Kind {
	case supervisor.EventStarted:
		event.Kind = EventStarted
	case supervisor.EventCrashed, supervisor.EventRetired:
		event.Kind = EventStopped
		if step.Process.Crash() != nil {
			event.Kind, event.Reason = EventCrashed, ReasonCrashed
		}
	case supervisor.EventRestartFailed:
		event.Kind, event.PID = EventCrashed, 0
	case supervisor.EventRestarting:
		event.Kind, event.PID = EventRestarting, 0
	case supervisor.EventClosed:
		event.Kind = EventClosed
	}
	e.emit(event)
}

func (e *events) emit(event Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	previous, delivered := e.last, make(chan struct{})
	e.last = delivered
	go func() {
		defer close(delivered)
		if previous != nil {
			<-previous
		}
		e.handle(event)
	}()
}

// Flush is bounded, because a handler may be the one that is closing the plugin.
func (e *events) Flush() {
	e.mu.Lock()
	last := e.last
	e.mu.Unlock()
	if last != nil {
		wait.For(last, time.Second)
	}
}
