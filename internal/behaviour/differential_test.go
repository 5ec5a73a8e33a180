//go:build unix

package behaviour_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// randomLimit is the limit on messages in the random calls, which some of them exceed.
const randomLimit = 160 << 10

// testRandomCalls makes the same seeded calls on lanes and on gRPC, in both directions, and
// compares all that their caller can see.
func (s subject) testRandomCalls(t *testing.T) {
	const calls = 300
	opts := goplugin.WithLaunchOptions(
		goplugin.WithMaxMessageSize(randomLimit), goplugin.WithMiddleware(goplugin.Middleware{ClientStats: watcher{}}))
	fast, plain := s.on(onLanes).launch(t, opts), s.on(onGRPC).launch(t, opts)
	var onLanesByKind, toHostOnLanesByKind [4]uint64
	for seed := range uint64(calls) {
		call := author{rand.New(rand.NewPCG(seed, 0))}.call()
		toPlugin, toHost := fast.toPluginOnLanes(), fast.toHostOnLanes.Load()
		got, want := fast.observe(t, call), plain.observe(t, call)
		for i := range min(len(got), len(want)) {
			if got[i] != want[i] {
				t.Errorf("seed %d, line %d: %.300q on lanes, and %.300q on gRPC", seed, i, got[i], want[i])
				break
			}
		}
		equal(t, fmt.Sprintf("seed %d: lines on lanes, against gRPC", seed), len(got), len(want))
		onLanesByKind[slices.Index(script.Kinds, call.GetMethod())] += fast.toPluginOnLanes() - toPlugin
		if kinds := kindsOfCallbacks(call); len(kinds) == 1 {
			toHostOnLanesByKind[slices.Index(script.Kinds, kinds[0])] += fast.toHostOnLanes.Load() - toHost
		}
	}
	t.Logf("by kind, lanes carried %v calls to the plugin and at least %v to the host", onLanesByKind, toHostOnLanesByKind)
	if slices.Min(onLanesByKind[:]) < calls/8 || slices.Min(toHostOnLanesByKind[:]) == 0 {
		t.Error("lanes carried too few calls of some kind for the comparison to count")
	}
}

// kindsOfCallbacks returns each kind of call that a call's scripts make, at any depth.
func kindsOfCallbacks(call *pb.CallBack) (kinds []pb.CallBack_Method) {
	for _, request := range call.GetScripts() {
		for _, step := range request.GetSteps() {
			if inner := step.GetCallBack(); inner != nil {
				kinds = append(kinds, inner.GetMethod())
				kinds = append(kinds, kindsOfCallbacks(inner)...)
			}
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// observe makes a call, and returns a line for each thing that its caller can rely on.
func (p *session) observe(t *testing.T, call *pb.CallBack) (seen []string) {
	watched := new(watchedCall)
	ctx := context.WithValue(bounded(t), watcher{}, watched)
	for _, pair := range call.GetMetadata() {
		ctx = metadata.AppendToOutgoingContext(ctx, pair.GetKey(), string(pair.GetValue()))
	}
	if call.GetTimeoutMs() > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(call.GetTimeoutMs())*time.Millisecond)
		defer cancel()
	}
	got := p.call(ctx, call.GetMethod(), call.GetScripts()...)
	for _, result := range got.results {
		seen = append(seen, describeResult(result))
	}
	failure := behaviour.FailureOf(got.err)
	seen = append(seen, describeFailure(failure))
	// Either side may be the one to refuse a message, and a caller that refuses sees no trailer.
	if codes.Code(failure.GetCode()) != codes.ResourceExhausted {
		seen = append(seen, watched.describe()...)
	}
	return seen
}

func describeResult(result *pb.Result) string {
	switch value := result.GetValue().(type) {
	case *pb.Result_Failure:
		return describeFailure(value.Failure)
	case *pb.Result_Call:
		remaining := time.Duration(value.Call.GetRemainingMs()) * time.Millisecond
		return fmt.Sprint(remaining.Round(time.Hour), sortedMetadata(value.Call.GetMetadata()))
	}
	return string(result.GetData())
}

// describeFailure leaves out the text of a refused message's error, which is a carrier's own.
func describeFailure(failure *pb.Failure) string {
	failure = proto.CloneOf(failure)
	if codes.Code(failure.GetCode()) == codes.ResourceExhausted {
		failure.Message = ""
	}
	return failure.String()
}

// watcher is a stats handler, and the key of a call's watchedCall. It shows a call's header and
// trailer, since the call options for those would keep the call on gRPC.
type watcher struct{}

type watchedCall struct {
	mu              sync.Mutex
	header, trailer metadata.MD
}

func (watcher) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (watcher) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (watcher) HandleConn(context.Context, stats.ConnStats)                       {}

func (watcher) HandleRPC(ctx context.Context, event stats.RPCStats) {
	call, ok := ctx.Value(watcher{}).(*watchedCall)
	if !ok {
		return
	}
	call.mu.Lock()
	defer call.mu.Unlock()
	switch event := event.(type) {
	case *stats.InHeader:
		call.header = event.Header
	case *stats.InTrailer:
		call.trailer = event.Trailer
	}
}

func (c *watchedCall) describe() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return []string{"header" + describeMetadata(c.header), "trailer" + describeMetadata(c.trailer)}
}

func describeMetadata(md metadata.MD) string {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(md)) {
		if strings.HasPrefix(key, "x-") {
			fmt.Fprintf(&text, " %s=%q", key, md[key])
		}
	}
	return text.String()
}

// author writes random calls whose outcome does not depend on timing.
type author struct{ *rand.Rand }

func pick[T any](a author, choices ...T) T { return choices[a.IntN(len(choices))] }

// call returns a call to the plugin, which may call the host, which may call the plugin again.
func (a author) call() *pb.CallBack { return a.callAt(0) }

func (a author) callAt(depth int) *pb.CallBack {
	call := &pb.CallBack{Method: pick(a, script.Kinds...), TimeoutMs: pick[uint32](a, 0, 0, 3_600_000, 7_200_000)}
	for range a.IntN(3) {
		call.Metadata = append(call.Metadata, a.pair())
	}
	requests := 1
	if call.GetMethod() == script.ClientStream || call.GetMethod() == script.BidiStream {
		requests = a.IntN(4)
	}
	for i := range requests {
		request := new(pb.Script)
		if i == 0 && a.IntN(3) == 0 {
			request.Steps = append(request.Steps, &pb.Step{Action: &pb.Step_Header{Header: a.pair()}})
		}
		for range a.IntN(4) {
			request.Steps = append(request.Steps, a.step(depth))
		}
		call.Scripts = append(call.Scripts, request)
	}
	return call
}

func (a author) step(depth int) *pb.Step {
	switch n := a.IntN(20); {
	case n < 5 && depth < 2:
		step := script.CallBackWith(a.callAt(depth + 1))
		step.Recover = a.IntN(2) == 0
		return step
	case n < 10:
		return script.Echo(noise(pick(a, 0, 1, 100, a.IntN(2000))))
	case n < 12:
		return script.Repeat(a.Uint32N(40), a.Uint32N(200))
	case n < 14:
		// These lie around the sizes of a TLS record and of a batch of frames, and over the limit.
		return script.Repeat(1+a.Uint32N(2), pick[uint32](a, 16<<10, 64<<10, 64<<10, randomLimit+20)-a.Uint32N(20))
	case n < 16:
		return script.Describe()
	case n < 18:
		return &pb.Step{Action: &pb.Step_Trailer{Trailer: a.pair()}}
	case n == 18:
		return script.FailWith(a.failure())
	}
	return pick(a, script.Explode("bang ☃"), script.FailWith(richFailure), script.Echo(""))
}

func (a author) pair() *pb.Pair {
	if a.IntN(2) == 0 {
		return script.Pair(pick(a, "x-a-bin", "x-b-bin"), pick(a, "", "\x00\xff,", noise(a.IntN(1000))))
	}
	return script.Pair(pick(a, "x-a", "x-b"), pick(a, "", "a", "a, b", "100%", strings.Repeat("x", a.IntN(1000))))
}

func (a author) failure() *pb.Failure {
	failure := &pb.Failure{Code: 1 + a.Int32N(16), Message: pick(a, "", "no", "100% ☃\nand more")}
	for range a.IntN(3) {
		failure.Details = append(failure.Details, a.pair())
	}
	return failure
}
