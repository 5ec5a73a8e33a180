package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/supervisor"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// TestRandomLives drives the supervisor with seeded sequences of calls, crashes, stops, idle spells, reloads and closes.
// A hang is a deadlock of the bubble, and simulate checks that no process is left.
func TestRandomLives(t *testing.T) {
	seen := map[supervisor.State]bool{}
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			configure := func(config *supervisor.Config[*process], rules *supervisor.Rules) {
				rules.IdleTimeout, config.Persistent = time.Duration(random.IntN(3))*100*time.Millisecond, random.IntN(3) == 0
			}
			simulate(t, random.IntN(12), func(w *world) {
				var running sync.WaitGroup
				for range 80 {
					act(w, random, &running)
					// Some steps follow at once, so that they race with the step before.
					if random.IntN(3) > 0 {
						time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
						synctest.Wait()
						seen[w.Status().State] = true
						checkAtRest(w)
					}
				}
				_ = w.Close(errClosed, (*process).Stop) // Any result is possible.
				running.Wait()
				checkHistory(w)
				time.Sleep(exitTime) // An expelled process's timer may still be pending.
			}, configure)
		})
	}
	for state := supervisor.Starting; state <= supervisor.Idle; state++ {
		if !seen[state] {
			t.Errorf("no sequence reached the state %v", state)
		}
	}
}

func act(w *world, random *rand.Rand, running *sync.WaitGroup) {
	starts := []supervisor.StartFunc[*process]{w.start, w.start, w.start, w.startAnyway, failToStart}
	start, duration := starts[random.IntN(len(starts))], time.Duration(random.IntN(3000))*time.Millisecond
	switch n := random.IntN(100); {
	case n < 20:
		running.Go(func() { call(w, duration) })
	case n < 45:
		running.Go(func() { call(w, duration/30) })
	case n < 51:
		w.Evict(nil)
	case n < 53:
		w.Withdraw()
	case n < 55:
		w.Forgive()
	case n < 65:
		w.current().end(errCrash)
	case n < 70:
		w.mu.Lock()
		w.processes[random.IntN(len(w.processes))].end(errCrash)
		w.mu.Unlock()
	case n < 78:
		w.current().leave()
	case n < 92:
		running.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), duration/4)
			defer cancel()
			_, _ = w.Reload(ctx, start) // The history shows what came of it.
		})
	case n < 99:
		w.restartWith(start)
	default:
		running.Go(func() { _ = w.Close(errClosed, (*process).Stop) })
	}
}

func call(w *world, duration time.Duration) {
	p, err := w.Enter(context.Background())
	if err != nil {
		if final := w.Status().Err; !errors.Is(err, final) && !errors.Is(err, errNoStart) && !errors.Is(err, errGaveUp) {
			w.Errorf("a call failed with %v, and the final error is %v", err, final)
		}
		return
	}
	defer p.endCall()
	select {
	case <-time.After(duration):
	case <-p.ended:
	}
}

// checkAtRest checks what must hold whenever the supervisor has nothing to do.
func checkAtRest(w *world) {
	status := w.Status()
	ended, leaving := wait.Closed(status.Process.ended), wait.Closed(status.Process.leaving)
	// A process that was withdrawn finishes its calls while the plugin goes on.
	dismissed := ended || status.Process.isDraining()
	consistent := map[supervisor.State]bool{
		supervisor.Ready: !ended && !leaving, supervisor.Stopping: !ended && leaving || status.Resting && dismissed,
		supervisor.BackingOff: ended, supervisor.Starting: dismissed, supervisor.Idle: dismissed, supervisor.Closing: true, supervisor.Closed: ended,
	}
	if !consistent[status.State] {
		w.Fatalf("the state is %v, but the process has ended=%t and leaving=%t", status.State, ended, leaving)
	}
	same(w, "whether there is a final error", status.Err != nil, status.State == supervisor.Closing || status.State == supervisor.Closed)
	same(w, "whether Done is closed", wait.Closed(w.Done()), status.State == supervisor.Closed)
}

// checkHistory checks that each process that starts ends once, in that order, and that no call was cut off.
func checkHistory(w *world) {
	events := w.history()
	same(w, "the last event", eventNames[events[len(events)-1].Kind], "closed")
	started, ended := map[int]bool{}, map[int]bool{}
	for _, e := range events[:len(events)-1] {
		switch id := e.Process.id; e.Kind {
		case supervisor.EventStarted:
			same(w, fmt.Sprint("whether process ", id, " had started or ended before its start"), started[id] || ended[id], false)
			started[id] = true
		case supervisor.EventCrashed, supervisor.EventRetired:
			same(w, fmt.Sprint("whether process ", id, " had ended before its end"), ended[id], false)
			ended[id] = true
		case supervisor.EventClosed:
			w.Fatal("there are events after the event closed")
		}
	}
	if last := events[len(events)-1]; last.Reason != 0 {
		same(w, "whether the process that Close stopped had ended before", ended[last.Process.id], false)
		ended[last.Process.id] = true
	}
	for _, p := range w.processes {
		same(w, fmt.Sprint("whether an event reports the end of process ", p.id), ended[p.id], true)
		same(w, "the number of calls cut off, though all are shorter than the grace period", p.cutOff, 0)
	}
}
