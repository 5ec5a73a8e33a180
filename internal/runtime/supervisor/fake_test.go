package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/supervisor"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

const (
	grace   = 4 * time.Second
	backoff = time.Second
	// startTime is how long a fake process takes to start, and exitTime how long it takes to exit.
	startTime = 100 * time.Millisecond
	exitTime  = 200 * time.Millisecond
)

var (
	errClosed  = errors.New("closed")
	errCrash   = errors.New("crash")
	errNoStart = errors.New("did not start")
	errGaveUp  = errors.New("gave up")
)

// process is a [supervisor.Process] that a test drives.
type process struct {
	id                      int
	leaving, ended, drained chan struct{}

	mu                 sync.Mutex
	calls              int
	draining, expelled bool
	crash, stopErr     error
	// cutOff counts the calls that were in flight when the supervisor stopped the process.
	cutOff int
	// lastUse is when the latest call ended, and listeners wait for the end of the calls in flight.
	lastUse   time.Time
	listeners []chan<- struct{}
}

func (p *process) Leaving() <-chan struct{} { return p.leaving }
func (p *process) Ended() <-chan struct{}   { return p.ended }

func (p *process) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
	if p.draining && p.calls == 0 && !wait.Closed(p.drained) {
		close(p.drained)
	}
}

func (p *process) Admit() (ok bool) {
	p.locked(func() {
		if ok = !p.draining && !wait.Closed(p.ended); ok {
			p.calls++
		}
	})
	return ok
}

func (p *process) endCall() {
	p.locked(func() {
		if p.calls--; p.calls > 0 {
			return
		}
		for _, unused := range p.listeners {
			select {
			case unused <- struct{}{}:
			default:
			}
		}
		p.lastUse, p.listeners = time.Now(), nil
	})
}

func (p *process) DrainIfUnused(period time.Duration, unused chan<- struct{}) (remaining time.Duration, drained bool) {
	p.locked(func() {
		if p.calls > 0 {
			p.listeners = append(p.listeners, unused)
		} else if remaining = period - time.Since(p.lastUse); remaining <= 0 {
			p.draining, drained = true, true
		}
	})
	return remaining, drained
}

func (p *process) Drain() <-chan struct{} {
	p.locked(func() { p.draining = true })
	return p.drained
}

func (p *process) isDraining() (draining bool) {
	p.locked(func() { draining = p.draining })
	return draining
}

func (p *process) Crash() (err error) {
	p.locked(func() { err = p.crash })
	return err
}

func (p *process) end(crash error) {
	p.locked(func() {
		if !wait.Closed(p.ended) {
			p.crash = crash
			close(p.ended)
		}
	})
}

func (p *process) leave() {
	p.locked(func() {
		if !wait.Closed(p.leaving) {
			close(p.leaving)
		}
	})
}

func (p *process) Expel() {
	p.locked(func() { p.expelled = true })
	time.AfterFunc(exitTime, func() { p.end(errCrash) })
}

func (*process) CutOff() {}

func (p *process) wasExpelled() (expelled bool) {
	p.locked(func() { expelled = p.expelled })
	return expelled
}

func (p *process) Stop() error {
	if wait.Closed(p.ended) {
		return nil
	}
	p.locked(func() { p.cutOff = p.calls })
	time.Sleep(exitTime) // The clock is fake.
	p.end(nil)
	return p.stopErr
}

// world is a supervisor with fake processes.
type world struct {
	*testing.T
	*supervisor.Supervisor[*process]

	mu        sync.Mutex
	processes []*process
	events    []supervisor.Event[*process]
	// restart stands in for the start of a process after a crash.
	restart supervisor.StartFunc[*process]
}

// simulate runs a test on a fake clock. With no restarts, a crash is final. It
// fails the test if a process or a goroutine is left after Close.
func simulate(t *testing.T, restarts int, test func(*world), configure ...func(*supervisor.Config[*process], *supervisor.Rules)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t}
		w.restart = w.start
		config := supervisor.Config[*process]{
			GaveUp: func(_ *process, failure error) error { return errors.Join(errGaveUp, failure) },
			Restart: func(ctx context.Context, previous *process) (*process, error) {
				w.mu.Lock()
				restart := w.restart
				w.mu.Unlock()
				return restart(ctx, previous)
			},
			Observe: func(e supervisor.Event[*process]) {
				w.mu.Lock()
				defer w.mu.Unlock()
				w.events = append(w.events, e)
			},
		}
		rules := supervisor.Rules{Grace: grace}
		config.Rules = func(*process) supervisor.Rules { return rules }
		if restarts > 0 {
			rules.Policy = &supervisor.Policy{MaxRestarts: restarts, Window: time.Minute, MinBackoff: backoff, MaxBackoff: backoff}
		}
		for _, change := range configure {
			change(&config, &rules)
		}
		w.Supervisor = supervisor.New(config, w.newProcess())
		test(w)
		_ = w.Close(errClosed, (*process).Stop) // The tests that care about the result have had it.
		w.expect(supervisor.Closed)
		for _, p := range w.processes {
			if !wait.Closed(p.ended) {
				t.Errorf("process %d is still running after Close", p.id)
			}
		}
	})
}

func (w *world) newProcess() *process {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := &process{id: len(w.processes) + 1, leaving: make(chan struct{}), ended: make(chan struct{}), drained: make(chan struct{}), lastUse: time.Now()}
	w.processes = append(w.processes, p)
	return p
}

func (w *world) restartWith(restart supervisor.StartFunc[*process]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.restart = restart
}

// start gives a process after startTime, unless it is cancelled first.
func (w *world) start(ctx context.Context, _ *process) (*process, error) {
	select {
	case <-time.After(startTime):
		return w.newProcess(), nil
	case <-ctx.Done():
		return nil, errNoStart
	}
}

// startAnyway gives a process even if it is cancelled, as a start that was just about to finish does.
func (w *world) startAnyway(context.Context, *process) (*process, error) {
	time.Sleep(startTime)
	return w.newProcess(), nil
}

func failToStart(context.Context, *process) (*process, error) { return nil, errNoStart }

func hang(ctx context.Context, _ *process) (*process, error) {
	<-ctx.Done()
	return nil, errNoStart
}

func (w *world) current() *process { return w.Status().Process }

// expect checks the state once everything that can happen without the clock moving has happened.
func (w *world) expect(want supervisor.State) {
	w.Helper()
	synctest.Wait()
	if got := w.Status().State; got != want {
		w.Fatalf("the state is %v, want %v", got, want)
	}
}

// next lets the clock run until the state changes, and checks the new state.
func (w *world) next(want supervisor.State) {
	w.Helper()
	<-w.Status().Changed
	w.expect(want)
}

// Enter waits for a process, as a call does.
func (w *world) Enter(ctx context.Context) (*process, error) {
	for {
		p, retry, err := w.Admit()
		if retry == nil {
			return p, err
		}
		w.Wake()
		select {
		case <-retry:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (w *world) enter() *process {
	w.Helper()
	p, err := w.Enter(w.Context())
	w.is("the error of a call", err, nil)
	return p
}

func (w *world) is(what string, got, want error) {
	w.Helper()
	if !errors.Is(got, want) {
		w.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func same[T comparable](w *world, what string, got, want T) {
	w.Helper()
	if got != want {
		w.Fatalf("%s is %v, want %v", what, got, want)
	}
}

var eventNames = map[supervisor.EventKind]string{
	supervisor.EventStarted: "started", supervisor.EventCrashed: "crashed", supervisor.EventRetired: "retired",
	supervisor.EventRestarting: "restarting", supervisor.EventRestartFailed: "failed", supervisor.EventClosed: "closed",
}

func (w *world) history() []supervisor.Event[*process] {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.events)
}

// expectEvents checks all the events so far, each as its kind and its process's id.
func (w *world) expectEvents(want string) {
	w.Helper()
	var got []string
	for _, e := range w.history() {
		got = append(got, fmt.Sprint(eventNames[e.Kind], " ", e.Process.id))
	}
	same(w, "the list of events", strings.Join(got, ", "), want)
}

// later runs a function on another goroutine until it blocks, and returns the way to its result.
func later[T any](function func() T) func() T {
	result := make(chan T, 1)
	go func() { result <- function() }()
	synctest.Wait()
	return func() T { return <-result }
}

func (w *world) reloadLater(start supervisor.StartFunc[*process]) func() error {
	return later(func() error {
		_, err := w.Reload(w.Context(), start)
		return err
	})
}

func (w *world) closeLater() func() error {
	return later(func() error { return w.Close(errClosed, (*process).Stop) })
}

func (w *world) callLater() func() error {
	return later(func() error {
		p, err := w.Enter(w.Context())
		if err == nil {
			p.endCall()
		}
		return err
	})
}
