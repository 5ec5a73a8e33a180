//go:build unix

package behaviour_test

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// testPlaces checks that a handler keeps its place within the host's limit until it returns.
func (s subject) testPlaces(t *testing.T) {
	p := s.launch(t, goplugin.WithMaxConcurrentCalls(1))
	eachKind(t, "a_handler_that_ignores_cancellation", func(t *testing.T, method pb.CallBack_Method) {
		prefix := t.Name() + ": "
		cue := p.stage.cue(t)
		ctx, cancel := context.WithCancel(bounded(t))
		// The last step gives a stream's handler one more response after its caller has gone.
		stubborn := script.WithFarewell(prefix+"returned", script.MeetStubbornly(cue.name), script.Echo("late"))
		call := p.start(ctx, method, stubborn)
		await(t, "the handler", cue.arrived)
		cancel()
		wantIs(t, await(t, "the call", call).err, context.Canceled)

		hasty, stop := context.WithTimeout(bounded(t), 50*time.Millisecond)
		defer stop()
		wantIs(t, p.call(hasty, script.Unary, script.Of(script.Info(prefix+"too early"))).err, context.DeadlineExceeded)

		next := p.start(bounded(t), method, script.Of(script.Info(prefix+"next")))
		cue.release()
		await(t, "the next call", next).want(t)
		p.log.await(t, prefix+"next")
		equalLists(t, "the log", p.log.messages(prefix), prefix+"returned", prefix+"next")
	})
	t.Run("a_handler_that_outlasts_its_deadline", func(t *testing.T) {
		cue := p.stage.cue(t)
		// On a busy machine a call can expire before its handler has begun, so each gets longer.
		for timeout := 20 * time.Millisecond; len(cue.arrived) == 0 && timeout < patience; timeout *= 2 {
			p.wantTimeout(t, timeout, script.MeetStubbornly(cue.name))
		}
		for range 5 {
			p.wantTimeout(t, 10*time.Millisecond, script.MeetStubbornly(cue.name))
		}
		equal(t, "handlers at once", len(cue.arrived), 1)
		cue.release()
		p.wantServing(t)
	})
	t.Run("calls_cancelled_as_they_start_leave_no_place_taken", func(t *testing.T) {
		for i := range 40 {
			ctx, cancel := context.WithTimeout(bounded(t), time.Duration(i)*50*time.Microsecond)
			got := p.call(ctx, script.Kinds[i%len(script.Kinds)], script.Of(script.Hang()))
			cancel()
			wantIs(t, got.err, context.DeadlineExceeded)
		}
		p.wantServing(t)
	})
}

// testEarlyAbandon needs a host with no limit, which gives this call no number of its own.
func (p *session) testEarlyAbandon(t *testing.T) {
	must(t, p.Invoke(bounded(t), wire.MethodAbandon, &wire.AbandonedCall{Call: 7}, new(emptypb.Empty)))
	ctx := metadata.AppendToOutgoingContext(bounded(t), wire.CallKey, "7")
	err := p.Invoke(ctx, "/behaviour.v1.Edition/Name", new(emptypb.Empty), new(emptypb.Empty))
	wantCode(t, err, codes.Canceled)
}

func (p *session) wantTimeout(t *testing.T, timeout time.Duration, step *pb.Step) {
	t.Helper()
	ctx, cancel := context.WithTimeout(bounded(t), timeout)
	defer cancel()
	wantIs(t, p.call(ctx, script.Unary, script.Of(step)).err, context.DeadlineExceeded)
}
