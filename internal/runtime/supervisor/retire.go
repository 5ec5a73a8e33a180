package supervisor

import (
	"cmp"
	"context"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// Retire makes the plugin idle at once, and lets its process finish as one that a reload has replaced.
func (s *Supervisor[P]) Retire() { s.ask(func(m *machine[P]) { m.vacate(Replaced) }) }

// EndReplaced gives the calls of the processes that have been replaced only the grace period.
func (s *Supervisor[P]) EndReplaced() { s.ask(func(m *machine[P]) { m.endReplaced(Replaced) }) }

func (m *machine[P]) vacate(reason Reason) {
	old, wasRunning := m.current, m.running()
	m.enter(Idle)
	if wasRunning {
		m.retire(old, reason)
	}
}

// reprieve is the time that replaced processes have for their calls.
type reprieve struct {
	over chan struct{}
	// reason is valid after over.
	reason Reason
}

func newReprieve() *reprieve { return &reprieve{over: make(chan struct{})} }

func (m *machine[P]) endReplaced(reason Reason) {
	m.reprieve.reason = reason
	close(m.reprieve.over)
	m.reprieve = newReprieve()
}

// retire stops a process when its calls have ended. While the plugin is still wanted, their only
// time limit is the drain timeout.
func (m *machine[P]) retire(old P, reason Reason) {
	reprieve := m.reprieve
	m.spawn(func() func() {
		bound := context.Background()
		if timeout := m.config.Rules(old).DrainTimeout; timeout > 0 && reason == Replaced {
			var stop context.CancelFunc
			bound, stop = wait.WithTimeout(bound, timeout, nil)
			defer stop()
		}
		select {
		case <-old.Drain():
		case <-old.Leaving():
		case <-old.Ended():
		case <-bound.Done():
		case <-reprieve.over:
		case <-m.public.closing:
		}
		m.drain(bound, old)
		withdrawn := reason == Withdrawn || wait.Closed(reprieve.over) && reprieve.reason == Withdrawn
		if !withdrawn && !wait.Closed(m.public.closing) && !wait.Closed(old.Drain()) {
			old.CutOff()
		}
		err := old.Stop()
		return func() { m.retired(old, reason, err) }
	})
}

func (m *machine[P]) retired(old P, reason Reason, stopErr error) {
	m.config.Observe(Event[P]{Kind: EventRetired, Process: old, Err: cmp.Or(stopErr, old.Crash()), Reason: reason})
}

// drain gives a process's calls the grace period, within ctx.
func (m *machine[P]) drain(ctx context.Context, process P) {
	over, stop := wait.WithTimeout(ctx, m.config.Rules(process).Grace, nil)
	defer stop()
	select {
	case <-process.Drain():
	case <-process.Ended():
	case <-over.Done():
	}
}
