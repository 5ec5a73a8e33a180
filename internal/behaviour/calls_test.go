//go:build unix

package behaviour_test

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

func (s subject) testCalls(t *testing.T) {
	p := s.launch(t)
	t.Run("values", p.testValues)
	eachKind(t, "results_in_order", func(t *testing.T, method pb.CallBack_Method) {
		p.call(bounded(t), method, script.Of(script.Echo("a"), script.Echo(""), script.Echo("\x00\xff"))).want(t, "a", "", "\x00\xff")
	})
	eachKind(t, "empty_messages", func(t *testing.T, method pb.CallBack_Method) {
		p.call(bounded(t), method, script.Of()).want(t)
	})
	eachKind(t, "large_messages", func(t *testing.T, method pb.CallBack_Method) {
		large := noise(20 << 20) // gRPC's libraries stop at 4 MiB by default.
		p.call(bounded(t), method, script.Of(script.Echo(large))).want(t, large)
	})
	for _, method := range []pb.CallBack_Method{script.ClientStream, script.BidiStream} {
		t.Run("no_requests/"+method.String(), func(t *testing.T) { p.call(bounded(t), method).want(t) })
		t.Run("many_requests/"+method.String(), func(t *testing.T) {
			var scripts []*pb.Script
			var want []string
			for i := range 1000 {
				scripts, want = append(scripts, script.Of(script.Echo(strconv.Itoa(i)))), append(want, strconv.Itoa(i))
			}
			p.call(bounded(t), method, scripts...).want(t, want...)
		})
	}
	t.Run("more_results_than_a_window", func(t *testing.T) {
		got := p.call(bounded(t), script.ServerStream, script.Of(script.Repeat(1000, 16<<10)))
		got.want(t, slices.Repeat([]string{string(make([]byte, 16<<10))}, 1000)...)
	})
	t.Run("a_result_is_sent_before_the_handler_ends", func(t *testing.T) {
		for result, err := range goplugin.Iterate(bounded(t), p.actor.ServerStream, script.Of(script.Echo("first"), script.Hang())) {
			must(t, err)
			equal(t, "result", string(result.GetData()), "first")
			return
		}
		t.Error("the stream ended with no result")
	})
	t.Run("a_conversation_takes_turns", func(t *testing.T) {
		conversation := goplugin.Converse(bounded(t), p.actor.BidiStream)
		for _, word := range []string{"one", "two", "three"} {
			exchange(t, conversation, word)
		}
		conversation.CloseSend()
		_, err := conversation.Recv()
		wantIs(t, err, io.EOF)
		must(t, conversation.Close())
	})
	t.Run("many_callers", func(t *testing.T) {
		var calls []<-chan outcome
		for i := range 400 {
			calls = append(calls, p.start(bounded(t), script.Kinds[i%len(script.Kinds)], script.Of(script.Echo(strconv.Itoa(i)))))
		}
		for i, call := range calls {
			await(t, "a call", call).want(t, strconv.Itoa(i))
		}
	})
	t.Run("blocked_handlers_do_not_block_others", func(t *testing.T) {
		cue := p.stage.cue(t)
		var calls []<-chan outcome
		for i := range crowd {
			calls = append(calls, p.start(bounded(t), script.Kinds[i%len(script.Kinds)], script.Of(cue.step, script.Echo(strconv.Itoa(i)))))
			await(t, fmt.Sprint("call ", i, " to reach the host"), cue.arrived)
		}
		p.wantServing(t)
		cue.release()
		for i, call := range calls {
			await(t, "a call", call).want(t, strconv.Itoa(i))
		}
	})
	t.Run("a_second_service", func(t *testing.T) {
		edition, err := behaviourv1plugin.DispenseEdition(p)
		must(t, err)
		name, err := edition.Name(bounded(t), new(emptypb.Empty))
		must(t, err)
		equal(t, "edition", name.GetValue(), "first")
	})
	t.Run("capabilities_of_the_plugin", func(t *testing.T) {
		got := p.Capabilities()
		equalLists(t, "name and version", []string{got.Name, got.Version}, "behaviour", "1.2.3")
		equalLists(t, "features", got.Features, "scripts")
		equalLists(t, "services", slices.Sorted(maps.Keys(got.Services)), "behaviour.v1.Actor", "behaviour.v1.Edition")
		equalLists(t, "methods", slices.Sorted(slices.Values(got.Services["behaviour.v1.Actor"])),
			"BidiStream", "ClientStream", "Missing", "ServerStream", "Timed", "Unary")
	})
	t.Run("capabilities_of_the_host", func(t *testing.T) {
		got := p.do(t, script.Describe()).only(t).GetCall()
		slices.Sort(got.GetPeerServices())
		equalMessages(t, "what the handler knows", got, &pb.Call{
			PeerName: "suite", PeerVersion: "4.5.6", PeerFeatures: []string{"patience"},
			PeerServices: []string{"behaviour.v1.Actor", "behaviour.v1.Stage"},
		})
	})
	t.Run("a_clean_close", func(t *testing.T) { must(t, p.Close()) })
}

// exchange has a conversation echo one word.
func exchange(t *testing.T, conversation *goplugin.Conversation[pb.Script, pb.Result], word string) {
	t.Helper()
	must(t, conversation.Send(script.Of(script.Echo(word))))
	result, err := conversation.Recv()
	must(t, err)
	equal(t, "answer", string(result.GetData()), word)
}

func (s subject) testLimits(t *testing.T) {
	const limit = 8 << 10
	p := s.launch(t, goplugin.WithMaxMessageSize(limit))
	eachKind(t, "a_reply_over_the_limit", func(t *testing.T, method pb.CallBack_Method) {
		wantCode(t, p.call(bounded(t), method, script.Of(script.Repeat(1, 2*limit))).err, codes.ResourceExhausted)
		p.wantServing(t)
	})
	t.Run("a_request_over_the_limit", func(t *testing.T) {
		ctx := goplugin.ContextWithCallOptions(bounded(t), grpc.MaxCallSendMsgSize(4*limit)) // The plugin must refuse it, not the host.
		wantCode(t, p.call(ctx, script.Unary, script.Of(script.Info(strings.Repeat("x", 2*limit)))).err, codes.ResourceExhausted)
		p.wantServing(t)
	})
	t.Run("writes_are_cut_to_fit", func(t *testing.T) {
		var written syncBuffer
		handle, _, err := goplugin.ShareWriter(t.Context(), p, &written)
		must(t, err)
		data := noise(limit - 100)
		p.do(t, script.Write(handle, data)).want(t)
		equal(t, "written", written.String(), data)
	})
	t.Run("reads_are_cut_to_fit", func(t *testing.T) {
		// The bytes could not come back in a reply, so the reader ends with an error once they have all been read.
		source := strings.NewReader(noise(20 * limit))
		handle, _, err := goplugin.ShareReader(t.Context(), p, io.MultiReader(source, iotest.ErrReader(behaviour.ErrNotFound)))
		must(t, err)
		wantIs(t, p.do(t, script.Read(handle)).err, behaviour.ErrNotFound)
	})
}
