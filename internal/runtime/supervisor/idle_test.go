package supervisor_test

import (
	"context"
	"testing"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/supervisor"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

const idleTimeout = time.Minute

func idles(_ *supervisor.Config[*process], rules *supervisor.Rules) { rules.IdleTimeout = idleTimeout }

func (w *world) fallAsleep() {
	w.Helper()
	w.next(supervisor.Stopping)
	w.next(supervisor.Idle)
}

func TestUnusedProcessStopsAndTheNextCallStartsAnother(t *testing.T) {
	simulate(t, 0, func(w *world) {
		time.Sleep(idleTimeout / 2)
		w.is("the error of a call", w.callLater()(), nil)
		lastUse := time.Now()
		w.fallAsleep()
		same(w, "the time from the last call to the process's end", time.Since(lastUse), idleTimeout+exitTime)
		first, second := later(w.enter), later(w.enter)
		same(w, "the processes of two calls that woke the plugin", [2]int{first().id, second().id}, [2]int{2, 2})
		w.expectEvents("started 1, retired 1, started 2")
		same(w, "the reason for the end", w.history()[1].Reason, supervisor.Unused)
		same(w, "the starts and the restarts", [2]int{w.Status().Starts, w.Status().Restarts}, [2]int{2, 0})
	}, idles)
}

func TestProcessInUseIsNotIdle(t *testing.T) {
	simulate(t, 0, func(w *world) {
		busy := w.enter()
		time.Sleep(10 * idleTimeout)
		unused := make(chan struct{}, 1)
		same(w, "the eviction during a call", w.Evict(unused), supervisor.EvictionRefused)
		w.expect(supervisor.Ready)
		busy.endCall()
		<-unused
		lastUse := time.Now()
		w.next(supervisor.Stopping)
		same(w, "the time from the call's end to the stop", time.Since(lastUse), idleTimeout)
	}, idles)
}

func TestCallDuringAnIdleStopWaitsForTheExit(t *testing.T) {
	simulate(t, 0, func(w *world) {
		same(w, "the eviction", w.Evict(nil), supervisor.EvictionBegun)
		start := time.Now()
		same(w, "the process of the call", w.enter().id, 2)
		same(w, "the time that the call waited", time.Since(start), exitTime+startTime)
	})
}

func TestCrashDuringAnIdleStopIsNotFinal(t *testing.T) {
	simulate(t, 0, func(w *world) {
		w.next(supervisor.Stopping)
		w.current().end(errCrash)
		w.is("the error of a call", w.callLater()(), nil)
	}, idles)
}

func TestFailedWakeIsReportedAndNotRetriedAtOnce(t *testing.T) {
	simulate(t, 5, func(w *world) {
		w.fallAsleep()
		var tries int
		w.restartWith(func(context.Context, *process) (*process, error) {
			tries++
			return nil, errNoStart
		})
		for range 3000 {
			w.is("the error of a call", w.callLater()(), errNoStart)
			time.Sleep(10 * time.Millisecond)
		}
		same(w, "the number of tries in 30 seconds of calls", tries, 9)
		time.Sleep(time.Hour)
		same(w, "the number of tries after an hour with no call", tries, 9)

		w.is("the error of a call", w.callLater()(), errNoStart)
		w.restartWith(w.start)
		w.is("the error of a call during the pause", w.callLater()(), errNoStart)
		w.Forgive()
		w.is("the error of a call after Forgive", w.callLater()(), nil)
	}, idles)
}

func TestPersistentPluginOutlastsItsBudget(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.restartWith(failToStart)
		w.current().end(errCrash)
		w.is("the error of a call that waited", w.callLater()(), errGaveUp)
		w.expect(supervisor.Idle)
		w.restartWith(w.start)
		time.Sleep(backoff)
		w.expect(supervisor.Idle)
		w.is("the error of a later call", w.callLater()(), nil)
	}, func(config *supervisor.Config[*process], _ *supervisor.Rules) { config.Persistent = true })
}

func TestWithdrawFromEachState(t *testing.T) {
	fromEachState(t, func(w *world) {
		w.Withdraw()
		w.expect(supervisor.Idle)
		time.Sleep(time.Hour)
		w.expect(supervisor.Idle)
		same(w, "whether the process has ended", wait.Closed(w.current().ended), true)
		same(w, "the number of processes", len(w.processes), 1)
	})
}

func TestWithdrawGivesEveryProcessTheGracePeriod(t *testing.T) {
	simulate(t, 0, func(w *world) {
		replaced := w.enter()
		w.is("the error of the reload", w.reloadLater(w.start)(), nil)
		latest := w.enter()
		time.Sleep(time.Hour)
		start := time.Now()
		w.Withdraw()
		for _, p := range []*process{replaced, latest} {
			<-p.ended
			same(w, "the time from the withdrawal to the end", time.Since(start), grace+exitTime)
		}

		next := w.enter()
		w.is("the error of a later reload", w.reloadLater(w.start)(), nil)
		time.Sleep(time.Hour)
		same(w, "whether a process that was replaced later has ended", wait.Closed(next.ended), false)
	})
}
