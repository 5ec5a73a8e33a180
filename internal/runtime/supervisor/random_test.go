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

// TestRandomLives drives the supervisor with seeded sequences of calls, crashes, stops, reloads and closes.
// A hang is a deadlock of the bubble, and simulate checks that no process is left.
func TestRandomLives(t *testing.T) {
	seen := map[supervisor.State]bool{}
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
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
			})
		})
	}
	for state := supervisor.Starting; state <= supervisor.Closed; state++ {
		if !seen[state] {
			t.Errorf("no sequence reached the state %v", state)
		}
	}
}

func act(w *world, random *rand.Rand, running *sync.WaitGroup) {
	starts := []supervisor.StartFunc[*process]{w.start, w.start, w.start, w.startAnyway, failToStart}
	start, duration := starts[random.IntN(len(starts))], time.Duration(random.IntN(3000))*time.Millisecond
	switch n := random.IntN(100); {
	case n < 55:
		running.Go(func() { call(w, duration) })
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
		if final := w.Status().Err; !errors.Is(err, final) {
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
	consistent := map[supervisor.State]bool{
		supervisor.Ready: !ended && !leaving, supervisor.Stopping: !ended && leaving,
		supervisor.BackingOff: ended, supervisor.Starting: ended, supervisor.Closing: true, supervisor.Closed: ended,
	}
	if !consistent[status.State] {
		w.Fatalf("the state is %v, but the process has ended=%t and leaving=%t", status.State, ended, leaving)
	}
	same(w, "whether there is a final error", status.Err != nil, status.State >= supervisor.Closing)
	same(w, "whether Done is closed", wait.Closed(w.Done()), status.State == supervisor.Closed)
}

// checkHistory checks that each process starts and ends at most once, in that order, and that no call was cut off.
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
	for _, p := range w.processes {
		if p.Crash() != nil && !ended[p.id] {
			w.Errorf("no event reports the crash of process %d", p.id)
		}
		same(w, "the number of calls cut off, though all are shorter than the grace period", p.cutOff, 0)
	}
}
