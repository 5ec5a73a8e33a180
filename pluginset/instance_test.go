//go:build linux

package pluginset_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/pluginset"
)

type options = []goplugin.LaunchOption

func (r *rig) start(instance pluginset.Instance) client {
	r.Helper()
	c, err := r.set.Start(r.ctx, instance)
	r.ok(err)
	return c
}

func (r *rig) replicas(instance string) []pluginset.Stats {
	return slices.DeleteFunc(r.set.Stats(), func(s pluginset.Stats) bool { return s.Instance != instance })
}

// pid returns the process that takes a call.
func (r *rig) pid(c client) int {
	r.Helper()
	resp, err := c.Do(r.ctx, &message{Op: "pid"})
	r.ok(err)
	return int(resp.GetNumber())
}

// follow opens a stream that has no end of its own. It returns who answers, and the way to the stream's error.
func (r *rig) follow(c client, op string) (identity string, ended <-chan error) {
	r.Helper()
	first, result := make(chan string, 1), make(chan error, 1)
	go func() {
		defer close(first)
		result <- c.Down(r.ctx, &message{Op: op}, func(m *message) error {
			first <- m.GetText()
			return nil
		})
	}()
	identity, opened := <-first
	if !opened {
		r.Fatalf("the stream did not open: %v", <-result)
	}
	return identity, result
}

// replicated opens a set with one plugin, and starts the instance "i" with two replicas.
func replicated(t *testing.T, opts ...goplugin.LaunchOption) (*rig, client) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.open(config{})
	return r, r.start(pluginset.Instance{Name: "i", Plugin: "a", Replicas: 2, Options: opts})
}

func TestInstanceFromStartToStop(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.open(config{})
	one := r.start(pluginset.Instance{Name: "one", Plugin: "a", Options: options{goplugin.WithEnv("OWN=1")}})
	two := r.start(pluginset.Instance{Name: "two", Plugin: "a", Options: options{goplugin.WithEnv("OWN=2")}})
	equal(r, "the variables", r.variable(one, "OWN")+r.variable(r.get("two"), "OWN")+r.variable(two, "OPTION"), "12a")
	equal(r, "the starts of the plugin itself", r.stats("a").Starts, 0)

	_, ended := r.follow(one, "")
	r.ok(r.set.Stop(r.ctx, "one"))
	r.is(<-ended, goplugin.ErrDrained)
	r.is(errOf(one.Do(r.ctx, &message{})), goplugin.ErrClosed)
	r.is(r.set.Stop(r.ctx, "one"), discovery.ErrNotFound)
	equal(r, "the replicas that are left", len(r.replicas("one")), 0)

	r.ok(r.set.Close())
	r.is(errOf(two.Do(r.ctx, &message{})), goplugin.ErrClosed)
	r.is(errOf(r.set.Start(r.ctx, pluginset.Instance{Name: "one", Plugin: "a"})), goplugin.ErrClosed)
}

func TestBadInstances(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.open(config{MaxLive: 2})
	var starts atomic.Int32
	failSecond := goplugin.WithStartHook(func(context.Context, goplugin.Peer) error {
		if starts.Add(1) == 2 {
			return errors.New("there is room for one")
		}
		return nil
	})
	for want, instance := range map[string]pluginset.Instance{
		"set Instance.Name":     {Plugin: "a"},
		"set Instance.Plugin":   {Name: "i"},
		"not installed":         {Name: "i", Plugin: "b"},
		"Replicas is -1":        {Name: "i", Plugin: "a", Replicas: -1},
		"MaxLive lets only 2":   {Name: "i", Plugin: "a", Replicas: 3},
		"not valid JSON":        {Name: "i", Plugin: "a", Config: []byte("rules: 1")},
		"an option is nil":      {Name: "i", Plugin: "a", Options: options{nil}},
		"there is room for one": {Name: "i", Plugin: "a", Replicas: 2, Options: options{failSecond}},
	} {
		r.says(errOf(r.set.Start(r.ctx, instance)), want)
		equal(r, "the replicas after "+want, len(r.replicas("i")), 0)
	}
	equal(r, "the processes", r.live(), 0)
}

func TestStartingANameAgainFailsNoCall(t *testing.T) {
	r, c := replicated(t)
	r.put("b", "1.0.0")
	r.ok(r.set.Refresh(r.ctx))
	peer, err := r.set.Peer(r.ctx, "i")
	r.ok(err)
	defer r.load(c)()
	defer r.load(c)()
	finish := r.occupy(c)
	for round, plugin := range []string{"b", "a", "b"} {
		_, ended := r.follow(c, "")
		r.start(pluginset.Instance{Name: "i", Plugin: plugin, Replicas: round + 1})
		r.answers(c, plugin+" 1.0.0")
		equal(r, "the peer's version", peer.Capabilities().Version, plugin+" 1.0.0")
		r.is(<-ended, goplugin.ErrDrained)
	}
	finish()
	r.eventually("the replaced replicas have gone", func() bool { return len(r.replicas("i")) == 3 && r.live() == 3 })
}

func TestCallThatWaitsGoesToTheReplacement(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.put("b", "1.0.0")
	r.open(config{MaxLive: 1}, goplugin.WithMaxConcurrentCalls(1))
	entered, release := make(chan struct{}), make(chan struct{})
	holder := goplugin.WithHostServices(probev1plugin.BindProbe(callback{do: func(context.Context) (*message, error) {
		close(entered)
		<-release
		return &message{}, nil
	}}))
	c := r.start(pluginset.Instance{Name: "i", Plugin: "a", Options: options{holder}})
	holding, queued := make(chan error, 1), make(chan string, 1)
	go func() { holding <- errOf(c.Do(r.ctx, &message{Op: "callback"})) }()
	<-entered
	go func() {
		resp, err := c.Do(r.ctx, &message{})
		queued <- fmt.Sprint(resp.GetText(), " ", err)
	}()
	r.eventually("the call is queued", func() bool { return r.replicas("i")[0].Queued == 1 })
	r.start(pluginset.Instance{Name: "i", Plugin: "b"})
	equal(r, "the queued call's result", <-queued, "b 1.0.0 <nil>")
	old := r.replicas("i")[0]
	equal(r, "the old replica's queue and totals", fmt.Sprint(old.Queued, old.Calls), "0 {0 0 0 0 0}")
	close(release)
	r.ok(<-holding)
}

// callback is a host service.
type callback struct {
	probev1plugin.UnimplementedProbe
	do func(context.Context) (*message, error)
}

func (c callback) Do(ctx context.Context, _ *message) (*message, error) { return c.do(ctx) }

func TestCallsGoToTheLeastBusyReplica(t *testing.T) {
	r, c := replicated(t)
	inFlight := func() string { return fmt.Sprint(r.replicas("i")[0].InFlight, r.replicas("i")[1].InFlight) }
	finishFirst := r.occupy(c)
	equal(r, "the process for a call", r.pid(c), r.replicas("i")[1].PID)
	defer r.occupy(c)()
	equal(r, "the calls in flight", inFlight(), "1 1")
	finishFirst()
	equal(r, "the process for a call", r.pid(c), r.replicas("i")[0].PID)

	for _, replica := range r.replicas("i") {
		equal(r, "each replica's calls", replica.Methods()["/probe.v1.Probe/Do"].Calls.Succeeded, 1)
	}
	stacks, err := r.set.Stacks(r.ctx, "i")
	r.ok(err)
	for _, words := range []string{"plugin i[0], process", "plugin i[1], process", "plugin.Both"} {
		equal(r, "whether the stacks have "+words, strings.Contains(stacks, words), true)
	}
}

func TestNestedCallStaysWithItsReplica(t *testing.T) {
	var r *rig
	var c client
	r, c = replicated(t, goplugin.WithHostServices(probev1plugin.BindProbe(callback{
		do: func(ctx context.Context) (*message, error) { return r.get("i").Do(ctx, &message{Op: "pid"}) },
	})))
	resp, err := c.Do(r.ctx, &message{Op: "callback"})
	r.ok(err)
	equal(r, "the process of the nested call", int(resp.GetNumber()), r.replicas("i")[0].PID)
}

func TestHandlesStayWithTheirReplica(t *testing.T) {
	r, c := replicated(t)
	peer, err := r.set.Peer(r.ctx, "i")
	r.ok(err)
	lent, lease, err := goplugin.ShareReader(r.ctx, peer, strings.NewReader("lent"))
	r.ok(err)
	defer lease.Release()
	carrying := func(op string, handle *gopluginpb.ReaderHandle) int {
		t.Helper()
		resp, err := c.Do(r.ctx, &message{Op: op, Readers: []*gopluginpb.ReaderHandle{handle}})
		r.ok(err)
		return int(resp.GetNumber())
	}
	finish := r.occupy(c) // This sends the next two calls to the second replica.
	second := carrying("pid", lent)
	given, err := c.Do(r.ctx, &message{Op: "give"})
	r.ok(err)
	finish()
	equal(r, "the process for a call with no handle", r.pid(c), r.replicas("i")[0].PID)
	equal(r, "the process for the plugin's handle", carrying("pid", given.GetReaders()[0]), second)
	equal(r, "the bytes read from the host's handle", carrying("read", lent), len("lent"))

	reader, err := goplugin.OpenReader(r.ctx, peer, given.GetReaders()[0])
	r.ok(err)
	data, err := io.ReadAll(reader)
	r.ok(errors.Join(err, reader.Close()))
	equal(r, "what the plugin gave", string(data), "a 1.0.0")
}

func TestReplicaRestartsByItself(t *testing.T) {
	resume := make(chan struct{})
	var starts atomic.Int32
	r, c := replicated(t, goplugin.WithStartHook(func(ctx context.Context, _ goplugin.Peer) error {
		if starts.Add(1) > 2 {
			select {
			case <-resume:
			case <-ctx.Done():
			}
		}
		return nil
	}))
	before := r.replicas("i")
	r.ok(syscall.Kill(before[0].PID, syscall.SIGKILL))
	r.awaitEnd("i[0]", goplugin.ReasonCrashed)
	r.eventually("the restart has begun", func() bool { return starts.Load() == 3 })
	defer r.occupy(c)()
	equal(r, "the process for a call meanwhile", r.pid(c), before[1].PID)
	close(resume)
	r.eventually("the first replica takes calls again", func() bool { return r.pid(c) != before[1].PID })
	equal(r, "the restarts", fmt.Sprint(r.replicas("i")[0].Restarts, r.replicas("i")[1].Restarts), "1 0")
}

func (r *rig) awaitIdleReplica() {
	r.Helper()
	r.eventually("the unused replica has stopped", func() bool {
		return slices.ContainsFunc(r.replicas("i"), func(s pluginset.Stats) bool {
			return s.State == goplugin.StateIdle && s.Processes == 0
		})
	})
}

func TestReplicaIdlesByItself(t *testing.T) {
	r, c := replicated(t, goplugin.WithIdleTimeout(50*time.Millisecond))
	defer r.occupy(c)()
	r.awaitIdleReplica()
	defer r.occupy(c)()
	equal(r, "the processes once both are needed", r.replicas("i")[0].Processes+r.replicas("i")[1].Processes, 2)
}

func TestReplicaThatCannotStartFailsNoCall(t *testing.T) {
	var full atomic.Bool
	var refusals atomic.Int32
	r, c := replicated(t, goplugin.WithIdleTimeout(50*time.Millisecond),
		goplugin.WithStartHook(func(context.Context, goplugin.Peer) error {
			if !full.Load() {
				return nil
			}
			refusals.Add(1)
			return errors.New("there is room for one")
		}))
	defer r.occupy(c)()
	r.awaitIdleReplica()
	full.Store(true)
	r.answers(c, "a 1.0.0")
	equal(r, "the refused starts", refusals.Load(), 1)
}

func TestEndlessStreamFollowsAnUpgradeOfEachReplica(t *testing.T) {
	r, c := replicated(t)
	defer r.load(c)()
	_, ended := r.follow(c, "")
	r.put("a", "2.0.0")
	r.ok(r.set.Refresh(r.ctx))
	r.is(<-ended, goplugin.ErrDrained)
	var canceled int64
	for _, replica := range r.replicas("i") {
		equal(r, "a replica's version and starts", fmt.Sprint(replica.Version, " ", replica.Starts), "2.0.0 2")
		equal(r, "a replica's failed calls", replica.Calls.Failed, 0)
		canceled += replica.Calls.Canceled
	}
	equal(r, "the calls that count as canceled", canceled, 1)
	identity, ended := r.follow(c, "")
	equal(r, "who has the stream when it is opened again", identity, "a 2.0.0")
	r.start(pluginset.Instance{Name: "i", Plugin: "a"})
	r.is(<-ended, goplugin.ErrDrained)
}

func TestDrainTimeoutBoundsAReplacedInstance(t *testing.T) {
	r, c := replicated(t, goplugin.WithDrainTimeout(time.Millisecond))
	_, ended := r.follow(c, "stubbornly")
	r.start(pluginset.Instance{Name: "i", Plugin: "a"})
	r.is(<-ended, goplugin.ErrDrained)
}
