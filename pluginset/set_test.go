//go:build unix

package pluginset_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/pluginset"
)

func TestPluginStartsOnceAtItsFirstUse(t *testing.T) {
	r := newRig(t)
	r.put("b", "1.0.0")
	r.put("a", "1.0.0")
	r.put("a", "1.1.0")
	r.open(config{})
	equal(r, "the names", fmt.Sprint(r.set.Names()), "[a b]")
	equal(r, "the figures before the first use", r.stats("a"), pluginset.Stats{Name: "a", Version: "1.1.0", Stats: goplugin.Stats{State: goplugin.StateIdle}})

	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() {
			if _, err := r.set.Get(r.ctx, "a"); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	a := r.get("a")
	r.answers(a, "a 1.1.0")
	stats := r.stats("a")
	equal(r, "the state, the starts and the calls", fmt.Sprint(stats.State, stats.Starts, stats.Calls.Succeeded), "ready 1 1")
	equal(r, "the starts of the other plugin", r.stats("b").Starts, 0)
	r.is(errOf(r.set.Get(r.ctx, "c")), discovery.ErrNotFound)

	r.ok(r.set.Close())
	r.is(errOf(a.Do(r.ctx, &message{})), goplugin.ErrClosed)
	r.is(errOf(r.set.Get(r.ctx, "b")), goplugin.ErrClosed)
	r.is(r.set.Refresh(r.ctx), goplugin.ErrClosed)
	equal(r, "the processes that ever started", r.count(func(e goplugin.Event) bool { return e.Kind == goplugin.EventStarted }), 1)
}

func TestBadConfigurationSaysWhatToDo(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	garbled := filepath.Join(r.dir, "garbled.lock")
	r.write(garbled, "nonsense")
	for words, change := range map[string]func(*config){
		"no Launch function": func(c *config) { c.Launch = nil },
		"set Finder.Dirs":    func(c *config) { c.Finder.Dirs = []string{""} },
		"keep one":           func(c *config) { c.LockFile, c.Finder.Lock = garbled, new(discovery.Lock) },
		"IdleTimeout is -1s": func(c *config) { c.IdleTimeout = -time.Second },
		"MaxLive is -1":      func(c *config) { c.MaxLive = -1 },
		"garbled.lock:1":     func(c *config) { c.LockFile, c.Watch = garbled, true },
		"must pass on all its options": func(c *config) {
			c.Launch = func(ctx context.Context, path string, _ ...goplugin.LaunchOption) (client, *goplugin.Plugin, error) {
				return probev1plugin.LaunchProbe(ctx, path)
			}
		},
	} {
		c := config{Finder: discovery.Finder{Prefix: prefix, Dirs: []string{r.dir}}, Launch: probev1plugin.LaunchProbe}
		change(&c)
		set, err := pluginset.Open(r.ctx, c)
		if err == nil {
			err = errors.Join(errOf(set.Get(r.ctx, "a")), set.Close())
		}
		r.says(err, words)
	}
}

func TestSlowAndBrokenPluginsHoldUpNoOther(t *testing.T) {
	r := newRig(t)
	r.put("good", "1.0.0")
	r.write(r.path("slow", "1.0.0"), hanging)
	r.write(r.path("broken", "1.0.0"), broken("no database"))
	r.open(config{})

	ctx, cancel := context.WithCancel(r.ctx)
	impatient, patient := make(chan error, 1), make(chan error, 1)
	go func() { impatient <- errOf(r.set.Get(ctx, "slow")) }()
	go func() { patient <- errOf(r.set.Get(r.ctx, "slow")) }()
	r.eventually("the slow plugin is starting", func() bool { return r.logged("hanging") > 0 })
	cancel()
	r.is(<-impatient, context.Canceled)
	equal(r, "the slow plugin's state", r.stats("slow").State, goplugin.StateStarting)

	for range 500 {
		err := errOf(r.set.Get(r.ctx, "broken"))
		if _, ok := errors.AsType[*goplugin.LaunchError](err); !ok {
			t.Fatalf("the error is %v, want a LaunchError", err)
		}
	}
	if tries := r.logged("no database"); tries > 10 {
		t.Errorf("500 requests started the broken plugin %d times, want at most 10", tries)
	}
	r.says(r.stats("broken").Err, "no database")
	r.answers(r.get("good"), "good 1.0.0")

	r.put("broken", "1.0.1")
	r.ok(r.set.Refresh(r.ctx))
	r.answers(r.get("broken"), "broken 1.0.1")
	r.ok(r.set.Close())
	r.is(<-patient, goplugin.ErrClosed)
}

func TestClientOutlastsIdleStopsAndAnyNumberOfCrashes(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.open(config{IdleTimeout: 500 * time.Millisecond},
		goplugin.WithRestart(goplugin.RestartPolicy{MaxRestarts: 1, MinBackoff: time.Millisecond, MaxBackoff: 2 * time.Second}))
	a := r.get("a")
	r.awaitEnd("a", goplugin.ReasonIdle)
	for range 2 {
		r.says(errOf(a.Do(r.ctx, &message{Op: "exit"})), "crashed")
	}
	r.says(errOf(a.Do(r.ctx, &message{})), "gave up after 1 restarts")
	r.eventually("a call starts it again", func() bool { return errOf(a.Do(r.ctx, &message{})) == nil })
	resp, err := a.Do(r.ctx, &message{Op: "env", Text: "OPTION"})
	r.ok(err)
	equal(r, "the option in the fourth process", resp.GetText(), "a")
	equal(r, "the restarts", r.stats("a").Restarts, 1)
}

func TestEachGivesEveryResult(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.put("b", "1.0.0")
	r.write(r.path("c", "1.0.0"), broken("no database"))
	r.open(config{})
	errOwn := errors.New("the function's own")
	var together sync.WaitGroup
	together.Add(2)
	results := pluginset.Each(r.ctx, r.set, func(ctx context.Context, name string, c client) (string, error) {
		together.Done()
		if together.Wait(); name == "b" {
			return "", errOwn
		}
		resp, err := c.Do(ctx, &message{})
		return resp.GetText(), err
	})
	equal(r, "the first result", results[0], pluginset.Result[string]{Name: "a", Value: "a 1.0.0"})
	equal(r, "the second result", results[1], pluginset.Result[string]{Name: "b", Err: errOwn})
	r.says(results[2].Err, "no database")
}

// Each plugin's stream ends only when all of them are closing, which they never would be if they closed in turn.
func TestCloseStopsPluginsSideBySide(t *testing.T) {
	r := newRig(t)
	names := []string{"a", "b", "c"}
	for _, name := range names {
		r.put(name, "1.0.0")
	}
	r.open(config{}, goplugin.WithGracePeriod(10*patience))
	var streams []func()
	for _, name := range names {
		streams = append(streams, r.occupy(r.get(name)))
	}
	closed := make(chan error)
	go func() { closed <- r.set.Close() }()
	for _, name := range names {
		r.eventually(name+" is closing", func() bool { return r.stats(name).State == goplugin.StateClosing })
	}
	for _, finish := range streams {
		finish()
	}
	r.ok(<-closed)
}

func TestThousandInstalledAndTwentyInUse(t *testing.T) {
	r := newRig(t)
	program := func(i int, version string) string {
		return filepath.Join(r.dir, "example.com", "acme", fmt.Sprint("p", i), version, platform, fmt.Sprint(prefix, "p", i))
	}
	for i := range 1000 {
		r.write(program(i, "1.0.0"), script(fmt.Sprint(i)))
	}
	r.open(config{Watch: true, IdleTimeout: time.Hour, MaxLive: 100})
	equal(r, "the number of names", len(r.set.Names()), 1000)
	equal(r, "the number of events after Open", r.count(func(goplugin.Event) bool { return true }), 0)
	for i := range 20 {
		r.answers(r.get(fmt.Sprint("p", i)), fmt.Sprint(i))
	}

	// CPU time does not depend on how busy the machine is. The quietest of a few seconds leaves out what the starts left to do.
	cpuTime := func() time.Duration {
		var usage syscall.Rusage
		r.ok(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	r.eventually("a second of rest costs the host under 5 ms of CPU time", func() bool {
		before := cpuTime()
		<-time.After(time.Second)
		t.Log("a second of rest cost", cpuTime()-before)
		return cpuTime()-before < 5*time.Millisecond
	})

	r.write(program(7, "1.1.0"), script("upgraded"))
	r.comesToAnswer(r.get("Example.com/ACME/p7"), "upgraded")
	r.ok(os.RemoveAll(filepath.Join(r.dir, "example.com", "acme", "p999")))
	r.eventually("the last plugin is gone", func() bool { return !strings.Contains(fmt.Sprint(r.set.Names()), "p999") })
	r.awaitEnd("example.com/acme/p7", goplugin.ReasonReloaded)
	r.eventually("20 processes are live", func() bool { return r.live() == 20 })
}
