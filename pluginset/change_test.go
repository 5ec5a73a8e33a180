//go:build unix

package pluginset_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/pluginset"
)

func TestChangeThatKeepsSizeAndTimeIsNoticed(t *testing.T) {
	r := newRig(t)
	path := r.path("a", "1.0.0")
	r.write(path, script("old"))
	r.open(config{})
	a := r.get("a")
	before, err := os.Stat(path)
	r.ok(err)
	r.ok(os.WriteFile(path, []byte(script("new")), 0o755))
	r.ok(os.Chtimes(path, before.ModTime(), before.ModTime()))
	r.ok(r.set.Refresh(r.ctx))
	r.answers(a, "new")
	r.ok(r.set.Refresh(r.ctx))
	equal(r, "the starts after a refresh that found no change", r.stats("a").Starts, 2)
}

func TestStartNoticesAFileThatWasReplacedWithNoRefresh(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.open(config{})
	a := r.get("a")
	r.write(r.path("a", "1.0.0"), script("replaced"))
	r.says(errOf(a.Do(r.ctx, &message{Op: "exit"})), "crashed")
	r.answers(a, "replaced")
}

// limitDescriptors leaves the process no descriptor to open, until restore is called.
func (r *rig) limitDescriptors() (restore func()) {
	var limit syscall.Rlimit
	r.ok(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	r.ok(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	restore = func() { r.ok(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
	r.Cleanup(restore)
	return restore
}

func TestUpgradeDuringAShortageOfDescriptors(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	staged := filepath.Join(t.TempDir(), "staged")
	r.write(staged, script("a 2.0.0"))
	r.open(config{Watch: true})
	a := r.get("a")

	restore := r.limitDescriptors()
	r.ok(os.Rename(staged, r.path("a", "2.0.0")))
	r.eventually("the failure is logged", func() bool { return r.logged("too many open files") > 0 })
	restore()
	r.comesToAnswer(a, "a 2.0.0")
}

func TestUpgradeWhoseStartFailsOnceIsTriedAgain(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	var starts atomic.Int32
	r.open(config{}, goplugin.WithStartHook(func(context.Context, goplugin.Peer) error {
		if starts.Add(1) == 2 {
			return errors.New("the database is down")
		}
		return nil
	}))
	a := r.get("a")
	r.put("a", "2.0.0")
	r.says(r.set.Refresh(r.ctx), "the database is down")
	r.says(r.stats("a").Err, "the database is down")
	r.comesToAnswer(a, "a 2.0.0")
	r.eventually("the error is gone", func() bool { return r.stats("a").Err == nil })
	equal(r, "the number of warnings", r.logged(keptOld), 1)
}

func TestOpenIsLinearInLinks(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	links := 0
	allocationsWith := func(total int) float64 {
		for ; links < total; links++ {
			r.ok(os.Symlink(".", filepath.Join(r.dir, fmt.Sprint("link", links))))
		}
		return testing.AllocsPerRun(1, func() {
			r.open(config{Watch: true})
			r.ok(r.set.Close())
		})
	}
	if few, many := allocationsWith(3), allocationsWith(6); many > 2*few {
		t.Errorf("Open made %v allocations with 3 links and %v with 6, want at most twice as many", few, many)
	}
}

func TestEachRefusesANilFunction(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.open(config{})
	r.says(pluginset.Each[client, int](r.ctx, r.set, nil)[0].Err, "nil function")
	equal(r, "the starts", r.stats("a").Starts, 0)
}
