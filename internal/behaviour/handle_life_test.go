//go:build unix

package behaviour_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"runtime"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
	"github.com/goplugin/goplugin/internal/runtime/wire"
	"github.com/goplugin/goplugin/pluginset"
)

// liveHandles returns how many of the plugin's handles have not ended.
func (p *session) liveHandles(t *testing.T) uint64 {
	t.Helper()
	count := new(wire.HandleCount)
	must(t, p.Invoke(bounded(t), wire.MethodCountHandles, new(emptypb.Empty), count))
	return count.GetLive()
}

// syncLog returns when the log has every record that the plugin has made so far.
func (p *session) syncLog(t *testing.T) {
	t.Helper()
	marker := "synced at " + time.Now().String()
	p.do(t, script.Info(marker)).want(t)
	p.log.await(t, marker)
}

// expectCloses returns a function that checks how many more readers have been closed by then.
func (p *session) expectCloses(t *testing.T) func(want int) {
	const closed = "reader closed"
	p.syncLog(t)
	before := len(p.log.messages(closed))
	return func(want int) {
		t.Helper()
		p.log.awaitCount(t, closed, before+want)
		p.syncLog(t)
		equal(t, "closed readers", len(p.log.messages(closed))-before, want)
	}
}

func (p *session) wantText(t *testing.T, handle *gopluginpb.ReaderHandle, want string) {
	t.Helper()
	got, err := p.readAll(t, handle)
	must(t, err)
	equal(t, "the reader's text", got, want)
}

// shareTwenty returns a script that logs when it has sent 20 messages with handles.
func shareTwenty(t *testing.T) *pb.Script {
	steps := slices.Repeat([]*pb.Step{script.ShareReader("text")}, 20)
	return script.Of(append(steps, script.Info(t.Name()+" has sent all"))...)
}

// breakAfterFirst returns a stream's first result, and leaves the loop when the handler has sent
// all.
func (p *session) breakAfterFirst(t *testing.T, method pb.CallBack_Method, steps *pb.Script) *pb.Result {
	t.Helper()
	var first *pb.Result
	enough := errors.New("enough")
	err := behaviour.Call(bounded(t), p.actor, method, []*pb.Script{steps}, func(result *pb.Result) error {
		first = result
		p.log.await(t, t.Name()+" has sent all")
		return enough
	})
	wantIs(t, err, enough)
	return first
}

func (p *session) testHandleLife(t *testing.T) {
	eachKind(t, "a_returned_handle_outlasts_its_handler", func(t *testing.T, method pb.CallBack_Method) {
		wantClosed := p.expectCloses(t)
		handle := p.call(bounded(t), method, script.Of(script.ShareReader("given"))).only(t).GetReader()
		wantClosed(0)
		p.wantText(t, handle, "given")
		wantClosed(1)
	})
	t.Run("lent_and_then_given", func(t *testing.T) {
		handle := p.do(t, script.LendAndShareReader("given")).only(t).GetReader()
		p.wantText(t, handle, "given")
	})
	t.Run("given_by_its_own_service", func(t *testing.T) {
		inner := script.CallHandle(p.pluginActor(t), script.Unary, script.Of(script.ShareReader("passed on")))
		p.wantText(t, p.do(t, inner).only(t).GetReader(), "passed on")
	})
	t.Run("its_handler_fails", func(t *testing.T) {
		wantClosed := p.expectCloses(t)
		before := p.liveHandles(t)
		wantCode(t, p.do(t, script.ShareReader("lost"), script.Fail(codes.Aborted, "no")).err, codes.Aborted)
		equal(t, "live handles", p.liveHandles(t), before)
		wantClosed(1)
	})
	// A client stream's handler learns of the cancellation from its requests, and never responds.
	for _, method := range []pb.CallBack_Method{script.Unary, script.ServerStream, script.BidiStream} {
		t.Run("ten_callers_give_up/"+method.String(), func(t *testing.T) { p.testTenGiveUp(t, method) })
	}
	t.Run("the_host_refuses_the_response", func(t *testing.T) {
		wantClosed := p.expectCloses(t)
		ctx := goplugin.ContextWithCallOptions(bounded(t), grpc.MaxCallRecvMsgSize(1))
		got := p.call(ctx, script.Unary, script.Of(script.ShareReader("a"), script.ShareReader("b")))
		wantCode(t, got.err, codes.ResourceExhausted)
		wantClosed(2)
	})
	for _, method := range []pb.CallBack_Method{script.ServerStream, script.BidiStream} {
		t.Run("the_host_leaves_a_stream/"+method.String(), func(t *testing.T) {
			wantClosed := p.expectCloses(t)
			first := p.breakAfterFirst(t, method, shareTwenty(t))
			wantClosed(19)
			p.wantText(t, first.GetReader(), "text")
		})
		t.Run("the_plugin_leaves_a_stream/"+method.String(), func(t *testing.T) {
			wantClosed := p.expectCloses(t)
			cue := p.stage.cue(t)
			callBack := &pb.CallBack{Method: method, Scripts: []*pb.Script{shareTwenty(t)}, BreakAt: cue.name}
			call := p.start(bounded(t), script.Unary, script.Of(script.CallBackWith(callBack)))
			p.log.await(t, t.Name()+" has sent all")
			cue.release()
			first := await(t, "the call", call).only(t)
			wantClosed(19)
			p.do(t, script.Read(first.GetReader())).want(t, "text")
		})
	}
	t.Run("a_handle_that_was_sent_before_survives_a_loss", func(t *testing.T) {
		wantClosed := p.expectCloses(t)
		earlier := p.do(t, script.ShareReader("earlier")).only(t)
		p.breakAfterFirst(t, script.ServerStream, script.Of(
			script.Echo("first"), script.Mirror(earlier), script.ShareReader("lost"),
			script.Info(t.Name()+" has sent all")))
		wantClosed(1)
		p.wantText(t, earlier.GetReader(), "earlier")
	})
}

func (p *session) testTenGiveUp(t *testing.T, method pb.CallBack_Method) {
	wantClosed := p.expectCloses(t)
	cue := p.stage.cue(t)
	for range 10 {
		ctx, cancel := context.WithCancel(bounded(t))
		call := p.start(ctx, method, script.Of(script.MeetStubbornly(cue.name), script.ShareReader("late")))
		await(t, "the handler", cue.arrived)
		cancel()
		wantIs(t, await(t, "the call", call).err, context.Canceled)
	}
	cue.release()
	wantClosed(10)
}

func (p *session) testSharedStdout(t *testing.T) {
	w, err := goplugin.OpenWriter(bounded(t), p, p.do(t, script.ShareStdout()).only(t).GetWriter())
	must(t, err)
	_, err = io.WriteString(w, "through the handle\n")
	must(t, err)
	must(t, w.Close())
	p.log.await(t, "through the handle")
	p.do(t, script.Stdout("after the close")).want(t)
	p.log.await(t, "after the close")
}

func (s subject) testHandlesAndProcesses(t *testing.T) {
	t.Run("unsendable_and_left_at_the_end", func(t *testing.T) {
		p := s.launch(t, goplugin.WithMaxMessageSize(64<<10))
		wantClosed := p.expectCloses(t)
		wantCode(t, p.do(t, script.ShareReader("lost"), script.Repeat(1, 64<<10)).err, codes.ResourceExhausted)
		wantClosed(1)

		p.do(t, script.ShareWriter()).only(t)
		must(t, p.Close())
		equalLists(t, "the log after Close", p.log.messages("writer closed"), "writer closed: ")
	})
	t.Run("a_copy_keeps_the_plugin_from_idling", func(t *testing.T) {
		const idle = 50 * time.Millisecond
		p := s.launch(t, goplugin.WithIdleTimeout(idle))
		kept := proto.CloneOf(p.do(t, script.ShareReader("still there")).only(t))
		runtime.GC()
		// No event says that a plugin was left running, so several idle periods have to pass.
		<-time.After(5 * idle)
		p.wantText(t, kept.GetReader(), "still there")
		p.awaitState(t, goplugin.StateIdle)
	})
	t.Run("an_ignored_handle_gives_way_to_another_plugin", func(t *testing.T) {
		quiet := slog.New(slog.DiscardHandler)
		set, err := pluginset.Open(bounded(t), pluginset.Config[behaviourv1plugin.Actor]{
			Finder: discovery.Finder{
				Prefix: "actor-", Overrides: map[string]string{"first": s.path, "second": s.path}, Logger: quiet,
			},
			Launch:  behaviourv1plugin.LaunchActor,
			MaxLive: 1,
			Options: func(string) []goplugin.LaunchOption {
				return []goplugin.LaunchOption{goplugin.WithLogger(quiet)}
			},
		})
		must(t, err)
		defer func() { must(t, set.Close()) }()
		first, err := set.Get(bounded(t), "first")
		must(t, err)
		ignored, err := first.Unary(bounded(t), script.Of(script.ShareReader("ignored")))
		must(t, err)
		_, err = set.Get(bounded(t), "second")
		must(t, err)
		// The response is still in use here, so the collector had no part in that.
		equal(t, "results", len(ignored.GetResults()), 1)
	})
}
