//go:build unix

package behaviour_test

import (
	"context"
	"log/slog"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// shareActor shares an actor of the host's, which has a log of its own.
func (p *session) shareActor(t *testing.T) (*gopluginpb.ServiceHandle, *goplugin.Lease, *recorder) {
	t.Helper()
	log := newRecorder()
	actor := behaviour.Actor{Peer: goplugin.Caller, Logger: func() *slog.Logger { return slog.New(log) }}
	handle, lease, err := goplugin.ShareService(t.Context(), p, behaviourv1plugin.BindActor(actor))
	must(t, err)
	return handle, lease, log
}

// pluginActor returns a handle to an actor of the plugin's.
func (p *session) pluginActor(t *testing.T) *gopluginpb.ServiceHandle {
	t.Helper()
	return p.do(t, script.ShareService()).only(t).GetService()
}

func (p *session) testHostServiceHandles(t *testing.T) {
	eachKind(t, "a_call", func(t *testing.T, method pb.CallBack_Method) {
		handle, lease, log := p.shareActor(t)
		p.do(t, script.CallHandle(handle, method, script.Of(script.Info("through the handle"), script.Echo("a"), script.Echo("b")))).want(t, "a", "b")
		log.await(t, "through the handle")
		await(t, "the plugin to close the handle", lease.Done())
	})
	t.Run("invalid", func(t *testing.T) {
		released, lease, _ := p.shareActor(t)
		lease.Release()
		foreign, _, _ := p.shareActor(t)
		foreign.Owner ^= 1
		stage, _, err := goplugin.ShareService(t.Context(), p, behaviourv1plugin.BindStage(p.stage))
		must(t, err)
		for name, handle := range map[string]*gopluginpb.ServiceHandle{
			"empty": {}, "released": released, "of_another_owner": foreign, "of_another_service": stage,
		} {
			t.Run(name, func(t *testing.T) {
				wantIs(t, p.do(t, script.CallHandle(handle, script.Unary, script.Of())).err, goplugin.ErrInvalidHandle)
			})
		}
	})
}

func (p *session) testPluginServiceHandles(t *testing.T) {
	handle := p.pluginActor(t)
	actor, closer, err := goplugin.OpenService(p, behaviourv1plugin.ActorSpec, handle)
	must(t, err)
	shared := &session{actor: actor}
	eachKind(t, "a_call", func(t *testing.T, method pb.CallBack_Method) {
		shared.call(bounded(t), method, script.Of(script.Echo("a"), script.Nest(1, script.Echo("b")))).want(t, "a", "b")
	})
	t.Run("closed", func(t *testing.T) {
		must(t, closer.Close())
		p.log.await(t, "service closed")
		again, _, err := goplugin.OpenService(p, behaviourv1plugin.ActorSpec, handle)
		must(t, err)
		_, err = again.Unary(bounded(t), script.Of())
		wantIs(t, err, goplugin.ErrInvalidHandle)
		wantIs(t, p.do(t, script.CallHandle(handle, script.Unary, script.Of())).err, goplugin.ErrInvalidHandle)
	})
}

// testReturnedServiceHandles passes one handle back to the plugin many times, which shows that the plugin's close leaves it open.
func (p *session) testReturnedServiceHandles(t *testing.T) {
	handle := p.pluginActor(t)
	eachKind(t, "a_call", func(t *testing.T, method pb.CallBack_Method) {
		p.do(t, script.CallHandle(handle, method, script.Of(script.Echo("a"), script.Nest(1, script.Echo("b"))))).want(t, "a", "b")
	})
	eachKind(t, "an_error", func(t *testing.T, method pb.CallBack_Method) {
		wantFailure(t, p.do(t, script.Recover(script.CallHandle(handle, method, script.Of(script.Fail(codes.Aborted, "no"))))).only(t).GetFailure(),
			&pb.Failure{Code: int32(codes.Aborted), Message: "no"})
	})
	eachKind(t, "a_timeout", func(t *testing.T, method pb.CallBack_Method) {
		call := &pb.CallBack{Service: handle, Method: method, Scripts: []*pb.Script{script.Of(script.Hang())}, TimeoutMs: 10}
		wantIs(t, p.do(t, script.CallBackWith(call)).err, context.DeadlineExceeded)
	})
	eachKind(t, "cancelling_the_outer_call", func(t *testing.T, method pb.CallBack_Method) {
		cue := p.stage.cue(t)
		ctx, cancel := context.WithCancel(bounded(t))
		call := p.start(ctx, script.Unary, script.Of(script.CallHandle(handle, method, script.Of(cue.step))))
		await(t, "the inner call", cue.arrived)
		cancel()
		wantIs(t, await(t, "the call", call).err, context.Canceled)
		await(t, "the inner call to be cancelled", cue.abandoned)
	})
}
