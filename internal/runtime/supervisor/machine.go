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
	// backoff fires at the end of the state BackingOff.
	backoff <-chan time.Time
	// cancelRestart and cancelReload are set while a process of that kind is starting.
	cancelRestart, cancelReload context.CancelFunc

	// A task does something slow on its own goroutine, and then sends the transition that follows from it.
	tasks    int
	finished chan func()
}

func newMachine[P Process](public *Supervisor[P], config Config[P]) *machine[P] {
	m := &machine[P]{public: public, config: config, finished: make(chan func())}
	if config.Policy != nil {
		m.crashes.policy = *config.Policy
	}
	return m
}

func (m *machine[P]) run() {
	for m.state != Closing || m.tasks > 0 {
		m.step()
	}
	m.observe(EventClosed, m.current, m.cause)
	m.enter(Closed)
	close(m.public.done)
}

// step waits for one of the inputs that the present state accepts. A nil channel is never ready.
func (m *machine[P]) step() {
	var leaving, ended <-chan struct{}
	reloads, closes := m.public.reloads, m.public.closes
	switch m.state {
	case Ready:
		leaving, ended = m.current.Leaving(), m.current.Ended()
	case Stopping:
		ended = m.current.Ended()
	case Closing:
		reloads, closes = nil, nil
	}
	if m.cancelReload != nil {
		reloads = nil
	}
	select {
	case <-leaving:
		m.expel()
	case <-ended:
		m.crashed()
	case <-m.backoff:
		m.restart()
	case request := <-reloads:
		m.reload(request)
	case request := <-closes:
		m.close(request)
	case transition := <-m.finished:
		m.tasks--
		transition()
	}
}

// enter is the one place where the state changes. It also ends whatever belonged to the state before.
func (m *machine[P]) enter(state State) {
	m.state, m.backoff = state, nil
	if m.cancelRestart != nil {
		m.cancelRestart()
		m.cancelRestart = nil
	}
	outdated := m.changed
	m.changed = make(chan struct{})
	m.public.status.Store(&Status[P]{State: state, Process: m.current, Err: m.cause, Changed: m.changed})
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
func (m *machine[P]) running() bool { return m.state == Ready || m.state == Stopping }

// install makes next the process that takes calls.
func (m *machine[P]) install(next P) {
	old, wasRunning := m.current, m.running()
	m.current = next
	m.enter(Ready)
	m.observe(EventStarted, next, nil)
	if wasRunning {
		m.retire(old)
	}
}

// retire waits, with no time limit, for a replaced process's calls to end, and then stops the process.
func (m *machine[P]) retire(old P) {
	m.spawn(func() func() {
		select {
		case <-old.Drain():
		case <-old.Leaving():
		case <-old.Ended():
		case <-m.public.closing:
		}
		m.drain(old)
		err := old.Stop()
		return func() { m.observe(EventRetired, old, cmp.Or(err, old.Crash())) }
	})
}

// drain gives a process's calls the grace period.
func (m *machine[P]) drain(process P) {
	over, stop := wait.WithTimeout(context.Background(), m.config.Grace, nil)
	defer stop()
	select {
	case <-process.Drain():
	case <-process.Ended():
	case <-over.Done():
	}
}

// expel holds new calls back from a process that says that it is stopping, and makes sure that it does stop.
func (m *machine[P]) expel() {
	m.enter(Stopping)
	process := m.current
	m.spawn(func() func() {
		m.drain(process)
		process.Expel()
		return func() {} // The process's end is an input of its own.
	})
}

func (m *machine[P]) crashed() {
	crash := m.current.Crash()
	m.observe(EventCrashed, m.current, crash)
	if m.config.Policy == nil {
		m.shut(crash)
		return
	}
	m.crashes.forget(time.Now())
	m.backOff(crash)
}

func (m *machine[P]) backOff(failure error) {
	delay, ok := m.crashes.spend(time.Now())
	if !ok {
		m.shut(m.config.GaveUp(m.current, failure))
		return
	}
	m.enter(BackingOff)
	m.backoff = time.After(delay)
	m.config.Observe(Event[P]{Kind: EventRestarting, Process: m.current, Err: failure, Delay: delay})
}

func (m *machine[P]) restart() {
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
				m.install(next)
			case err == nil:
				m.retire(next)
			case wanted:
				m.observe(EventRestartFailed, previous, err)
				m.backOff(err)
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
				m.retire(next)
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
		m.drain(process)
		err := request.stop(process)
		return func() {
			m.public.closeErr = err
			if crash := process.Crash(); crash != nil {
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
