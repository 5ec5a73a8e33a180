//go:build unix

package pluginset_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
)

var fullSoak = flag.Bool("soak", false, "run TestSoak at full size: 16 callers through 400 upgrades, kills and lulls")

// soaked is a plugin whose versions are 1.0.N.
type soaked struct {
	name string
	// Any answer must come from a version between these two.
	confirmed, installed atomic.Int64
}

func TestSoak(t *testing.T) {
	callers, turns := 4, 16
	if *fullSoak {
		callers, turns = 16, 400
	}
	r := newRig(t)
	r.ctx = t.Context()
	plugins := []*soaked{{name: "a"}, {name: "b"}, {name: "c"}, {name: "d"}}
	for _, p := range plugins {
		r.put(p.name, "1.0.0")
	}
	r.open(config{Watch: true, MaxLive: len(plugins) - 1, IdleTimeout: 50 * time.Millisecond},
		goplugin.WithRestart(goplugin.RestartPolicy{MaxRestarts: turns, MinBackoff: time.Millisecond, MaxBackoff: 5 * time.Millisecond}))

	var answered, cutOff atomic.Int64
	var stop atomic.Bool
	var killed sync.Map
	var lull sync.RWMutex
	var running sync.WaitGroup
	finish := func() {
		stop.Store(true)
		running.Wait()
	}
	defer finish()
	for caller := range callers {
		running.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(caller)))
			for p := plugins[0]; !stop.Load() && !t.Failed(); {
				if random.IntN(30) == 0 {
					p = plugins[random.IntN(len(plugins))]
				}
				lull.RLock()
				err := r.soakCall(p, random)
				lull.RUnlock()
				crash, isCrash := errors.AsType[*goplugin.CrashError](err)
				switch {
				case err == nil:
					answered.Add(1)
				case isCrash && has(&killed, crash.PID), errors.Is(err, goplugin.ErrInvalidHandle) && has(&killed, p):
					cutOff.Add(1)
				default:
					t.Errorf("a wrong answer, or an error that no kill explains: %v", err)
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(2, 0))
	for turn := 0; turn < turns && !t.Failed(); turn++ {
		before, p := answered.Load(), plugins[random.IntN(len(plugins))]
		r.eventually("the callers get on", func() bool { return answered.Load() > before+20 || t.Failed() })
		switch turn % 4 {
		case 0:
			version := fmt.Sprint("1.0.", p.installed.Add(1))
			r.put(p.name, version)
			r.eventually("the upgrade runs", func() bool {
				resp, err := r.get(p.name).Do(r.ctx, &message{})
				return err == nil && resp.GetText() == p.name+" "+version
			})
			p.confirmed.Store(p.installed.Load())
		case 1, 2:
			r.get(p.name)
			if pid := r.stats(p.name).PID; pid != 0 {
				killed.Store(pid, true)
				killed.Store(p, true)
				_ = syscall.Kill(pid, syscall.SIGKILL) // It may have been stopped just now.
			}
		case 3:
			func() {
				lull.Lock()
				defer lull.Unlock()
				r.eventually("every plugin is idle", func() bool { return r.live() == 0 && len(r.running()) == 0 })
			}()
		}
	}
	finish()

	for _, stats := range r.set.Stats() {
		equal(r, "the calls in flight and queued of "+stats.Name, stats.InFlight+stats.Queued, 0)
	}
	ends := map[goplugin.Reason]int{}
	for _, reason := range []goplugin.Reason{goplugin.ReasonIdle, goplugin.ReasonEvicted, goplugin.ReasonCrashed, goplugin.ReasonReloaded} {
		ends[reason] = r.count(func(e goplugin.Event) bool { return e.Reason == reason })
	}
	if ends[goplugin.ReasonIdle] == 0 || ends[goplugin.ReasonEvicted] == 0 || ends[goplugin.ReasonCrashed] == 0 {
		t.Errorf("the processes ended as %v, want idle stops, evictions and crashes among them", ends)
	}
	t.Logf("%d calls answered and %d cut off by a kill; the processes ended as %v", answered.Load(), cutOff.Load(), ends)
}

func has(set *sync.Map, key any) bool {
	_, found := set.Load(key)
	return found
}

// soakCall makes a call of a random kind, and checks its answer.
func (r *rig) soakCall(p *soaked, random *rand.Rand) error {
	oldest, want := p.confirmed.Load(), random.Int64N(1000)
	c, err := r.set.Get(r.ctx, p.name)
	if err != nil {
		return err
	}
	var resp *message
	switch req := (&message{Number: want}); random.IntN(6) {
	case 0:
		err = c.Both(r.ctx, func() (next *message, _ error) {
			if next, req = req, nil; next == nil {
				return nil, io.EOF
			}
			return next, nil
		}, func(m *message) error {
			resp = m
			return nil
		})
	case 1:
		resp, err = r.readThroughHandle(p.name, c, strings.Repeat("x", int(want)))
	default:
		resp, err = c.Do(r.ctx, req)
	}
	if err != nil {
		return err
	}
	var version int64
	if _, err := fmt.Sscanf(resp.GetText(), p.name+" 1.0.%d", &version); err != nil || resp.GetNumber() != want || version < oldest || version > p.installed.Load() {
		return fmt.Errorf("the answer is %v, want the number %d from %s 1.0.%d or later", resp, want, p.name, oldest)
	}
	return nil
}

func (r *rig) readThroughHandle(name string, c client, text string) (*message, error) {
	peer, err := r.set.Peer(r.ctx, name)
	if err != nil {
		return nil, err
	}
	handle, lease, err := goplugin.ShareReader(r.ctx, peer, strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	return c.Do(r.ctx, &message{Op: "read", Readers: []*gopluginpb.ReaderHandle{handle}})
}
