//go:build unix

package pluginset_test

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// overlap is a host service that keeps each plugin busy without a break. A call of it returns only
// when the next has arrived from the same plugin, or when none has for a while.
type overlap struct {
	probev1plugin.UnimplementedProbe
	batons map[string]chan struct{}
}

func (o overlap) Do(_ context.Context, req *message) (*message, error) {
	baton := o.batons[req.GetText()]
	select {
	case baton <- struct{}{}:
	default:
	}
	select {
	case <-baton:
	case <-time.After(300 * time.Millisecond):
	}
	return req, nil
}

// keepBusy makes overlapping calls, each of which lends a handle, until the test ends.
func (r *rig) keepBusy(name string) {
	c := r.get(name)
	peer, err := r.set.Peer(r.ctx, name)
	r.ok(err)
	done, cancel := context.WithCancel(r.ctx)
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() {
			for done.Err() == nil {
				handle, lease, err := goplugin.ShareReader(r.ctx, peer, strings.NewReader(""))
				if err == nil {
					_, err = c.Do(done, &message{Op: "callback", Text: name, Readers: []*gopluginpb.ReaderHandle{handle}})
					lease.Release()
				}
				if err != nil && done.Err() == nil {
					r.Errorf("a call to %s failed: %v", name, err)
					return
				}
			}
		})
	}
	r.Cleanup(func() {
		cancel()
		callers.Wait()
	})
	r.awaitCalls(name)
}

func (r *rig) awaitCalls(name string) {
	before := r.stats(name).Calls.Succeeded
	r.eventually(name+" takes calls", func() bool { return r.stats(name).Calls.Succeeded > before+10 })
}

func newCrowd(t *testing.T) *rig {
	r := newRig(t)
	host := overlap{batons: map[string]chan struct{}{}}
	for _, name := range []string{"a", "b", "c"} {
		r.put(name, "1.0.0")
		host.batons[name] = make(chan struct{})
	}
	r.open(config{MaxLive: 2}, goplugin.WithHostServices(probev1plugin.BindProbe(host)))
	return r
}

func TestOverlappingCallsLeaveAThirdPluginATurn(t *testing.T) {
	r := newCrowd(t)
	r.keepBusy("a")
	r.keepBusy("b")
	r.answers(r.get("c"), "c 1.0.0")
	r.awaitCalls("a")
	r.awaitCalls("b")
}

func TestPluginWithAnOpenStreamIsNotDetained(t *testing.T) {
	r := newCrowd(t)
	a := r.get("a")
	finishA, finishB := r.occupy(a), r.occupy(r.get("b"))
	waiting := make(chan error, 1)
	go func() { waiting <- errOf(r.set.Get(r.ctx, "c")) }()

	// A detained call is queued for at least a second. Any other is queued only for a moment.
	stop := r.load(a)
	for queued, turn := 0, time.After(1200*time.Millisecond); turn != nil; {
		select {
		case <-turn:
			turn = nil
		case <-time.After(50 * time.Millisecond):
		}
		queued = (queued + 1) * r.stats("a").Queued
		if queued > 8 {
			t.Fatal("a call was detained, although the plugin cannot fall idle")
		}
	}
	stop()
	finishB()
	r.ok(<-waiting)
	finishA()
}

func TestEvictionLeavesTimeToOpenAHandle(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.put("b", "1.0.0")
	r.open(config{MaxLive: 1})
	a, b := r.get("a"), r.get("b")
	peer, err := r.set.Peer(r.ctx, "a")
	r.ok(err)
	for range 5 {
		finish := r.occupy(a)
		waiting := make(chan error, 1)
		go func() { waiting <- errOf(b.Do(r.ctx, &message{})) }()
		r.eventually("b waits for a place", func() bool { return r.stats("b").Queued == 1 })
		resp, err := a.Do(r.ctx, &message{Op: "give"})
		r.ok(err)
		finish()
		r.stats("a") // An eviction that had begun would now have reached the supervisor.

		reader, err := goplugin.OpenReader(r.ctx, peer, resp.GetReaders()[0])
		r.ok(err)
		text, err := io.ReadAll(reader)
		r.ok(err)
		equal(r, "the text", string(text), "a 1.0.0")
		r.ok(reader.Close())
		r.ok(<-waiting)
	}
}
