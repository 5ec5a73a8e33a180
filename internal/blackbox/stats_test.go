package blackbox_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
)

func init() {
	moreOps["grow"] = func(p *probe, _ context.Context, req *message) (*message, error) {
		p.kept.Store("ballast", bytes.Repeat([]byte{1}, int(req.GetNumber())))
		return req, nil
	}
}

func TestStats(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("", quickRestart(1), goplugin.WithMaxConcurrentCalls(2))
		want := plugin.Stats().Calls // Warming a lane takes calls.
		awaitCalls := func(inFlight, queued int) {
			r.Helper()
			r.eventually("the calls are counted", func() error {
				if got := plugin.Stats(); got.InFlight != inFlight || got.Queued != queued || got.Calls != want {
					return fmt.Errorf("got %+v, want %d in flight, %d queued and %+v", got, inFlight, queued, want)
				}
				return nil
			})
		}

		const ballast = 32 << 20
		before := plugin.Stats()
		r.do(client, &message{Op: "grow", Number: ballast})
		after := plugin.Stats()
		equal(r, after.PID, plugin.PID())
		above(r, "the uptime", after.Uptime, before.Uptime)
		if measuresUsage {
			above(r, "the memory", after.Memory, before.Memory+ballast/2)
			r.eventually("it has used CPU time", func() error {
				want.Succeeded++
				if r.do(client, &message{Op: "make", Number: 1 << 20}); plugin.Stats().CPUTime <= before.CPUTime {
					return fmt.Errorf("it is still %v", before.CPUTime)
				}
				return nil
			})
		} else {
			equal(r, after.Memory, 0)
		}
		r.ok(exerciseClient(r.ctx, client))
		r.is(errOf(client.Do(r.ctx, &message{Op: "fail", Text: "sentinel"})), errNotFound)
		r.is(client.Down(r.ctx, &message{Op: "fail", Text: "sentinel"}, nil), errNotFound)
		want.Succeeded += 4
		want.Failed += 2
		awaitCalls(0, 0)

		unary := r.block(r.ctx, client.Do)
		stream := r.block(r.ctx, func(ctx context.Context, req *message) (*message, error) { return nil, client.Down(ctx, req, nil) })
		ctx, cancel := context.WithCancel(r.ctx)
		queued := r.background(func() error { return errOf(client.Do(ctx, &message{})) })
		awaitCalls(2, 1)
		cancel()
		r.is(queued(), context.Canceled)
		ctx, cancel = context.WithTimeout(r.ctx, time.Millisecond)
		defer cancel()
		r.is(errOf(client.Do(ctx, &message{})), context.DeadlineExceeded)
		want.Canceled, want.TimedOut = 1, 1
		awaitCalls(2, 0)

		r.kill(plugin.PID())
		_, _ = as[*goplugin.CrashError](r, unary()), as[*goplugin.CrashError](r, stream())
		r.do(client, &message{})
		r.ok(plugin.Reload(r.ctx, self()))
		got := plugin.Stats()
		equal(r, [3]int{int(got.Calls.Crashed), got.Starts, got.Restarts}, [3]int{2, 3, 1})
	})
}

func TestStatsOfEachMethod(t *testing.T) {
	const do, down = "/probe.v1.Probe/Do", "/probe.v1.Probe/Down"
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("")
		before := plugin.Stats()
		want := before.Methods()[do].Calls // Warming a lane takes calls.
		r.do(client, &message{})
		r.is(errOf(client.Do(r.ctx, &message{Op: "fail", Text: "sentinel"})), errNotFound)
		want.Succeeded++
		want.Failed++

		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		outer := time.Now()
		stream := r.block(ctx, func(ctx context.Context, req *message) (*message, error) { return nil, client.Down(ctx, req, nil) })
		inner := time.Now()
		r.do(client, &message{})
		want.Succeeded++
		least := time.Since(inner)
		cancel()
		r.is(stream(), context.Canceled)
		r.eventually("the stream is counted", func() error {
			if got := plugin.Stats().Methods()[down].Calls; got != (goplugin.CallTotals{Canceled: 1}) {
				return fmt.Errorf("its totals are %+v", got)
			}
			return nil
		})
		methods := plugin.Stats().Methods()
		equal(r, methods[do].Calls, want)
		above(r, "the stream's time", methods[down].Max+1, least) // A coarse clock may make them equal.
		above(r, "the time around the stream", time.Since(outer)+1, methods[down].Total)
		equal(r, before.Methods()[down], goplugin.MethodStats{})
	})
}

func TestEventsTellOfTheEndOfEveryProcess(t *testing.T) {
	r := newRig(t)
	events := make(chan goplugin.Event, 100)
	_, plugin := r.launch("", quickRestart(1), goplugin.WithEventHandler(func(e goplugin.Event) { events <- e }))
	expect := func(kind goplugin.EventKind, reason goplugin.Reason, pid int) {
		r.Helper()
		e := receive(r, events)
		equal(r, fmt.Sprint(e.Kind, " ", e.Reason, " ", e.PID), fmt.Sprint(kind, " ", reason, " ", pid))
	}
	first := plugin.PID()
	r.ok(plugin.Reload(r.ctx, self()))
	second := plugin.PID()
	expect(started, "", first)
	expect(started, "", second)
	expect(stopped, goplugin.ReasonReloaded, first)
	r.kill(second)
	expect(crashed, goplugin.ReasonCrashed, second)
	expect(restarting, "", 0)
	third := receive(r, events).PID
	r.ok(plugin.Close())
	expect(ended, goplugin.ReasonClosed, third)
}
