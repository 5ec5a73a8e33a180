//go:build unix

package behaviour_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// richFailure has every part that an error can carry.
var richFailure = &pb.Failure{
	Code: int32(codes.NotFound), Message: "no ünïcode ☃ at 100%\nor below",
	Details:   []*pb.Pair{script.Pair("first", "\x00\xff"), script.Pair("second", "")},
	Sentinels: []string{"behaviour.not_found", "fs.not_exist"},
}

// wantFailure allows the message a prefix, which each side that passes an error on may add.
func wantFailure(t *testing.T, got, want *pb.Failure) {
	t.Helper()
	contains(t, "the message", got.GetMessage(), want.GetMessage())
	got = proto.CloneOf(got)
	if got != nil {
		got.Message = want.GetMessage()
		slices.Sort(got.GetSentinels())
	}
	equalMessages(t, "the failure", got, want)
}

func (s subject) testErrors(t *testing.T) {
	p := s.launch(t)
	t.Run("every_code", func(t *testing.T) {
		for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
			wantFailure(t, behaviour.FailureOf(p.do(t, script.Fail(code, "no")).err), &pb.Failure{Code: int32(code), Message: "no"})
		}
	})
	eachKind(t, "details_and_sentinels", func(t *testing.T, method pb.CallBack_Method) {
		got := p.call(bounded(t), method, script.Of(script.Echo("before"), script.FailWith(richFailure), script.Echo("after")))
		wantFailure(t, behaviour.FailureOf(got.err), richFailure)
		if streamsResults(method) {
			equalLists(t, "results before the error", got.data(), "before")
		}
	})
	t.Run("no_result_is_lost_before_an_error", func(t *testing.T) {
		got := p.call(bounded(t), script.ServerStream, script.Of(script.Repeat(300, 32<<10), script.Fail(codes.DataLoss, "the rest")))
		wantCode(t, got.err, codes.DataLoss)
		equal(t, "results", len(got.results), 300)
	})
	t.Run("a_huge_message", func(t *testing.T) {
		cue := p.stage.cue(t)
		bystander := p.start(bounded(t), script.Unary, script.Of(cue.step, script.Echo("unharmed")))
		await(t, "the other call", cue.arrived)
		err := p.do(t, script.Fail(codes.Aborted, "the start"+strings.Repeat("☃", 1<<20))).err
		wantFailure(t, behaviour.FailureOf(err), &pb.Failure{Code: int32(codes.Aborted), Message: "the start☃☃☃"})
		cue.release()
		await(t, "the other call", bystander).want(t, "unharmed")
	})
	t.Run("an_error_past_the_host's_limit_fails_only_its_call", func(t *testing.T) {
		// A host with this budget takes 128 KiB of headers.
		small := s.launch(t, goplugin.WithMemoryBudget(16<<20))
		cue := small.stage.cue(t)
		bystander := small.start(bounded(t), script.Unary, script.Of(cue.step))
		await(t, "the other call", cue.arrived)

		err := small.do(t, script.Fail(codes.Aborted, "the start"+strings.Repeat("☃", 200<<10))).err
		wantCode(t, err, codes.Aborted)
		contains(t, "the error", fmt.Sprint(err), "the start")
		details := []*pb.Pair{script.Pair("large", noise(600<<10))}
		err = small.do(t, script.FailWith(&pb.Failure{Code: int32(codes.Aborted), Message: "why", Details: details})).err
		wantCode(t, err, codes.ResourceExhausted)
		contains(t, "the error", fmt.Sprint(err), "limit", "why")

		cue.release()
		await(t, "the other call", bystander).want(t)
	})
	t.Run("large_details", func(t *testing.T) {
		failure := &pb.Failure{Code: int32(codes.Aborted), Details: []*pb.Pair{script.Pair("large", noise(20<<10))}}
		wantFailure(t, behaviour.FailureOf(p.do(t, script.FailWith(failure)).err), failure)
	})
	eachKind(t, "an_exception", func(t *testing.T, method pb.CallBack_Method) {
		got := p.call(bounded(t), method, script.WithFarewell(t.Name(), script.Echo("before"), script.Explode("bang ☃")))
		panicked := wantAs[*goplugin.PanicError](t, got.err)
		contains(t, "the panic's value", panicked.Value, "bang ☃")
		contains(t, "the panic's stack", panicked.Stack, "explode")
		if streamsResults(method) {
			equalLists(t, "results before the exception", got.data(), "before")
		}
		p.log.await(t, t.Name())
		p.wantServing(t)
	})
	t.Run("a_huge_exception", func(t *testing.T) {
		panicked := wantAs[*goplugin.PanicError](t, p.do(t, script.Explode("the start"+strings.Repeat("☃", 1<<20))).err)
		contains(t, "the panic's value", panicked.Value, "the start☃☃☃")
		contains(t, "the panic's stack", panicked.Stack, "explode")
	})
	t.Run("an_exception_spares_other_calls", func(t *testing.T) {
		conversation := goplugin.Converse(bounded(t), p.actor.BidiStream)
		exchange(t, conversation, "before")
		_ = wantAs[*goplugin.PanicError](t, p.do(t, script.Explode("bang")).err)
		exchange(t, conversation, "after")
		must(t, conversation.Close())
	})
	t.Run("an_error_while_the_host_still_sends", func(t *testing.T) {
		for _, step := range []*pb.Step{script.Fail(codes.Internal, "enough"), script.Explode("enough")} {
			_, err := p.actor.ClientStream(bounded(t), func() (*pb.Script, error) { return script.Of(step), nil })
			wantCode(t, err, codes.Internal)
			contains(t, "the error", fmt.Sprint(err), "enough")
		}
	})
	t.Run("a_method_that_is_left_out", func(t *testing.T) {
		wantIs(t, p.call(bounded(t), script.Missing, script.Of()).err, errors.ErrUnsupported)
	})
	t.Run("a_method_of_a_newer_host", func(t *testing.T) {
		wantIs(t, p.Invoke(bounded(t), "/behaviour.v1.Actor/Newer", script.Of(), new(pb.Transcript)), errors.ErrUnsupported)
	})
	t.Run("a_request_that_does_not_decode", func(t *testing.T) {
		// Field 1 of a Script is a message, and these bytes are not one.
		err := p.Invoke(bounded(t), "/behaviour.v1.Actor/Unary", wrapperspb.Bytes([]byte{0x0a, 0x7f}), new(pb.Transcript))
		wantCode(t, err, codes.Internal)
		p.wantServing(t)
	})
	t.Run("a_clean_close", func(t *testing.T) { must(t, p.Close()) })
}
