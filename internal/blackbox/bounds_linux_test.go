//go:build !goplugin_portable

package blackbox_test

import (
	"context"
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/shm"
)

func TestBurstLeavesNoLanesBehind(t *testing.T) {
	r := newSharedRig(t)
	client, plugin := r.launch("", serving(newProbe()))
	r.awaitRegions(client, plugin)
	before := countDescriptors()
	ctx, stop := context.WithCancel(r.ctx)
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			for ctx.Err() == nil {
				r.do(client, callback(&message{}))
			}
		})
	}
	r.eventually("the burst has opened lanes", func() error {
		opened := countDescriptors() - before
		if opened < 8 {
			return fmt.Errorf("it has opened %d", opened)
		}
		return nil
	})
	stop()
	callers.Wait()
	r.eventually("one lane is left in each direction", func() error {
		return countIs("regions", len(regionsOf(os.Getpid())), 2)
	})
	r.eventually("the descriptors are free again", func() error {
		return countIs("more descriptors", max(countDescriptors()-before, 0), 0)
	})
	r.do(client, callback(&message{}))
}

func TestDrainingProcessesShareAnEighthOfTheBudget(t *testing.T) {
	const budget = 9 << 20
	r := newSharedRig(t)
	client, plugin := r.launch("", serving(newProbe()), goplugin.WithMemoryBudget(budget),
		goplugin.WithGracePeriod(time.Millisecond))
	ctx, endStreams := context.WithCancel(r.ctx)
	defer endStreams()
	var draining []int
	for range 6 {
		draining = append(draining, plugin.PID())
		r.block(ctx, func(ctx context.Context, req *message) (*message, error) {
			return nil, client.Down(ctx, req, discard)
		})
		r.ok(plugin.Reload(r.ctx, self()))
	}
	for _, pid := range draining {
		r.ok(syscall.Kill(pid, 0))
	}
	atMost(r, "the bytes in regions", len(regionsOf(os.Getpid()))*shm.RegionSize, budget/8)
	r.do(client, callback(&message{Data: make([]byte, 2<<20)}))
}
