//go:build unix

package behaviour_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// begin starts a call, and returns once its handler is about to take the steps.
func (p *session) begin(t *testing.T, method pb.CallBack_Method, steps ...*pb.Step) <-chan outcome {
	t.Helper()
	cue := p.stage.cue(t)
	cue.release()
	call := p.start(bounded(t), method, script.Of(append([]*pb.Step{cue.step}, steps...)...))
	await(t, "the call to begin", cue.arrived)
	return call
}

// launchToReplace is launch, without the check of the carrier, which only the last process could pass.
func (s subject) launchToReplace(t *testing.T, opts ...goplugin.LaunchOption) *session {
	t.Helper()
	p, err := s.tryLaunch(t, opts...)
	must(t, err)
	p.warm()
	return p
}

func (s subject) testDraining(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *session){
		"reload":  func(t *testing.T, p *session) { must(t, p.Reload(bounded(t), s.path)) },
		"close":   func(t *testing.T, p *session) { must(t, p.Close()) },
		"sigterm": func(t *testing.T, p *session) { must(t, syscall.Kill(p.PID(), syscall.SIGTERM)) },
	} {
		t.Run(name, func(t *testing.T) {
			p := s.launchToReplace(t)
			calls := map[pb.CallBack_Method]<-chan outcome{}
			for _, method := range script.Kinds {
				calls[method] = p.begin(t, method, script.AwaitDraining(), script.Echo("last"))
			}
			end(t, p)
			for method, call := range calls {
				got := await(t, "a call to end", call)
				equalLists(t, "the results", got.data(), "last")
				if streamsResults(method) {
					wantIs(t, got.err, goplugin.ErrDrained)
					wantCode(t, got.err, codes.Unavailable)
				} else {
					must(t, got.err)
				}
			}
		})
	}
	t.Run("a_stream_that_never_asks_is_whole", func(t *testing.T) {
		p := s.launchToReplace(t)
		cue := p.stage.cue(t)
		whole := p.begin(t, script.ServerStream, cue.step, script.Echo("whole"))
		heeding := p.begin(t, script.ServerStream, script.AwaitDraining())
		reloaded := background(func() error { return p.Reload(bounded(t), s.path) })
		wantIs(t, await(t, "the notice", heeding).err, goplugin.ErrDrained)
		cue.release()
		await(t, "the other stream", whole).want(t, "whole")
		must(t, await(t, "the reload", reloaded))
	})
	t.Run("timeout", func(t *testing.T) {
		p := s.launchToReplace(t, goplugin.WithDrainTimeout(time.Millisecond))
		call := p.begin(t, script.ServerStream, script.Hang())
		must(t, p.Reload(bounded(t), s.path))
		err := await(t, "the stream to end", call).err
		wantIs(t, err, goplugin.ErrDrained)
		equal(t, "whether the plugin seems closed", errors.Is(err, goplugin.ErrClosed), false)
		equal(t, "the calls that crashed", p.Stats().Calls.Crashed, 0)
		p.wantServing(t)
	})
}
