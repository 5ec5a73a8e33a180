//go:build unix

package behaviour_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

func (s subject) testHostServices(t *testing.T) {
	p := s.launch(t)
	eachKind(t, "from_each_kind_of_handler", func(t *testing.T, outer pb.CallBack_Method) {
		for _, inner := range script.Kinds {
			p.call(bounded(t), outer, script.Of(script.CallBack(inner, script.Of(script.Echo("a"), script.Echo("b"))))).want(t, "a", "b")
		}
	})
	t.Run("streams_of_requests", func(t *testing.T) {
		for _, method := range []pb.CallBack_Method{script.ClientStream, script.BidiStream} {
			p.do(t, script.CallBack(method)).want(t)
			p.do(t, script.CallBack(method, script.Of(script.Echo("a")), script.Of(), script.Of(script.Echo("b")))).want(t, "a", "b")
		}
	})
	t.Run("large_messages", func(t *testing.T) {
		large := noise(20 << 20)
		p.do(t, script.Nest(1, script.Echo(large))).want(t, large)
	})
	eachKind(t, "an_error_is_caught", func(t *testing.T, method pb.CallBack_Method) {
		got := p.do(t, script.Recover(script.CallBack(method, script.Of(script.FailWith(richFailure)))))
		wantFailure(t, got.only(t).GetFailure(), richFailure)
	})
	eachKind(t, "an_error_is_passed_on", func(t *testing.T, method pb.CallBack_Method) {
		got := p.call(bounded(t), script.ServerStream, script.Of(script.CallBack(method, script.Of(script.Echo("before"), script.FailWith(richFailure)))))
		wantFailure(t, behaviour.FailureOf(got.err), richFailure)
		if streamsResults(method) {
			equalLists(t, "results before the error", got.data(), "before")
		}
	})
	t.Run("no_result_is_lost_before_an_error", func(t *testing.T) {
		for _, method := range []pb.CallBack_Method{script.ServerStream, script.BidiStream} {
			// The host has failed long before the plugin has passed on the first results.
			failing := script.Of(script.Repeat(300, 1<<10), script.Fail(codes.DataLoss, "the rest"))
			got := p.call(bounded(t), script.ServerStream, script.Of(script.CallBack(method, failing)))
			wantCode(t, got.err, codes.DataLoss)
			equal(t, "results", len(got.results), 300)
		}
	})
	t.Run("a_panic_in_the_host", func(t *testing.T) {
		got := p.do(t, script.Recover(script.Nest(1, script.Explode("host's bang")))).only(t).GetFailure()
		equal(t, "code", codes.Code(got.GetCode()), codes.Internal)
		equal(t, "whether the plugin learnt the value", strings.Contains(got.GetMessage(), "bang"), false)
	})
	t.Run("a_method_that_the_host_lacks", func(t *testing.T) {
		got := p.do(t, script.Recover(script.CallBack(script.Missing, script.Of()))).only(t).GetFailure()
		equal(t, "code", codes.Code(got.GetCode()), codes.Unimplemented)
	})
	eachKind(t, "metadata", func(t *testing.T, method pb.CallBack_Method) {
		ctx := metadata.AppendToOutgoingContext(bounded(t), "x-private", "for the plugin alone")
		step := script.CallBackWith(&pb.CallBack{Method: method, Scripts: []*pb.Script{script.Of(script.Describe())}, Metadata: someMetadata})
		got := p.call(ctx, script.Unary, script.Of(step)).only(t).GetCall().GetMetadata()
		equalLists(t, "metadata", sortedMetadata(got), sortedMetadata(someMetadata)...)
	})
	t.Run("deadlines", func(t *testing.T) {
		for name, test := range map[string]struct {
			method           pb.CallBack_Method
			outer, own, want time.Duration
		}{
			"none":                    {method: script.Unary},
			"inherited":               {method: script.Unary, outer: 10 * time.Minute, want: 10 * time.Minute},
			"its_own":                 {method: script.Unary, own: 5 * time.Minute, want: 5 * time.Minute},
			"its_own_if_sooner":       {method: script.Unary, outer: 10 * time.Minute, own: 5 * time.Minute, want: 5 * time.Minute},
			"inherited_if_sooner":     {method: script.Unary, outer: 10 * time.Minute, own: 20 * time.Minute, want: 10 * time.Minute},
			"the_method's":            {method: script.Timed, want: time.Hour},
			"inherited_over_method's": {method: script.Timed, outer: 2 * time.Hour, want: 2 * time.Hour},
		} {
			t.Run(name, func(t *testing.T) {
				ctx := bounded(t)
				if test.outer > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, test.outer)
					defer cancel()
				}
				step := script.CallBackWith(&pb.CallBack{Method: test.method, Scripts: []*pb.Script{script.Of(script.Describe())}, TimeoutMs: uint32(test.own.Milliseconds())})
				wantRemaining(t, p.call(ctx, script.Unary, script.Of(step)).only(t).GetCall(), test.want)
			})
		}
	})
	eachKind(t, "a_timeout_fails_only_the_callback", func(t *testing.T, method pb.CallBack_Method) {
		step := script.CallBackWith(&pb.CallBack{Method: method, Scripts: []*pb.Script{script.Of(script.Hang())}, TimeoutMs: 50})
		equal(t, "code", codes.Code(p.do(t, script.Recover(step)).only(t).GetFailure().GetCode()), codes.DeadlineExceeded)
	})
	eachKind(t, "cancellation_reaches_the_host", func(t *testing.T, method pb.CallBack_Method) {
		ctx, cancel := context.WithCancel(bounded(t))
		call := p.start(ctx, script.Unary, script.WithFarewell(t.Name()+" left the plugin",
			script.CallBack(method, script.WithFarewell(t.Name()+" left the host", script.Info(t.Name()+" began"), script.Hang()))))
		p.log.await(t, t.Name()+" began")
		cancel()
		wantIs(t, await(t, "the call", call).err, context.Canceled)
		p.log.await(t, t.Name()+" left the host")
		p.log.await(t, t.Name()+" left the plugin")
	})
	t.Run("a_stream_is_relayed_as_it_comes", func(t *testing.T) {
		relay := script.Of(script.CallBack(script.ServerStream, script.WithFarewell("the host's flood ended", script.Flood())))
		seen := 0
		for _, err := range goplugin.Iterate(bounded(t), p.actor.ServerStream, relay) {
			must(t, err)
			if seen++; seen == 10 {
				break
			}
		}
		equal(t, "results", seen, 10)
		p.log.await(t, "the host's flood ended")
	})
	t.Run("deep_nesting", func(t *testing.T) {
		p.do(t, script.Nest(20, script.Echo("the bottom"))).want(t, "the bottom")
		wantFailure(t, behaviour.FailureOf(p.do(t, script.Nest(20, script.FailWith(richFailure))).err), richFailure)
	})
	t.Run("nesting_within_a_limit_of_one_call", func(t *testing.T) {
		limited := s.launch(t, goplugin.WithMaxConcurrentCalls(1))
		var calls []<-chan outcome
		for range 4 {
			calls = append(calls, limited.start(bounded(t), script.Unary, script.Of(script.Nest(4, script.Echo("no deadlock")))))
		}
		for _, call := range calls {
			await(t, "a call", call).want(t, "no deadlock")
		}
	})
	t.Run("a_host_with_no_services", func(t *testing.T) {
		actor, plugin, err := behaviourv1plugin.LaunchActor(t.Context(), s.path)
		must(t, err)
		defer plugin.Close()
		_, err = actor.Unary(bounded(t), script.Of(script.Meet("nobody")))
		wantIs(t, err, errors.ErrUnsupported)
	})
	t.Run("a_clean_close", func(t *testing.T) { must(t, p.Close()) })
}
