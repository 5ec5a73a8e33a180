//go:build linux && !goplugin_portable

package blackbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// region is one mapping of shared memory in a process.
type region struct {
	start, residentKiB int64
	flags              string
}

var regionPattern = regexp.MustCompile(`(?ms)^([0-9a-f]+)-[^\n]*/memfd:goplugin-lane.*?^Rss: +(\d+) kB.*?^VmFlags:([^\n]*)`)

func regionsOf(pid int) (regions []region) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	must(err)
	for _, match := range regionPattern.FindAllStringSubmatch(string(text), -1) {
		start, _ := strconv.ParseInt(match[1], 16, 64)
		resident, _ := strconv.ParseInt(match[2], 10, 64)
		regions = append(regions, region{start, resident, match[3]})
	}
	return regions
}

func init() {
	moreTraits["no-shared-memory"] = func(*probe) []goplugin.ServeOption { return []goplugin.ServeOption{goplugin.WithoutSharedMemory()} }
	moreOps["childs-view"] = func(*probe, context.Context, *message) (*message, error) {
		view, err := childsView()
		return &message{Text: view}, err
	}
	// From now on the plugin writes random bytes all over its regions, and most often into their headers.
	moreOps["scribble"] = func(_ *probe, _ context.Context, req *message) (*message, error) {
		memory, err := os.OpenFile("/proc/self/mem", os.O_WRONLY, 0)
		go func() {
			for random := rand.New(rand.NewPCG(uint64(req.GetNumber()), 0)); ; {
				for _, r := range regionsOf(os.Getpid()) {
					offset := pick(random, (1+random.IntN(6))*128+random.IntN(32), (1+random.IntN(6))*128+random.IntN(12), (1+random.IntN(8))<<16+random.IntN(32))
					_, _ = memory.WriteAt([]byte{pick(random, 0, 1, 2, 5, 0xff, byte(random.Int()))}, r.start+int64(offset)) // The region may have gone.
				}
			}
		}()
		return req, err
	}
}

// childsView returns the mappings and the descriptors of a new child of this process.
func childsView() (string, error) {
	out, err := exec.Command("/bin/sh", "-c", "cat /proc/$$/maps; ls -l /proc/$$/fd").Output()
	return string(out), err
}

func newSharedRig(t *testing.T) *rig {
	t.Helper()
	r := newRig(t)
	r.onLane, r.shared = true, true
	r.Cleanup(func() {
		r.eventually("the host has unmapped every region", func() error { return countIs("regions", len(regionsOf(os.Getpid())), 0) })
	})
	return r
}

func countIs(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("there are %d %s, want %d", got, what, want)
	}
	return nil
}

// awaitRegions waits for the lanes in both directions.
func (r *rig) awaitRegions(client probev1plugin.Probe, plugin *goplugin.Plugin) {
	r.eventually("both sides have a lane", func() error {
		r.do(client, &message{Op: "warm"})
		return countIs("regions", len(regionsOf(plugin.PID())), 2)
	})
}

func TestSharedMemoryIsLazyAndPrivate(t *testing.T) {
	r := newSharedRig(t)
	client, plugin, err := probev1plugin.LaunchProbe(r.ctx, self(), mode(""))
	r.ok(err)
	defer plugin.Close()
	r.do(client, &message{})
	equal(r, len(regionsOf(plugin.PID())), 0)

	r.ok(r.warm(r.ctx, plugin))
	r.awaitRegions(client, plugin)
	for _, pid := range []int{os.Getpid(), plugin.PID()} {
		for _, region := range regionsOf(pid) {
			r.check(strings.Contains(region.flags, " dc"), "a forked child of process %d would keep a region, whose flags are%s", pid, region.flags)
		}
	}
	hosts, err := childsView()
	r.ok(err)
	for _, view := range []string{hosts, r.do(client, &message{Op: "childs-view"}).GetText()} {
		r.check(strings.Contains(view, "[stack]") && !strings.Contains(view, "goplugin-lane"), "a child has a region, or listed nothing:\n%s", view)
	}
}

func TestSharedMemoryNeedsBothSidesAndTLS(t *testing.T) {
	for name, test := range map[string]struct {
		traits string
		option goplugin.LaunchOption
	}{
		"the host declines":    {"", goplugin.WithoutSharedMemory()},
		"the plugin declines":  {"no-shared-memory", goplugin.WithLaunchOptions()},
		"there is no TLS":      {"", goplugin.WithInsecurePlaintext()},
		"the budget is little": {"", goplugin.WithMemoryBudget(1 << 20)},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSharedRig(t)
			client, plugin := r.launch(test.traits, test.option, goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())))
			for range 50 {
				r.do(client, &message{Op: "callback", Inner: &message{}})
			}
			_, carried := lanesOf(plugin).Stats()
			above(r, "the calls on a lane", carried, 49)
			equal(r, len(regionsOf(plugin.PID())), 0)
		})
	}
}

func TestRegionsCountAgainstTheBudget(t *testing.T) {
	const room = 3
	r := newSharedRig(t)
	client, plugin := r.launch("", goplugin.WithMemoryBudget(8*room*shm.RegionSize))
	var callers sync.WaitGroup
	ctx, stop := context.WithCancel(r.ctx)
	for range 2 * room {
		callers.Go(func() {
			for ctx.Err() == nil {
				r.do(client, &message{Op: "warm"})
			}
		})
	}
	r.eventually("further lanes stay on their sockets", func() error {
		shared := lanesOf(plugin).Shared() // This comes first, so that calls in between cannot hide the difference.
		if idle, carried := lanesOf(plugin).Stats(); idle < room+1 && carried < shared+5000 {
			return errors.New("the calls have not outgrown the regions")
		}
		return countIs("regions", len(regionsOf(os.Getpid())), room)
	})
	stop()
	callers.Wait()
	atMost(r, "the regions", len(regionsOf(os.Getpid())), room)
}

func TestRegionGivesItsPagesBack(t *testing.T) {
	r := newSharedRig(t)
	client, plugin := r.launch("")
	resident := func() (total int64) {
		for _, region := range regionsOf(plugin.PID()) {
			total += region.residentKiB
		}
		return total
	}
	data := bytes.Repeat([]byte("0123456789"), 400_000)
	for range 2 {
		// On a loaded machine the pages can be gone before they are counted.
		r.eventually("a large message fills the region", func() error {
			r.check(bytes.Equal(r.do(client, &message{Data: data}).GetData(), data), "the large message came back changed")
			if kib := resident(); kib < 500 {
				return fmt.Errorf("%d KiB are in use", kib)
			}
			return nil
		})
		r.eventually("the pages are free again", func() error {
			if kib := resident(); kib > 64 {
				return fmt.Errorf("%d KiB are in use", kib)
			}
			return nil
		})
	}
}

func TestIdleRegionsUseNoCPU(t *testing.T) {
	r := newSharedRig(t)
	client, plugin := r.launch("", goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())))
	r.awaitRegions(client, plugin)
	// Calls in quick succession are what makes both sides spin.
	for range 200 {
		r.do(client, &message{Op: "callback", Inner: &message{}})
	}
	cpuTime := func() time.Duration {
		var host syscall.Rusage
		r.ok(syscall.Getrusage(syscall.RUSAGE_SELF, &host))
		return time.Duration(host.Utime.Nano()+host.Stime.Nano()) + plugin.Stats().CPUTime
	}
	// The kernel reports a plugin's CPU time in steps of 10 ms, so the limit allows for one step.
	const rest, limit = 500 * time.Millisecond, 20 * time.Millisecond
	r.eventually("both sides are at rest with their regions open", func() error {
		before := cpuTime()
		<-time.After(rest)
		if used := cpuTime() - before; used > limit {
			return fmt.Errorf("%v of rest cost %v of CPU time", rest, used)
		}
		return nil
	})
	above(r, "the regions that are still open", len(regionsOf(plugin.PID())), 1)
}

func TestScribblingPluginFailsOnlyItsOwnCalls(t *testing.T) {
	r := newSharedRig(t)
	honest, _ := r.launch("")
	for seed := range int64(4) {
		client, plugin := r.launch("", goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())), goplugin.WithGracePeriod(time.Millisecond))
		r.awaitRegions(client, plugin)
		err := errOf(client.Do(r.ctx, &message{Op: "scribble", Number: seed}))
		for failures := 0; failures < 10; r.check(r.do(honest, &message{Number: 7}).GetNumber() == 7, "another plugin's call went wrong") {
			if err != nil {
				failures++
			}
			ctx, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond) // A scribble can make a reply seem not to have come.
			err = errOf(client.Do(ctx, &message{Op: "callback", Inner: &message{Data: make([]byte, 100_000*(seed%2))}}))
			cancel()
		}
		_ = plugin.Close() // The plugin may have confused itself too.
	}
}
