//go:build unix

package pluginset_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
)

func TestLaterFileEndsAStartThatHangs(t *testing.T) {
	r := newRig(t)
	r.write(r.path("a", "1.0.0"), hanging)
	r.put("b", "1.0.0")
	r.open(config{MaxLive: 1}, goplugin.WithStartTimeout(time.Hour))
	mend := func(version string, hangs int) {
		t.Helper()
		waiting := make(chan error, 1)
		go func() { waiting <- errOf(r.set.Get(r.ctx, "a")) }()
		r.eventually("the hanging file is being tried", func() bool { return r.logged("hanging") == hangs })
		r.put("a", version)
		r.ok(r.set.Refresh(r.ctx))
		r.ok(<-waiting)
		r.answers(r.get("a"), "a "+version)
	}
	mend("1.1.0", 1)

	r.get("b") // This stops a, so that the next start is a wake.
	r.write(r.path("a", "2.0.0"), hanging)
	r.ok(r.set.Refresh(r.ctx))
	mend("2.1.0", 2)
}

func TestCrashDuringAnUpgradeThatHangs(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.open(config{Watch: true}, goplugin.WithStartTimeout(time.Hour))
	a := r.get("a")
	r.write(r.path("a", "2.0.0"), hanging)
	r.eventually("the hanging file is being tried", func() bool { return r.logged("hanging") > 0 })
	r.says(errOf(a.Do(r.ctx, &message{Op: "exit"})), "crashed")
	r.answers(a, "a 1.0.0")
}

func TestUpgradeFollowsWhenItsWriterClosesIt(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.open(config{})
	a := r.get("a")
	r.put("a", "2.0.0")
	writer, err := os.OpenFile(r.path("a", "2.0.0"), os.O_WRONLY, 0)
	r.ok(err)
	r.is(r.set.Refresh(r.ctx), syscall.ETXTBSY)
	r.answers(a, "a 1.0.0")
	r.ok(writer.Close())
	r.comesToAnswer(a, "a 2.0.0")
	equal(r, "the number of warnings", r.logged(keptOld), 1)
}

func TestWatchFollowsALinkAboveItsDirectory(t *testing.T) {
	r := newRig(t)
	root := t.TempDir()
	release := func(version string) {
		r.dir = filepath.Join(root, version, "lib", "plugins")
		r.put("a", version)
		next := filepath.Join(root, "next")
		r.ok(errors.Join(os.Symlink(version, next), os.Rename(next, filepath.Join(root, "current"))))
		r.dir = filepath.Join(root, "current", "lib", "plugins")
	}
	release("1.0.0")
	r.open(config{Watch: true})
	a := r.get("a")
	release("2.0.0")
	r.comesToAnswer(a, "a 2.0.0")
}

func TestPluginThatLeavesTheLockIsNotFound(t *testing.T) {
	r := newRig(t)
	lock := filepath.Join(t.TempDir(), "lock")
	r.put("a", "1.0.0")
	r.lock(lock, "a")
	r.open(config{LockFile: lock})
	r.lock(lock)
	r.ok(r.set.Refresh(r.ctx))
	r.is(errOf(r.set.Get(r.ctx, "a")), discovery.ErrNotFound)
}

func TestGetThatCannotSucceedFailsAtOnce(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.open(config{}, goplugin.WithStartHook(func(ctx context.Context, _ goplugin.Peer) error { return errOf(r.set.Get(ctx, "a")) }))
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	r.is(errOf(r.set.Get(ended, "a")), context.Canceled)
	equal(r, "the state after a Get whose context had ended", r.stats("a").State, goplugin.StateIdle)
	r.says(errOf(r.set.Get(r.ctx, "a")), "the hook's peer")
}
