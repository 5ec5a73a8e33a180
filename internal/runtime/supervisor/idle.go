package supervisor

import "time"

// After a failed wake, calls fail at once for a time that doubles between these bounds.
const (
	minWakePause = 100 * time.Millisecond
	maxWakePause = 10 * time.Second
)

// NextPause returns how long calls should fail after a start that failed, given the pause after the failure before it, or 0.
func NextPause(previous time.Duration) time.Duration {
	return min(max(2*previous, minWakePause), maxWakePause)
}

// Wake starts a process if the plugin is idle, unless a failure still stands.
func (s *Supervisor[P]) Wake() {
	s.ask(func(m *machine[P]) {
		if m.state == Idle && m.failure == nil {
			m.start(m.wakeFailed)
		}
	})
}

// Eviction is the result of [Supervisor.Evict].
type Eviction int

const (
	// EvictionRefused means that the process is in use, or that there is none to stop.
	EvictionRefused Eviction = iota
	// EvictionDue means that the process is unused, and can go in a moment if it stays so.
	EvictionDue
	// EvictionBegun means that the process is stopping.
	EvictionBegun
)

// Evict begins to stop the process if nothing is using it. Otherwise unused gets a value, provided
// that it has room, when it is worth trying again.
func (s *Supervisor[P]) Evict(unused chan<- struct{}) (result Eviction) {
	s.ask(func(m *machine[P]) {
		if m.state != Ready {
			return
		}
		remaining, drained := m.current.DrainIfUnused(0, unused)
		switch {
		case drained:
			m.rest(Evicted)
			result = EvictionBegun
		case remaining > 0:
			result = EvictionDue
		}
	})
	return result
}

// Withdraw makes the plugin idle at once. The calls in flight get the grace period, also those of a
// process that had been replaced earlier.
func (s *Supervisor[P]) Withdraw() {
	s.ask(func(m *machine[P]) {
		m.vacate(Withdrawn)
		m.endReplaced(Withdrawn)
	})
}

// Forgive lets the next call start a process, although the latest start has failed.
func (s *Supervisor[P]) Forgive() {
	s.ask(func(m *machine[P]) {
		m.pause = 0
		if m.failure != nil {
			m.enter(Idle)
		}
	})
}

// ask runs a transition on the supervisor's goroutine and waits for it, unless the plugin is closing.
func (s *Supervisor[P]) ask(transition func(*machine[P])) {
	done := make(chan struct{})
	request := func(m *machine[P]) {
		transition(m)
		close(done)
	}
	select {
	case s.requests <- request:
		<-done
	case <-s.closing:
	}
}

// considerRest stops a process that has been unused for long enough, or else arranges to look again.
func (m *machine[P]) considerRest() {
	timeout := m.config.Rules(m.current).IdleTimeout
	if m.state != Ready || timeout == 0 {
		return
	}
	remaining, drained := m.current.DrainIfUnused(timeout, m.unused)
	switch {
	case drained:
		m.rest(Unused)
	case remaining > 0:
		m.timer = time.After(remaining)
	}
}

// rest stops a process that has drained. The next one starts only after its exit, since the two may need the same files.
func (m *machine[P]) rest(reason Reason) {
	m.transit(Stopping, true, nil)
	process := m.current
	m.spawn(func() func() {
		err := process.Stop()
		return func() {
			if m.resting && m.current == process {
				m.enter(Idle)
			}
			m.retired(process, reason, err)
		}
	})
}

func (m *machine[P]) wakeFailed(failure error) {
	m.pause = NextPause(m.pause)
	m.refuse(failure, m.pause)
}

// refuse leaves the plugin idle, and fails its calls for a while.
func (m *machine[P]) refuse(failure error, pause time.Duration) {
	m.transit(Idle, false, failure)
	m.timer = time.After(pause)
}
