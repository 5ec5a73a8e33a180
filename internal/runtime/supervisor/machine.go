package supervisor

import (
	"cmp"
	"context"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// machine is the state of a plugin. Only the goroutine in run touches it.
type machine[P Process] struct {
	public *Supervisor[P]
	config Config[P]

	state   State
	current P
	// cause says why the plugin has stopped, from the state Closing on.
	cause   error
	changed chan struct{}
	crashes budget
	// timer belongs to the present state: see [machine.timeUp].
	timer <-chan time.Time
	// These are published in the fields of [Status] that have their names.
	resting          bool
	failure          error
	starts, restarts int
	since            time.Time
	// pause is how long the latest failed wake has made calls fail. It is 0 after a start that succeeded.
	pause time.Duration
	// unused gets a value when a process that was in use no longer is.
	unused chan struct{}
	// reprieve is ended, and replaced, by each [machine.endReplaced].
	reprieve *reprieve
	// closedFor is the Reason of the last event.
	closedFor Reason
	// cancelRestart and cancelReload are set while a process of that kind is starting.
	cancelRestart, cancelReload context.CancelFunc

	// A task does something slow on its own goroutine, and then sends the transition that follows from it.
	tasks    int
	finished chan func()
}

func newMachine[P Process](public *Supervisor[P], config Config[P]) *machine[P] {
	return &machine[P]{
		public: public, config: config,
		finished: make(chan func()), unused: make(chan struct{}, 1), reprieve: newReprieve(),
	}
}

func (m *machine[P]) run() {
	for m.state != Closing || m.tasks > 0 {
		m.step()
	}
	m.config.Observe(Event[P]{Kind: EventClosed, Process: m.current, Err: m.cause, Reason: m.closedFor})
	m.enter(Closed)
	close(m.public.done)
}

// step waits for one of the inputs that the present state accepts. A nil channel is never ready.
func (m *machine[P]) step() {
	var leaving, ended <-chan struct{}
	reloads, closes, requests := m.public.reloads, m.public.closes, m.public.requests
	switch {
	case m.state == Ready:
		leaving, ended = m.current.Leaving(), m.current.Ended()
	case m.running():
		ended = m.current.Ended()
	case m.state == Closing:
		reloads, closes, requests = nil, nil, nil
	}
	if m.cancelReload != nil {
		reloads = nil
	}
	select {
	case <-leaving:
		m.expel()
	case <-ended:
		m.crashed()
	case <-m.timer:
		m.timeUp()
	case <-m.unused:
		m.considerRest()
	case transition := <-requests:
		transition(m)
	case request := <-reloads:
		m.reload(request)
	case request := <-closes:
		m.close(request)
	case transition := <-m.finished:
		m.tasks--
		transition()
	}
}

func (m *machine[P]) timeUp() {
	switch m.state {
	case Ready:
		m.considerRest()
	case BackingOff:
		m.start(m.backOff)
	case Idle:
		m.enter(Idle) // The failure stands no longer.
	}
}

func (m *machine[P]) enter(state State) { m.transit(state, false, nil) }

// transit is the one place where the state changes. It also ends whatever belonged to the state before.
func (m *machine[P]) transit(state State, resting bool, failure error) {
	m.state, m.resting, m.failure, m.timer = state, resting, failure, nil
	if m.cancelRestart != nil {
		m.cancelRestart()
		m.cancelRestart = nil
	}
	outdated := m.changed
	m.changed = make(chan struct{})
	status := &Status[P]{
		State: state, Process: m.current, Err: m.cause, Resting: resting, Failure: failure,
		Starts: m.starts, Restarts: m.restarts, Since: m.since, Changed: m.changed,
	}
	m.public.status.Store(status)
	if m.config.Entered != nil {
		m.config.Entered(status)
	}
	if outdated != nil {
		close(outdated)
	}
}

func (m *machine[P]) spawn(task func() (transition func())) {
	m.tasks++
	go func() { m.finished <- task() }()
}

func (m *machine[P]) observe(kind EventKind, process P, err error) {
	m.config.Observe(Event[P]{Kind: kind, Process: process, Err: err})
}

// running reports whether the current process is one whose end has not been dealt with.
func (m *machine[P]) running() bool { return m.state == Ready || m.state == Stopping && !m.resting }

// install makes next the process that takes calls.
func (m *machine[P]) install(next P) {
	old, wasRunning := m.current, m.running()
	m.current, m.since, m.pause = next, time.Now(), 0
	m.starts++
	m.enter(Ready)
	if timeout := m.config.Rules(next).IdleTimeout; timeout > 0 {
		m.timer = time.After(timeout)
	}
	m.observe(EventStarted, next, nil)
	if wasRunning {
		m.retire(old, Replaced)
	}
}

// expel holds new calls back from a process that says that it is stopping, and makes sure that it does stop.
func (m *machine[P]) expel() {
	m.enter(Stopping)
	process := m.current
	m.spawn(func() func() {
		m.drain(context.Background(), process)
		process.Expel()
		return func() {} // The process's end is an input of its own.
	})
}

func (m *machine[P]) crashed() {
	crash := m.current.Crash()
	m.observe(EventCrashed, m.current, crash)
	policy := m.config.Rules(m.current).Policy
	if policy == nil {
		m.shut(crash)
		return
	}
	m.crashes.policy = *policy
	m.crashes.forget(time.Now())
	m.backOff(crash)
}

func (m *machine[P]) backOff(failure error) {
	delay, ok := m.crashes.spend(time.Now())
	switch {
	case ok:
		m.enter(BackingOff)
		m.timer = time.After(delay)
		m.config.Observe(Event[P]{Kind: EventRestarting, Process: m.current, Err: failure, Delay: delay})
	case m.config.Persistent:
		m.refuse(m.config.GaveUp(m.current, failure), m.crashes.policy.MaxBackoff)
	default:
		m.shut(m.config.GaveUp(m.current, failure))
	}
}

// start leads from BackingOff or Idle to Ready, or else to whatever failed decides.
func (m *machine[P]) start(failed func(error)) {
	afterCrash := m.state == BackingOff
	m.enter(Starting)
	ctx, cancel := context.WithCancel(context.Background())
	m.cancelRestart = cancel
	previous := m.current
	m.spawn(func() func() {
		next, err := m.config.Restart(ctx, previous)
		return func() {
			// Leaving the state Starting, for a reload or for Close, cancels ctx.
			switch wanted := ctx.Err() == nil; {
			case err == nil && wanted:
				if afterCrash {
					m.restarts++
				}
				m.install(next)
			case err == nil:
				m.retire(next, Late)
			case wanted:
				m.observe(EventRestartFailed, previous, err)
				failed(err)
			}
		}
	})
}

// reload starts a process beside whatever else is going on, since it may be the cure for a restart that hangs.
func (m *machine[P]) reload(request reload[P]) {
	ctx, cancel := context.WithCancel(request.ctx)
	m.cancelReload = cancel
	previous := m.current
	m.spawn(func() func() {
		next, err := request.start(ctx, previous)
		return func() {
			cancel()
			m.cancelReload = nil
			replaced := m.current
			switch {
			case err == nil && m.state == Closing:
				m.retire(next, Late)
			case err == nil:
				m.install(next)
			}
			request.result <- reloadResult[P]{replaced, cmp.Or(m.cause, err)}
		}
	})
}

func (m *machine[P]) close(request closeRequest[P]) {
	process, wasRunning := m.current, m.running()
	// An end that came or was announced before the request is no failure of Close.
	endedEarlier := m.state == Stopping || wait.Closed(process.Ended())
	m.shut(request.cause)
	if !wasRunning {
		return
	}
	m.spawn(func() func() {
		m.drain(context.Background(), process)
		err := request.stop(process)
		return func() {
			m.public.closeErr, m.closedFor = err, Dismissed
			if crash := process.Crash(); crash != nil {
				m.closedFor = 0
				m.observe(EventCrashed, process, crash)
				if !endedEarlier {
					m.public.closeErr = crash
				}
			}
		}
	})
}

// shut ends the plugin for good. The state becomes Closed when the last task has finished.
func (m *machine[P]) shut(cause error) {
	m.cause = cause
	m.enter(Closing)
	close(m.public.closing)
	if m.cancelReload != nil {
		m.cancelReload()
	}
}
