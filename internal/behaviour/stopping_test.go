//go:build unix

package behaviour_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// awaitState polls, since no event announces that a plugin has begun to stop.
func (p *session) awaitState(t *testing.T, state goplugin.State) {
	t.Helper()
	ctx := bounded(t)
	for tick := time.Tick(5 * time.Millisecond); p.State() != state; <-tick {
		if ctx.Err() != nil {
			t.Fatalf("the plugin is %v, want %v", p.State(), state)
		}
	}
}

// busyPlugin has a call of each kind in flight, and each still has much to do.
type busyPlugin struct {
	*session
	cue   *cue
	calls []<-chan outcome
}

func (s subject) launchBusy(t *testing.T, opts ...goplugin.LaunchOption) busyPlugin {
	t.Helper()
	p := s.launch(t, append(opts, withSetup(t, &pb.Setup{OnShutdown: []*pb.Script{script.Of(script.Info("step: shutdown"))}}))...)
	busy := busyPlugin{session: p, cue: p.stage.cue(t)}
	for _, method := range script.Kinds {
		handle, _ := p.shareReader(t, strings.NewReader("read"))
		busy.calls = append(busy.calls, p.start(bounded(t), method, script.Of(
			busy.cue.step, script.Nest(1, script.Echo("callback")), script.Nest(2, script.Echo("nested")), script.Read(handle), script.Info("step: call"))))
		await(t, "a call to begin", busy.cue.arrived)
	}
	return busy
}

// finish lets the calls go on, and checks that they succeed before the shutdown hook runs.
func (p busyPlugin) finish(t *testing.T) {
	t.Helper()
	p.cue.release()
	for _, call := range p.calls {
		await(t, "a call to end", call).want(t, "callback", "nested", "read")
	}
	p.log.await(t, "step: shutdown")
	equalLists(t, "the log", p.log.messages("step: "), "step: call", "step: call", "step: call", "step: call", "step: shutdown")
}

func (s subject) testStopping(t *testing.T) {
	t.Run("close_lets_calls_finish", func(t *testing.T) {
		p := s.launchBusy(t)
		closed := background(p.Close)
		p.awaitState(t, goplugin.StateClosing)
		p.finish(t)
		must(t, await(t, "Close", closed))
	})
	t.Run("sigterm_lets_calls_finish", func(t *testing.T) {
		p := s.launchBusy(t)
		must(t, syscall.Kill(p.PID(), syscall.SIGTERM))
		p.awaitState(t, goplugin.StateStopping)
		p.finish(t)
		await(t, "the plugin to end", p.Done())
		equal(t, "exit status", wantAs[*goplugin.CrashError](t, p.Err()).ExitCode, 0)
	})
	t.Run("a_reload_lets_calls_finish", func(t *testing.T) {
		p := s.launchBusy(t)
		old := p.PID()
		reloaded := background(func() error { return p.Reload(bounded(t), s.path) })
		for ctx := bounded(t); p.PID() == old && ctx.Err() == nil; {
			p.wantServing(t)
		}
		p.finish(t)
		must(t, await(t, "the reload", reloaded))
		p.wantServing(t)
	})
	t.Run("close_cancels_a_call_that_outlasts_the_grace", func(t *testing.T) {
		// The period also bounds the exit, so it cannot be very short.
		p := s.launch(t, goplugin.WithGracePeriod(3*time.Second), withSetup(t, &pb.Setup{OnShutdown: []*pb.Script{script.Of(script.Info("step: shutdown"))}}))
		call := p.start(bounded(t), script.ServerStream, script.WithFarewell("step: cancelled", script.Info("began"), script.Hang()))
		p.log.await(t, "began")
		_ = p.Close() // It reports the call that was cut short.
		wantIs(t, await(t, "the call", call).err, goplugin.ErrClosed)
		equalLists(t, "the log", p.log.messages("step: "), "step: cancelled", "step: shutdown")
	})
	t.Run("an_interrupt_is_left_to_the_host", func(t *testing.T) {
		p := s.launch(t)
		must(t, syscall.Kill(p.PID(), syscall.SIGINT))
		for range 20 {
			p.do(t, script.Nest(1, script.Echo("still here"))).want(t, "still here")
		}
		must(t, p.Close())
	})
}

func (s subject) testRestart(t *testing.T) {
	p := s.launch(t, goplugin.WithRestart(goplugin.RestartPolicy{MinBackoff: time.Millisecond}),
		withSetup(t, &pb.Setup{OnStart: []*pb.Script{script.Of(script.Nest(1, script.Info("started")))}}))
	t.Run("after_a_crash", func(t *testing.T) {
		old := p.do(t, script.ShareReader("of the old process")).only(t).GetReader()
		carried, lease := p.shareReader(t, strings.NewReader("for the old process"))
		cue := p.stage.cue(t)
		call := p.start(bounded(t), script.BidiStream, script.Of(cue.step, script.Read(carried)))
		await(t, "the callback", cue.arrived)

		must(t, syscall.Kill(p.PID(), syscall.SIGKILL))
		_ = wantAs[*goplugin.CrashError](t, await(t, "the call", call).err)
		await(t, "the callback to be cancelled", cue.abandoned)
		await(t, "the host's handle to end", lease.Done())

		// The new process numbers its handles from the start again, so only their owner tells them apart.
		fresh := p.do(t, script.ShareReader("of the new process")).only(t).GetReader()
		equalLists(t, "start hooks", p.log.messages("started"), "started", "started")
		_, err := p.readAll(t, old)
		wantIs(t, err, goplugin.ErrInvalidHandle)
		wantIs(t, p.do(t, script.Read(carried)).err, goplugin.ErrInvalidHandle)
		got, err := p.readAll(t, fresh)
		must(t, err)
		equal(t, "the new handle", got, "of the new process")
	})
	t.Run("sigterm_loses_no_call", func(t *testing.T) {
		old, ctx := p.PID(), bounded(t)
		var callers []<-chan error
		for range 4 {
			callers = append(callers, background(func() (err error) {
				for pid := old; err == nil && (pid == old || pid == 0); pid = p.PID() {
					err = p.call(ctx, script.Unary, script.Of(script.Nest(1, script.Echo("")))).err
				}
				return err
			}))
		}
		p.wantServing(t)
		must(t, syscall.Kill(old, syscall.SIGTERM))
		for _, caller := range callers {
			must(t, await(t, "a caller to reach the new process", caller))
		}
	})
	t.Run("health_checks_are_answered_while_busy", func(t *testing.T) {
		cue := p.stage.cue(t)
		call := p.start(bounded(t), script.Unary, script.Of(cue.step))
		await(t, "the call", cue.arrived)
		reply, err := grpc_health_v1.NewHealthClient(p).Check(bounded(t), &grpc_health_v1.HealthCheckRequest{Service: "plugin"})
		must(t, err)
		equal(t, "health", reply.GetStatus(), grpc_health_v1.HealthCheckResponse_SERVING)
		cue.release()
		await(t, "the call", call).want(t)
	})
}
