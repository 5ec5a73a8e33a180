package goplugin

import (
	"sync"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/host"
	"github.com/goplugin/goplugin/internal/runtime/supervisor"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// EventKind is a step in a plugin's life.
type EventKind string

// The kinds of [Event].
const (
	// EventStarted means that a process is ready, after a launch, a restart or a reload.
	EventStarted EventKind = "started"
	// EventCrashed means that a process ended unasked, or that a restart failed.
	EventCrashed EventKind = "crashed"
	// EventRestarting means that a restart follows after the event's Delay.
	EventRestarting EventKind = "restarting"
	// EventClosed is the last event. Its Err is [Plugin.Err].
	EventClosed EventKind = "closed"
)

// Event reports a step in a plugin's life.
type Event struct {
	Kind   EventKind
	Plugin string
	// PID is 0 if there is no process to speak of.
	PID   int
	Err   error
	Delay time.Duration
}

// WithEventHandler calls handle for each [Event], in order, on a goroutine that
// nothing else waits for. [Plugin.Close] gives it a second to see the last one.
func WithEventHandler(handle func(Event)) LaunchOption {
	return launchOption(func(c *launchConfig) { c.eventHandlers = append(c.eventHandlers, handle) })
}

// events delivers in order without blocking the sender: each delivery waits for the one before.
type events struct {
	handlers []func(Event)
	mu       sync.Mutex
	last     chan struct{}
}

func (e *events) observe(step host.Event) {
	event := Event{Plugin: step.Process.Name(), PID: step.Process.PID(), Err: step.Err, Delay: step.Delay}
	switch step.Kind {
	case supervisor.EventStarted:
		event.Kind = EventStarted
	case supervisor.EventCrashed, supervisor.EventRetired:
		if event.Kind = EventCrashed; step.Process.Crash() == nil {
			return
		}
	case supervisor.EventRestartFailed:
		event.Kind, event.PID = EventCrashed, 0
	case supervisor.EventRestarting:
		event.Kind, event.PID = EventRestarting, 0
	case supervisor.EventClosed:
		event.Kind = EventClosed
	}
	if len(e.handlers) > 0 {
		e.emit(event)
	}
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
		for _, handle := range e.handlers {
			handle(event)
		}
	}()
}

// flush is bounded, because a handler may be the one that is closing the plugin.
func (e *events) flush() {
	e.mu.Lock()
	last := e.last
	e.mu.Unlock()
	if last != nil {
		wait.For(last, time.Second)
	}
}
