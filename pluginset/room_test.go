//go:build unix

package pluginset_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/pluginset"
)

func (r *rig) running() (names []string) {
	for _, stats := range r.set.Stats() {
		if stats.PID != 0 {
			names = append(names, stats.Name)
		}
	}
	return names
}

func TestLimitStopsTheLeastRecentlyUsed(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"a", "b", "c", "d"} {
		r.put(name, "1.0.0")
	}
	r.open(config{MaxLive: 2})
	a, b := r.get("a"), r.get("b")
	r.answers(a, "a 1.0.0")
	c := r.get("c")
	equal(r, "the running plugins", fmt.Sprint(r.running()), "[a c]")
	r.awaitEnd("b", goplugin.ReasonEvicted)
	r.answers(b, "b 1.0.0")
	equal(r, "the running plugins after a call through an old client", fmt.Sprint(r.running()), "[b c]")

	finishB, finishC := r.occupy(b), r.occupy(c)
	ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
	defer cancel()
	err := errOf(r.set.Get(ctx, "a"))
	r.is(err, context.DeadlineExceeded)
	r.says(err, "MaxLive")
	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error { return errOf(a.Do(ctx, &message{})) },
		func(ctx context.Context) error { return errOf(r.set.Get(ctx, "d")) },
	} {
		ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
		err := call(ctx)
		cancel()
		r.is(err, context.DeadlineExceeded)
		r.says(err, "MaxLive")
		equal(r, "the code of a call that found no room", status.Code(err), codes.DeadlineExceeded)
	}
	equal(r, "the calls that timed out", r.stats("a").Calls.TimedOut, 1)
	waiting := make(chan error)
	go func() { waiting <- errOf(a.Do(r.ctx, &message{})) }()
	r.eventually("the call is queued", func() bool { return r.stats("a").Queued == 1 })
	finishC()
	r.ok(<-waiting)
	equal(r, "the running plugins after a stream has ended", fmt.Sprint(r.running()), "[a b]")
	finishB()
}

// relay is a host service that passes a call on to the plugin that its text names.
type relay struct {
	probev1plugin.UnimplementedProbe
	rig *rig
}

func (h relay) Do(ctx context.Context, req *message) (*message, error) {
	next, err := h.rig.set.Get(ctx, req.GetText())
	if err != nil {
		return nil, err
	}
	return next.Do(ctx, &message{})
}

func TestLimitOfOneNeitherDeadlocksNorStarves(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.put("b", "1.0.0")
	r.open(config{MaxLive: 1}, goplugin.WithHostServices(probev1plugin.BindProbe(relay{rig: r})))
	a := r.get("a")
	resp, err := a.Do(r.ctx, &message{Op: "callback", Text: "b"})
	r.ok(err)
	equal(r, "the answer to a nested call", resp.GetText(), "b 1.0.0")
	r.eventually("the set has shrunk again", func() bool { return len(r.running()) == 1 })

	r.answers(a, "a 1.0.0")
	r.load(a)
	r.answers(r.get("b"), "b 1.0.0")
}

// gate is a host service that tells of each call, and then passes it on to the client that it is given.
type gate struct {
	probev1plugin.UnimplementedProbe
	called chan struct{}
	next   chan client
}

func (g gate) Do(ctx context.Context, _ *message) (*message, error) {
	g.called <- struct{}{}
	return (<-g.next).Do(ctx, &message{})
}

func TestCallThatWaitsForRoomLeavesItsPlaceToANestedOne(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.put("b", "1.0.0")
	host := gate{called: make(chan struct{}), next: make(chan client)}
	r.open(config{MaxLive: 1}, goplugin.WithMaxConcurrentCalls(1), goplugin.WithHostServices(probev1plugin.BindProbe(host)))
	b, a := r.get("b"), r.get("a")
	results := make(chan error, 2)
	go func() { results <- errOf(a.Do(r.ctx, &message{Op: "callback"})) }()
	<-host.called
	go func() { results <- errOf(b.Do(r.ctx, &message{})) }()
	r.eventually("the call is queued", func() bool { return r.stats("b").Queued == 1 })
	host.next <- b
	r.ok(<-results)
	r.ok(<-results)
}

func TestEachKeepsToTheLimit(t *testing.T) {
	r := newRig(t)
	const plugins, limit = 8, 2
	for i := range plugins {
		r.put(fmt.Sprint("p", i), "1.0.0")
	}
	var excess atomic.Bool
	r.open(config{MaxLive: limit}, goplugin.WithStartHook(func(context.Context, goplugin.Peer) error {
		if len(r.running()) >= limit { // The process that is starting is not among them yet.
			excess.Store(true)
		}
		return nil
	}))
	for _, result := range pluginset.Each(r.ctx, r.set, func(ctx context.Context, _ string, c client) (*message, error) { return c.Do(ctx, &message{}) }) {
		r.ok(result.Err)
		equal(r, "the answer", result.Value.GetText(), result.Name+" 1.0.0")
		equal(r, "the starts of "+result.Name, r.stats(result.Name).Starts, 1)
	}
	equal(r, "whether more than the limit ran at once", excess.Load(), false)
}

func TestNestedEachDoesNotStartAllAtOnce(t *testing.T) {
	r := newRig(t)
	for i := range 5 {
		r.put(fmt.Sprint("p", i), "1.0.0")
	}
	var starting atomic.Int32
	r.open(config{MaxLive: 1}, goplugin.WithStartHook(func(context.Context, goplugin.Peer) error {
		for _, stats := range r.set.Stats() {
			if stats.State == goplugin.StateStarting {
				starting.Add(1)
			}
		}
		return nil
	}))
	var once sync.Once
	nothing := func(context.Context, string, client) (bool, error) { return true, nil }
	pluginset.Each(r.ctx, r.set, func(ctx context.Context, _ string, _ client) (bool, error) {
		once.Do(func() {
			starting.Store(0)
			pluginset.Each(ctx, r.set, nothing)
			if got := starting.Load(); got != 4 {
				t.Errorf("the hooks of 4 starts saw %d plugins starting, want each to see only its own", got)
			}
		})
		return true, nil
	})
}
