package blackbox_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

var fullSoak = flag.Bool("soak", false, "run TestSoak at full size: 64 callers, 200 kills and 20 reloads")

func TestSoak(t *testing.T) {
	callers, kills, reloads := 16, 10, 2
	if *fullSoak {
		callers, kills, reloads = 64, 200, 20
	}
	r := newRig(t)
	r.ctx = t.Context()
	starts := make(chan int, 1)
	client, plugin, err := probev1plugin.LaunchProbe(r.ctx, self(), mode(""), quickRestart(kills), serving(newProbe()),
		goplugin.WithLogger(slog.New(slog.DiscardHandler)),
		goplugin.WithEventHandler(func(e goplugin.Event) {
			if e.Kind == started {
				starts <- e.PID
			}
		}))
	r.ok(err)
	defer plugin.Close()
	pid := receive(r, starts)
	r.do(client, callback(nil))
	descriptors, goroutines := countDescriptors(), runtime.NumGoroutine()

	var answered, failed, onLanes atomic.Int64
	var stop atomic.Bool
	var running sync.WaitGroup
	progress := make(chan struct{})
	for caller := range callers {
		running.Go(func() {
			for random := rand.New(rand.NewPCG(1, uint64(caller))); !stop.Load(); {
				err := soakCall(r.ctx, client, plugin, random)
				if _, isCrash := errors.AsType[*goplugin.CrashError](err); isCrash || errors.Is(err, goplugin.ErrInvalidHandle) {
					failed.Add(1)
					continue
				} else if err != nil {
					t.Errorf("an untyped error or a wrong answer: %v", err)
				}
				answered.Add(1)
				select {
				case progress <- struct{}{}:
				default:
				}
			}
		})
	}
	random, most := rand.New(rand.NewPCG(2, 0)), 0
	for _, turn := range random.Perm(kills + reloads) {
		for range random.IntN(300) {
			receive(r, progress)
		}
		_, carried := lanesOf(plugin).Stats()
		onLanes.Add(int64(carried))
		most = max(most, countDescriptors())
		if turn < kills {
			r.kill(pid)
		} else {
			r.ok(plugin.Reload(r.ctx, self()))
		}
		pid = receive(r, starts)
	}
	stop.Store(true)
	running.Wait()

	// A fresh process, used as the first was, must cost what the first did.
	r.ok(plugin.Reload(r.ctx, self()))
	receive(r, starts)
	r.do(client, callback(nil))
	r.eventually("the counts are back where they began", func() error {
		if d, g := countDescriptors(), runtime.NumGoroutine(); d > descriptors || g > goroutines {
			return fmt.Errorf("%d descriptors and %d goroutines, up from %d and %d", d, g, descriptors, goroutines)
		}
		return nil
	})
	atMost(r, "the most descriptors open at once", most, descriptors+lane.MaxLanes+4)
	above(r, "the calls that a kill interrupted", failed.Load(), 0)
	above(r, "the calls that took a lane", onLanes.Load(), 0)
	t.Logf("%d calls answered, %d typed errors, %d calls on lanes; %d descriptors (%d at most) and %d goroutines, before and after",
		answered.Load(), failed.Load(), onLanes.Load(), descriptors, most, goroutines)
}

// soakCall makes a call of a random kind, and checks its answer.
func soakCall(ctx context.Context, client probev1plugin.Probe, plugin *goplugin.Plugin, random *rand.Rand) error {
	want := random.Int64N(1000)
	call, req := client.Do, &message{Number: want}
	switch random.IntN(8) {
	case 0:
		return exerciseClient(ctx, client)
	case 1:
		call = client.Repeatable
	case 2:
		req = callback(req)
	case 3:
		handle, lease, err := goplugin.ShareReader(ctx, plugin, strings.NewReader(strings.Repeat("x", int(want))))
		if err != nil {
			return err
		}
		defer lease.Release()
		req = &message{Op: "read", Readers: readers(handle)}
	}
	resp, err := call(ctx, req)
	if err == nil && resp.GetNumber() != want {
		return fmt.Errorf("got %d, want %d", resp.GetNumber(), want)
	}
	return err
}
