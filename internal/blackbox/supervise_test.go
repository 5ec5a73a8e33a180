package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev2/probev2plugin"
)

func quickRestart(budget int) goplugin.LaunchOption {
	return goplugin.WithRestart(goplugin.RestartPolicy{MaxRestarts: budget, Window: time.Hour, MinBackoff: time.Millisecond, MaxBackoff: 5 * time.Millisecond})
}

// watchEvents returns an option, and a function that checks the kinds of the next events and returns the last.
func (r *rig) watchEvents() (goplugin.LaunchOption, func(...goplugin.EventKind) goplugin.Event) {
	events := make(chan goplugin.Event, 1000)
	return goplugin.WithEventHandler(func(e goplugin.Event) { events <- e }), func(kinds ...goplugin.EventKind) (last goplugin.Event) {
		r.Helper()
		for _, kind := range kinds {
			// The end of a replaced process can come at any time.
			for last = receive(r, events); last.Reason == goplugin.ReasonReloaded; {
				last = receive(r, events)
			}
			equal(r, last.Kind, kind)
		}
		return last
	}
}

const (
	started    = goplugin.EventStarted
	crashed    = goplugin.EventCrashed
	restarting = goplugin.EventRestarting
	ended      = goplugin.EventClosed
)

func TestRestart(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		events, expect := r.watchEvents()
		var starts atomic.Int64
		proceed := make(chan struct{}, 1)
		proceed <- struct{}{}
		configure := goplugin.WithStartHook(func(ctx context.Context, peer goplugin.Peer) error {
			<-proceed
			client, err := probev1plugin.DispenseProbe(peer)
			if err != nil {
				return err
			}
			return errOf(client.Do(ctx, &message{Op: "set", Text: fmt.Sprint("configured ", starts.Add(1))}))
		})
		client, plugin := r.launch("", quickRestart(5), events, configure)
		first := plugin.PID()
		equal(r, expect(started).PID, first)

		inFlight := r.block(r.ctx, client.Do)
		r.kill(first)
		equal(r, as[*goplugin.CrashError](r, inFlight()).PID, first)
		equal(r, as[*goplugin.CrashError](r, expect(crashed).Err).Signal, killedSignal)
		above(r, "the delay before the restart", expect(restarting).Delay, 0)

		// The hook is held up, so calls wait, each within its own context.
		ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
		defer cancel()
		r.is(errOf(client.Do(ctx, &message{})), context.DeadlineExceeded)
		var resp *message
		waiting := r.background(func() (err error) {
			resp, err = client.Do(r.ctx, &message{Op: "pid"})
			return err
		})
		waitingStreams := r.background(func() error { return exerciseClient(r.ctx, client) })
		proceed <- struct{}{}
		r.ok(errors.Join(waiting(), waitingStreams()))
		equal(r, resp.GetText(), "configured 2")
		equal(r, int(resp.GetNumber()), plugin.PID())
		equal(r, expect(started).PID, plugin.PID())
		differs(r, "the PID after the restart", plugin.PID(), first)
		r.ok(plugin.Err())
		equal(r, r.logs.count("blocked"), 0) // The call in flight was not replayed.

		r.ok(plugin.Close())
		r.is(expect(ended).Err, goplugin.ErrClosed)
	})
}

func TestOnlyIdempotentCallsAreReplayed(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		events, expect := r.watchEvents()
		client, _ := r.launch("", quickRestart(10), events)
		once := func() *message { return &message{Op: "exit-once", Text: filepath.Join(r.TempDir(), "crashed")} }
		r.ok(errOf(client.Repeatable(r.ctx, once())))
		_ = as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, once())))
		_ = as[*goplugin.CrashError](r, errOf(client.Repeatable(r.ctx, &message{Op: "exit"})))
		expect(started)
		for range 4 { // One each for the first two, and two for the call that always crashes.
			expect(crashed, restarting, started)
		}
		r.do(client, &message{})
	})
}

func TestSpentBudget(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		events, expect := r.watchEvents()
		client, plugin := r.launch("", quickRestart(2), events)
		for range 3 {
			_ = as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "exit", Number: 9})))
		}
		receive(r, plugin.Done())
		last := expect(started, crashed, restarting, started, crashed, restarting, started, crashed, ended)
		for _, err := range []error{plugin.Err(), last.Err, errOf(client.Do(r.ctx, &message{}))} {
			r.says(err, "gave up after 2 restarts")
			equal(r, as[*goplugin.CrashError](r, err).ExitCode, 9)
		}
		r.ok(r.leftovers())
	})
}

func TestRestartChecksAgain(t *testing.T) {
	swap := func(r *rig, pin bool) error {
		path := r.shim("")
		content, err := os.ReadFile(path)
		r.ok(err)
		opts := []goplugin.LaunchOption{quickRestart(2), goplugin.Accept(probev2plugin.ProbeSpec)}
		if pin {
			opts = append(opts, pinned(content))
		}
		client, plugin := r.launchPath(path, "", opts...)
		r.replaceScript(path, r.shim("no-v1,v2"))
		_ = as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "exit"})))
		err = errOf(client.Do(r.ctx, &message{}))
		receive(r, plugin.Done())
		equal(r, err, plugin.Err())
		return err
	}
	r := newRig(t)
	r.says(as[*goplugin.LaunchError](r, swap(r, true)), "checksum mismatch")
	// Version 2 was acceptable at the launch, but the client is now of version 1.
	r.says(as[*goplugin.VersionError](r, swap(r, false)), "the host needs version 1")
}

func TestCloseDuringRestart(t *testing.T) {
	r := newRig(t)
	events, expect := r.watchEvents()
	client, plugin := r.launch("", goplugin.WithRestart(goplugin.RestartPolicy{MinBackoff: time.Hour}), events)
	r.kill(plugin.PID())
	expect(started, crashed, restarting)
	waiting := r.background(func() error { return errOf(client.Do(r.ctx, &message{})) })
	r.ok(plugin.Close())
	r.is(waiting(), goplugin.ErrClosed)

	path := r.shim("")
	_, plugin = r.launchPath(path, "", quickRestart(5))
	r.replaceScript(path, r.hangingScript("hanging"))
	r.kill(plugin.PID())
	r.logs.await(r, "hanging")
	r.ok(plugin.Close())
}

func TestEventHandlerMayClose(t *testing.T) {
	r := newRig(t)
	earlier := goleak.IgnoreCurrent()
	plugins := make(chan *goplugin.Plugin, 1)
	_, plugin := r.launch("", goplugin.WithRestart(goplugin.RestartPolicy{}), goplugin.WithEventHandler(func(e goplugin.Event) {
		if e.Kind == crashed {
			(<-plugins).Close()
		}
	}))
	plugins <- plugin
	r.kill(plugin.PID())
	receive(r, plugin.Done())
	r.is(plugin.Err(), goplugin.ErrClosed)
	r.eventually("the handler has returned", func() error { return goleak.Find(earlier) })
}

func TestHealthCheck(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("", quickRestart(5), goplugin.WithHealthCheck(5*time.Millisecond, time.Second))
		inFlight := r.block(r.ctx, client.Do) // Busy is not frozen.
		r.freeze(plugin.PID())
		r.contains(as[*goplugin.CrashError](r, inFlight()).Reason, "did not answer a health check")
		r.do(client, &message{})
	})
}
