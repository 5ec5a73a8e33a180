//go:build unix

package behaviour_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// someMetadata has a key with two values, and a binary key. It is in the order that [sortedMetadata] gives.
var someMetadata = []*pb.Pair{
	script.Pair("x-many", "b"), script.Pair("x-many", "a"),
	script.Pair("x-one", "a, b"), script.Pair("x-raw-bin", "\x00\xff,"),
}

// sortedMetadata returns "key=value" for each value.
func sortedMetadata(pairs []*pb.Pair) (entries []string) {
	pairs = slices.SortedStableFunc(slices.Values(pairs), func(a, b *pb.Pair) int { return cmp.Compare(a.GetKey(), b.GetKey()) })
	for _, pair := range pairs {
		entries = append(entries, pair.GetKey()+"="+string(pair.GetValue()))
	}
	return entries
}

// wantRemaining checks the time that a handler had left, which is somewhat less than it was given.
func wantRemaining(t *testing.T, call *pb.Call, given time.Duration) {
	t.Helper()
	// gRPC's C core rounds a long timeout up, by as much as one part in a hundred.
	if got := time.Duration(call.GetRemainingMs()) * time.Millisecond; got > given+given/50 || got < given-patience {
		t.Errorf("the handler had %v left, want about %v", got, given)
	}
}

func (s subject) testContexts(t *testing.T) {
	p := s.launch(t)
	eachKind(t, "the_deadline_arrives", func(t *testing.T, method pb.CallBack_Method) {
		ctx, cancel := context.WithTimeout(bounded(t), 10*time.Minute)
		defer cancel()
		wantRemaining(t, p.call(ctx, method, script.Of(script.Describe())).only(t).GetCall(), 10*time.Minute)
	})
	t.Run("a_distant_deadline", func(t *testing.T) {
		const distant = 100 * 24 * time.Hour // It overflows a timer of 32-bit milliseconds.
		ctx, cancel := context.WithTimeout(bounded(t), distant)
		defer cancel()
		wantRemaining(t, p.call(ctx, script.Unary, script.Of(script.Nest(1, script.Describe()))).only(t).GetCall(), distant)
	})
	t.Run("the_deadline_ends_the_handler", func(t *testing.T) {
		// On a busy machine, a call can expire before its handler has begun. The next one gets longer.
		for timeout := 100 * time.Millisecond; len(p.log.messages("began")) == 0 && timeout < patience; timeout *= 2 {
			ctx, cancel := context.WithTimeout(bounded(t), timeout)
			wantIs(t, p.call(ctx, script.Unary, script.WithFarewell("expired", script.Info("began"), script.Hang())).err, context.DeadlineExceeded)
			cancel()
		}
		p.log.await(t, "expired")
	})
	eachKind(t, "cancelling_ends_the_handler", func(t *testing.T, method pb.CallBack_Method) {
		ctx, cancel := context.WithCancel(bounded(t))
		call := p.start(ctx, method, script.WithFarewell(t.Name()+" ended", script.Info(t.Name()+" began"), script.Hang()))
		p.log.await(t, t.Name()+" began")
		cancel()
		wantIs(t, await(t, "the call", call).err, context.Canceled)
		p.log.await(t, t.Name()+" ended")
	})
	t.Run("cancelling_ends_a_stream_that_is_not_read", func(t *testing.T) {
		for _, method := range []pb.CallBack_Method{script.ServerStream, script.BidiStream} {
			farewell, enough := "flooded "+method.String(), errors.New("enough")
			err := behaviour.Call(bounded(t), p.actor, method, []*pb.Script{script.WithFarewell(farewell, script.Flood())}, func(*pb.Result) error {
				for range 20 { // Meanwhile the stream's window fills up.
					p.wantServing(t)
				}
				return enough
			})
			wantIs(t, err, enough)
			p.log.await(t, farewell)
		}
	})
	t.Run("cancelling_between_requests", func(t *testing.T) {
		// Closing the plugin, below, would wait for a handler that was still waiting for a request.
		conversation := goplugin.Converse(bounded(t), p.actor.BidiStream)
		exchange(t, conversation, "the last word")
		must(t, conversation.Close())
		p.wantServing(t)
	})
	t.Run("many_calls_are_cancelled_at_once", func(t *testing.T) {
		ctx, cancel := context.WithCancel(bounded(t))
		var calls []<-chan outcome
		for i := range 200 {
			calls = append(calls, p.start(ctx, script.Kinds[i%len(script.Kinds)], script.Of(script.Hang())))
		}
		cancel() // The calls are at every stage of starting.
		for _, call := range calls {
			wantIs(t, await(t, "a call", call).err, context.Canceled)
		}
		p.wantServing(t)
	})
	t.Run("a_call_that_was_abandoned_before_it_came", p.testEarlyAbandon)
	t.Run("calls_run_once_amid_cancellations", s.testCallsRunOnce)
	eachKind(t, "metadata_arrives", func(t *testing.T, method pb.CallBack_Method) {
		ctx := bounded(t)
		for _, pair := range someMetadata {
			ctx = metadata.AppendToOutgoingContext(ctx, pair.GetKey(), string(pair.GetValue()))
		}
		got := p.call(ctx, method, script.Of(script.Describe())).only(t).GetCall().GetMetadata()
		equalLists(t, "metadata", sortedMetadata(got), sortedMetadata(someMetadata)...)
	})
	t.Run("large_metadata_arrives", func(t *testing.T) {
		large := strings.Repeat("x", 32<<10) // gRPC's C core stops at 16 KiB by default.
		ctx := metadata.AppendToOutgoingContext(bounded(t), "x-large", large)
		got := p.call(ctx, script.Unary, script.Of(script.Describe())).only(t).GetCall().GetMetadata()
		equalLists(t, "metadata", sortedMetadata(got), "x-large="+large)
	})
	for name, last := range map[string]*pb.Step{"a_result": script.Echo(""), "an_error": script.FailWith(richFailure), "an_exception": script.Explode("bang")} {
		eachKind(t, "header_and_trailer_with_"+name, func(t *testing.T, method pb.CallBack_Method) {
			var header, trailer metadata.MD
			ctx := goplugin.ContextWithCallOptions(bounded(t), grpc.Header(&header), grpc.Trailer(&trailer))
			got := p.call(ctx, method, script.Of(
				script.Header("x-head", "1"), script.Header("x-head-bin", "\xff"), script.Trailer("x-tail", "2"), script.Trailer("x-tail-bin", "\x00"), last))
			equal(t, fmt.Sprintf("whether the call succeeded (%v)", got.err), got.err == nil, name == "a_result")
			equalLists(t, "header", append(header["x-head"], header["x-head-bin"]...), "1", "\xff")
			equalLists(t, "trailer", append(trailer["x-tail"], trailer["x-tail-bin"]...), "2", "\x00")
		})
	}
	t.Run("a_clean_close", func(t *testing.T) { must(t, p.Close()) })
}

// testCallsRunOnce cancels so many calls that an HTTP/2 server may take its host for an attacker, and send it away.
func (s subject) testCallsRunOnce(t *testing.T) {
	const callers, calls = 32, 1600
	p := s.launch(t)
	var sent atomic.Int64
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for range calls / callers {
				ctx, cancel := context.WithCancel(t.Context())
				_, err := p.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/behaviour.v1.Actor/BidiStream")
				// gRPC would drop a stream that was cancelled before it had been sent, so a call comes in between.
				err = errors.Join(err, p.do(t, script.Info(fmt.Sprint("call ", sent.Add(1)))).err)
				if cancel(); err != nil {
					t.Errorf("a call that was not cancelled failed: %v", err)
					return
				}
			}
		})
	}
	running.Wait()
	must(t, p.Close()) // The log is then complete.
	equal(t, "how many calls ran", int64(len(p.log.messages("call "))), sent.Load())
}
