//go:build unix

package blackbox_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

var (
	differentialCalls = flag.Int("differential.calls", 200, "the number of random calls in each part of TestCarriersLookAlike")
	differentialSeed  = flag.Int64("differential.seed", 1, "the seed of the first of those calls")
)

// testCarrier is a way for unary calls to reach a plugin.
type testCarrier struct {
	name string
	// choose makes the rig's plugins use the carrier.
	choose func(*rig)
	// ready returns once the carrier can take the next call.
	ready func(*rig, *goplugin.Plugin)
	// counter returns a function that says how many calls the carrier has taken to the plugin's present process.
	counter func(*goplugin.Plugin) func() uint64
	// takes reports whether the carrier must take a script's call, and not leave it to gRPC.
	takes func(s script, hostLimit int) bool
}

// referenceCarrier is gRPC, which defines what is right.
var referenceCarrier = testCarrier{
	name:    "grpc",
	choose:  func(*rig) {},
	ready:   func(*rig, *goplugin.Plugin) {},
	counter: func(*goplugin.Plugin) func() uint64 { return func() uint64 { return 0 } },
	takes:   func(script, int) bool { return false },
}

// otherCarriers are each compared with referenceCarrier.
var otherCarriers = []testCarrier{
	laneCarrier("lane", false, func(pool *lane.Pool) uint64 {
		_, carried := pool.Stats()
		return carried - pool.Shared()
	}),
}

func init() {
	if shm.Supported {
		otherCarriers = append(otherCarriers, laneCarrier("shared", true, (*lane.Pool).Shared))
	}
}

func laneCarrier(name string, shared bool, count func(*lane.Pool) uint64) testCarrier {
	return testCarrier{
		name:   name,
		choose: func(r *rig) { r.onLane, r.shared = true, shared },
		ready:  func(r *rig, plugin *goplugin.Plugin) { r.ok(r.warm(r.ctx, plugin)) },
		counter: func(plugin *goplugin.Plugin) func() uint64 {
			pool := lanesOf(plugin)
			return func() uint64 { return count(pool) }
		},
		takes: func(s script, hostLimit int) bool {
			known := s.method == doMethod || s.method == downMethod || s.shared
			return known && !s.oddOutgoing && s.option == nil && !s.readsMetadata && s.ending != cancelledBefore &&
				s.request != unencodable && s.requestSize <= min(hostLimit, pluginLimit)
		},
	}
}

// TestCarriersLookAlike makes the same random calls through each carrier, and compares all that either side can see.
func TestCarriersLookAlike(t *testing.T) {
	next := *differentialSeed
	random := func(count int, wanted func(script) bool) (seeds []int64) {
		for ; len(seeds) < count; next++ {
			if wanted(newScript(next)) {
				seeds = append(seeds, next)
			}
		}
		return seeds
	}
	// Crashes have a part of their own, since a new process would hide what earlier calls have leaked.
	survives := func(s script) bool { return s.ending != killed }
	for _, part := range []struct {
		name      string
		hostLimit int
		seeds     []int64
	}{
		{"the host's limit is lower", lowLimit, random(*differentialCalls, survives)},
		{"the limits are equal", pluginLimit, random(*differentialCalls, survives)},
		{"the host's limit is higher", highLimit, random(*differentialCalls, survives)},
		{"crashes", pluginLimit, random(1+*differentialCalls/25, func(s script) bool { return !survives(s) })},
	} {
		t.Run(part.name, func(t *testing.T) {
			want := playAll(t, referenceCarrier, part.hostLimit, part.seeds)
			for _, carrier := range otherCarriers {
				for i, got := range playAll(t, carrier, part.hostLimit, part.seeds) {
					if i < len(want) && got != want[i] {
						t.Errorf("the call with seed %d differs:\n%s", part.seeds[i], contrast(want[i], got, carrier.name))
					}
				}
			}
		})
	}
}

// contrast lists the lines of gRPC's transcript, with the other carrier's line below each that differs.
func contrast(want, got, carrier string) string {
	var text strings.Builder
	wantLines, gotLines := strings.Split(want, "\n"), strings.Split(got, "\n")
	for i := range max(len(wantLines), len(gotLines)) {
		wantLines, gotLines = append(wantLines, ""), append(gotLines, "")
		if wantLines[i] == gotLines[i] {
			fmt.Fprintf(&text, "      %s\n", wantLines[i])
		} else {
			fmt.Fprintf(&text, "grpc: %s\n%s: %s\n", wantLines[i], carrier, gotLines[i])
		}
	}
	return text.String()
}

// stage plays scripts on one plugin.
type stage struct {
	*rig
	carrier   testCarrier
	hostLimit int
	client    probev1plugin.Probe
	plugin    *goplugin.Plugin
	attempts  int
}

// playAll returns a transcript of each call, and checks that the calls leave no descriptor or goroutine on either side.
func playAll(t *testing.T, carrier testCarrier, hostLimit int, seeds []int64) (transcripts []string) {
	t.Run(carrier.name, func(t *testing.T) {
		st := &stage{rig: newRig(t), carrier: carrier, hostLimit: hostLimit}
		st.ctx = t.Context() // A long run outlasts the rig's patience, so each call has its own.
		carrier.choose(st.rig)
		st.client, st.plugin = st.launch("scripted", goplugin.WithMaxMessageSize(hostLimit), quickRestart(len(seeds)))
		st.census() // A lane's goroutines may still be starting during the first.
		before := st.census()
		for _, seed := range seeds {
			transcripts = append(transcripts, st.play(newScript(seed)))
		}
		st.eventually("the calls have left nothing behind", func() error {
			for what, count := range st.census() {
				if count > before[what] {
					return fmt.Errorf("%s went from %d to %d", what, before[what], count)
				}
			}
			return nil
		})
	})
	return transcripts
}

func (st *stage) census() map[string]int64 {
	st.carrier.ready(st.rig, st.plugin)
	plugin, err := overGRPC(st.ctx, st.plugin, &message{Op: "census"})
	st.ok(err)
	return map[string]int64{
		"the plugin's descriptors": plugin.GetNumber(), "the plugin's goroutines": plugin.GetInner().GetNumber(),
		"the host's descriptors": int64(countDescriptors()), "the host's goroutines": int64(runtime.NumGoroutine()),
	}
}

// overGRPC makes a call with an option that only gRPC takes.
func overGRPC(ctx context.Context, plugin *goplugin.Plugin, req *message) (*message, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply := new(message)
	return reply, plugin.Invoke(ctx, doMethod, req, reply, grpc.WaitForReady(false))
}

// play repeats a call that is meant to time out, with ever more time, until its handler has blocked before the deadline.
func (st *stage) play(s script) string {
	for timeout := 20 * time.Millisecond; timeout < patience; timeout *= 2 {
		if transcript, inTime := st.attempt(s, timeout); inTime {
			return transcript
		}
	}
	st.Fatalf("the handler of the call with seed %d never blocked", s.seed)
	return ""
}

func (st *stage) attempt(s script, timeout time.Duration) (transcript string, inTime bool) {
	st.attempts++
	attempt := &message{Text: strconv.Itoa(st.attempts)}
	target, done := st.target(s)
	defer done()
	st.carrier.ready(st.rig, st.plugin)
	carried, pid := st.carrier.counter(st.plugin), st.plugin.PID()
	before := carried()

	ctx, cancel := callerContext(st.ctx, s, timeout)
	defer cancel()
	reply := new(message)
	opts, describeMetadata := s.callOptions()
	req := shape(&message{Op: "script", Number: s.seed, Inner: attempt}, s.requestSize, s.request)
	if s.method != doMethod {
		req = &message{Number: 1} // A stream with one reply can be called as if it were unary.
	}
	result := st.background(func() error {
		return target.Invoke(metadata.NewOutgoingContext(ctx, s.outgoing), s.method, req, reply, opts...)
	})
	if s.ending != "" && s.ending != cancelledBefore {
		// This reply follows any header that the handler has sent, so that header has reached the host.
		if _, err := overGRPC(ctx, st.plugin, &message{Op: "await-script", Inner: attempt}); err != nil || ctx.Err() != nil {
			st.check(s.ending == timedOut, "waiting for the handler of the call with seed %d: %v", s.seed, err)
			st.is(result(), context.DeadlineExceeded)
			st.handlerView(s, attempt, context.DeadlineExceeded) // This lets the handler return, if it has started or ever does.
			return "", false
		}
	}
	switch s.ending {
	case cancelled:
		cancel()
	case killed:
		st.signal(pid, syscall.SIGKILL)
	}
	err := result()
	took, mustTake := carried() > before, st.carrier.takes(s, st.hostLimit)
	st.check(took == mustTake, "the carrier %s took the call with seed %d: got %t, want %t", st.carrier.name, s.seed, took, mustTake)
	if err != nil {
		reply = nil
	}
	transcript = fmt.Sprintf("script: %s %s, shared %t\nreply: %s\n%s\n%s\n", s.outcome, s.ending, s.shared,
		briefMessage(reply), describeError(err, s, pid), describeMetadata(err))
	return transcript + st.handlerView(s, attempt, err), true
}

// target returns the connection for a script's call, and a function to call when that call is over.
func (st *stage) target(s script) (grpc.ClientConnInterface, func()) {
	if !s.shared {
		return st.plugin, func() {}
	}
	ref := st.do(st.client, &message{Op: "instance"}).GetServices()["it"]
	opened, err := handle.Open(st.ctx, bridge.PeerOf(st.plugin), ref)
	st.ok(err)
	return opened.Service(), func() {
		err := opened.Close()
		if s.ending != killed {
			st.ok(err)
		}
	}
}

func callerContext(ctx context.Context, s script, timeout time.Duration) (context.Context, context.CancelFunc) {
	switch {
	case s.ending == timedOut:
		return context.WithTimeout(ctx, timeout)
	case s.ending == cancelledBefore:
		ctx, cancel := context.WithCancel(ctx)
		cancel()
		return ctx, cancel
	case s.hasDeadline:
		return context.WithTimeout(ctx, 24*time.Hour)
	}
	return context.WithCancel(ctx)
}

func (st *stage) handlerView(s script, attempt *message, callErr error) string {
	ask := &message{Op: "witness", Inner: attempt, Text: string(s.ending)}
	if callErr == nil {
		ask.Number = 1 // Only after a success is it certain that gRPC has finished with the stream.
	}
	view, err := overGRPC(st.ctx, st.plugin, ask)
	st.ok(err)
	return view.GetText()
}

func briefMessage(m proto.Message) string {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	must(err)
	return brief(string(encoded))
}

func describeError(err error, s script, pid int) string {
	if err == nil {
		return "error: none"
	}
	text, st := err.Error(), status.Convert(err)
	encoded := briefMessage(st.Proto())
	switch panicked, isPanic := errors.AsType[*goplugin.PanicError](err); {
	case isPanic:
		encoded = fmt.Sprint("the stack names the handler: ", strings.Contains(panicked.Stack, "playScript"))
	case s.ending == timedOut: // gRPC's words depend on which side's timer fires first.
		text, encoded = "", ""
	case s.failsInCarrier(): // Each carrier has words of its own, and the same remedy.
		_, text, _ = strings.Cut(text, "; raise the limit")
		encoded = ""
	case s.ending == killed:
		text, encoded = strings.ReplaceAll(text, strconv.Itoa(pid), "PID"), ""
	}
	var matches []error
	for _, target := range []error{errNotFound, context.Canceled, context.DeadlineExceeded, errors.ErrUnsupported, goplugin.ErrInvalidHandle} {
		if errors.Is(err, target) {
			matches = append(matches, target)
		}
	}
	return fmt.Sprintf("error: %T %s, which is %q\nstatus: %v %s", err, brief(text), matches, st.Code(), encoded)
}

// withoutStack hides the status of a panic, whose stack has the carrier's own frames.
func withoutStack(err error, trailer metadata.MD) metadata.MD {
	if _, isPanic := errors.AsType[*goplugin.PanicError](err); isPanic && len(trailer[detailsKey]) == 1 {
		trailer[detailsKey] = []string{"a status with a stack"}
	}
	return trailer
}
