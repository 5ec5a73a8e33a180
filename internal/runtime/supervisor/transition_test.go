package supervisor_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/supervisor"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// reach leads from Ready to each state in which a plugin is still wanted. A restart then hangs until it is cancelled.
var reach = map[supervisor.State]func(*world){
	supervisor.Ready: func(*world) {},
	supervisor.Stopping: func(w *world) {
		w.enter()
		w.current().leave()
	},
	supervisor.Idle: func(w *world) {
		w.restartWith(hang)
		w.Evict(nil)
		w.next(supervisor.Idle)
	},
	supervisor.BackingOff: func(w *world) { w.current().end(errCrash) },
	supervisor.Starting: func(w *world) {
		w.restartWith(hang)
		w.current().end(errCrash)
		w.expect(supervisor.BackingOff)
		w.next(supervisor.Starting)
	},
}

func fromEachState(t *testing.T, test func(*world)) {
	for state, lead := range reach {
		t.Run(state.String(), func(t *testing.T) {
			simulate(t, 5, func(w *world) {
				lead(w)
				w.expect(state)
				test(w)
			})
		})
	}
}

func TestCloseFromEachState(t *testing.T) {
	fromEachState(t, func(w *world) {
		start := time.Now()
		closed := w.closeLater()
		w.is("the error of a call after Close", w.callLater()(), errClosed)
		w.is("the error of a reload after Close", w.reloadLater(w.start)(), errClosed)
		w.is("the result of Close", closed(), nil)
		if took := time.Since(start); took > grace+exitTime {
			w.Errorf("Close took %v, want at most %v", took, grace+exitTime)
		}
		w.is("the final error", w.Status().Err, errClosed)
		same(w, "the number of processes", len(w.processes), 1)
	})
}

func TestReloadFromEachState(t *testing.T) {
	fromEachState(t, func(w *world) {
		waiting := w.callLater()
		w.is("the error of the reload", w.reloadLater(w.start)(), nil)
		w.expect(supervisor.Ready)
		w.is("the error of a call that waited", waiting(), nil)
		time.Sleep(time.Hour)
		same(w, "the process that takes calls", w.current().id, 2)
		same(w, "whether the first process has ended", wait.Closed(w.processes[0].ended), true)
	})
}

func TestCallsWaitOnlyWithinTheirContexts(t *testing.T) {
	fromEachState(t, func(w *world) {
		ctx, cancel := context.WithTimeout(w.Context(), time.Millisecond)
		defer cancel()
		want := context.DeadlineExceeded
		if w.Status().State == supervisor.Ready {
			want = nil
		}
		_, err := w.Enter(ctx)
		w.is("the error of the call", err, want)
	})
}

func TestCrashIsFinalWithoutAPolicy(t *testing.T) {
	simulate(t, 0, func(w *world) {
		w.current().end(errCrash)
		w.expect(supervisor.Closed)
		w.is("the error of a call", w.callLater()(), errCrash)
		w.is("the result of Close", w.Close(errClosed, (*process).Stop), nil)
		w.expectEvents("started 1, crashed 1, closed 1")
	})
}

func TestCrashLeadsBackToReady(t *testing.T) {
	simulate(t, 1, func(w *world) {
		for range 2 { // The second crash comes after the first has left the window.
			w.current().end(errCrash)
			w.expect(supervisor.BackingOff)
			waiting := w.callLater()
			w.next(supervisor.Starting)
			w.next(supervisor.Ready)
			w.is("the error of a call that waited", waiting(), nil)
			time.Sleep(time.Hour)
		}
		w.expectEvents("started 1, crashed 1, restarting 1, started 2, crashed 2, restarting 2, started 3")
	})
}

func TestFailedRestartsSpendTheBudget(t *testing.T) {
	simulate(t, 2, func(w *world) {
		w.restartWith(failToStart)
		w.current().end(errCrash)
		err := w.callLater()()
		w.is("the error of a call that waited", err, errGaveUp)
		w.is("the error of a call that waited", err, errNoStart)
		w.expectEvents("started 1, crashed 1, restarting 1, failed 1, restarting 1, failed 1, closed 1")
	})
}

func TestStoppingProcessIsExpelledWhenItsCallsEnd(t *testing.T) {
	simulate(t, 1, func(w *world) {
		first := w.enter()
		first.leave()
		w.expect(supervisor.Stopping)
		waiting := later(w.enter)
		same(w, "whether it was expelled during its call", first.wasExpelled(), false)
		first.endCall()
		w.expect(supervisor.Stopping)
		same(w, "whether it was expelled after its call", first.wasExpelled(), true)
		w.next(supervisor.BackingOff)
		same(w, "the process of a call that waited", waiting().id, 2)
	})
}

func TestStoppingProcessGetsOnlyTheGracePeriod(t *testing.T) {
	simulate(t, 0, func(w *world) {
		start := time.Now()
		w.enter().leave()
		<-w.Done()
		same(w, "the time until its end", time.Since(start), grace+exitTime)
		w.is("the final error", w.Status().Err, errCrash)
	})
}

func TestReplacedProcessWaitsForItsCalls(t *testing.T) {
	simulate(t, 0, func(w *world) {
		first := w.enter()
		replaced, err := w.Reload(w.Context(), w.start)
		w.is("the error of the reload", err, nil)
		same(w, "the replaced process", replaced.id, first.id)
		time.Sleep(time.Hour)
		same(w, "whether it ended during its call", wait.Closed(first.ended), false)
		first.endCall()
		<-first.ended
		w.expectEvents("started 1, started 2, retired 1")
	})
}

func TestReplacedProcessMayCrash(t *testing.T) {
	simulate(t, 0, func(w *world) {
		first := w.enter()
		w.is("the error of the reload", w.reloadLater(w.start)(), nil)
		first.end(errCrash)
		w.expect(supervisor.Ready)
		w.is("the error of the last event", w.history()[2].Err, errCrash)
	})
}

func TestFailedReloadChangesNothing(t *testing.T) {
	simulate(t, 0, func(w *world) {
		w.is("the error of the reload", w.reloadLater(failToStart)(), errNoStart)
		w.expect(supervisor.Ready)
		w.expectEvents("started 1")
	})
}

func TestReloadsTakeTurns(t *testing.T) {
	simulate(t, 0, func(w *world) {
		first := w.reloadLater(w.start)
		ctx, cancel := context.WithTimeout(w.Context(), startTime/2)
		defer cancel()
		_, err := w.Reload(ctx, w.start)
		w.is("the error of a reload that had no turn", err, context.DeadlineExceeded)
		second := w.reloadLater(func(ctx context.Context, previous *process) (*process, error) {
			if previous.id != 2 {
				w.Errorf("the second reload follows process %d, want 2", previous.id)
			}
			return w.start(ctx, previous)
		})
		w.is("the errors of the reloads", errors.Join(first(), second()), nil)
	})
}

func TestCloseStopsAProcessThatStartsTooLate(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.restartWith(w.startAnyway)
		w.current().end(errCrash)
		w.expect(supervisor.BackingOff)
		w.next(supervisor.Starting)
		reloaded := w.reloadLater(w.startAnyway)
		closed := w.closeLater()
		w.expect(supervisor.Closing)
		w.is("the error of the reload", reloaded(), errClosed)
		w.is("the result of Close", closed(), nil)
		same(w, "the number of processes", len(w.processes), 3)
		same(w, "the last process that took calls", w.current().id, 1)
	})
}

func TestCloseReportsHowTheProcessEnded(t *testing.T) {
	errKilled := errors.New("killed")
	simulate(t, 0, func(w *world) {
		w.current().stopErr = errKilled
		first, second := w.closeLater(), w.closeLater()
		w.is("the result of Close", first(), errKilled)
		w.is("the result of a concurrent Close", second(), errKilled)
	})
	simulate(t, 5, func(w *world) {
		busy := w.enter()
		closed := w.closeLater()
		w.expect(supervisor.Closing)
		busy.end(errCrash)
		w.is("the result of Close", closed(), errCrash)
		w.expectEvents("started 1, crashed 1, closed 1")
	})
}
