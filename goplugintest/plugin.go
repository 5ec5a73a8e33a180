package goplugintest

import (
	"errors"
	"os"
	"sync"
	"testing"

	"github.com/goplugin/goplugin"
)

// Plugin is a [goplugin.Plugin] that a test can crash. For an [InProcess] program,
// PID returns the test's own process ID.
type Plugin struct {
	*goplugin.Plugin
	tb testing.TB

	mu      sync.Mutex
	changed *sync.Cond
	// last is the latest event.
	last goplugin.Event
	// recoveries counts the crashes that the host has dealt with, by a restart or by giving up.
	recoveries int
	// stopInProcess is nil for a subprocess.
	stopInProcess func()
}

func newPlugin(tb testing.TB) *Plugin {
	p := &Plugin{tb: tb}
	p.changed = sync.NewCond(&p.mu)
	return p
}

// Crash ends the plugin as SIGKILL would, and returns once the host has noticed.
// Calls in flight fail with a *[goplugin.CrashError]. So do later calls, unless the
// plugin was launched with [goplugin.WithRestart].
//
// If a restart is under way, Crash waits for the new process and ends it. If the
// plugin has stopped for good, the test fails. Any goroutine may call Crash.
func (p *Plugin) Crash() {
	p.tb.Helper()
	if err := p.crash(); err != nil {
		p.tb.Errorf("goplugintest: cannot crash the plugin: %v", err)
	}
}

func (p *Plugin) crash() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.last.Kind != goplugin.EventStarted {
		if p.last.Kind == goplugin.EventClosed {
			return p.last.Err
		}
		if p.last.Kind == goplugin.EventStopped && p.State() == goplugin.StateIdle {
			return errors.New("it is idle, and has no process")
		}
		p.changed.Wait()
	}
	if err := p.kill(); err != nil {
		return err
	}
	for before := p.recoveries; p.recoveries == before; {
		p.changed.Wait()
	}
	if p.last.Kind == goplugin.EventClosed {
		<-p.Done()
	}
	return nil
}

func (p *Plugin) kill() error {
	if p.stopInProcess != nil {
		p.stopInProcess()
		return nil
	}
	process, err := os.FindProcess(p.PID())
	if err != nil {
		return err
	}
	if err = process.Kill(); errors.Is(err, os.ErrProcessDone) {
		err = nil // The process has exited by itself, which the host will also see as a crash.
	}
	return errors.Join(err, process.Release())
}

func (p *Plugin) startedInProcess(stop func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopInProcess = stop
}

func (p *Plugin) observe(event goplugin.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if event.Kind == goplugin.EventStopped && event.Reason == goplugin.ReasonReloaded {
		return // Another process has taken over.
	}
	p.last = event
	if event.Kind == goplugin.EventRestarting || event.Kind == goplugin.EventClosed {
		p.recoveries++
	}
	p.changed.Broadcast()
}
