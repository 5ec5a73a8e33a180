//go:build unix

package pluginset_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/install"
)

const (
	platform = runtime.GOOS + "_" + runtime.GOARCH
	keptOld  = "the one before it stays"
)

func TestWatchFollowsFiles(t *testing.T) {
	r := newRig(t)
	r.dir = filepath.Join(r.dir, "still", "to", "come")
	r.open(config{Watch: true}, goplugin.WithGracePeriod(patience))
	r.put("a", "1.0.0")
	r.comesToHave("a")
	a := r.get("a")
	stop := r.load(a)

	r.put("a", "1.1.0")
	r.comesToAnswer(a, "a 1.1.0")
	equal(r, "the version", r.stats("a").Version, "1.1.0")

	whole := script("a 1.2.0")
	r.ok(os.WriteFile(r.path("a", "1.2.0"), []byte(whole[:len(whole)/2]), 0o755))
	r.eventually("the half-written file is passed over", func() bool { return r.logged(keptOld) == 1 })
	stats := r.stats("a")
	equal(r, "the version, and whether there is an error", fmt.Sprint(stats.Version, " ", stats.Err != nil), "1.1.0 true")
	r.ok(os.WriteFile(r.path("a", "1.2.0"), []byte(whole), 0o755))
	r.comesToAnswer(a, "a 1.2.0")
	r.ok(r.stats("a").Err)

	r.write(r.path("a", "1.3.0"), hanging)
	r.eventually("the hanging file is being tried", func() bool { return r.logged("hanging") > 0 })
	r.write(r.path("a", "1.3.0"), script("mended"))
	r.comesToAnswer(a, "mended")
	r.ok(os.Remove(r.path("a", "1.3.0")))
	r.comesToAnswer(a, "a 1.2.0")
	stop()

	finish := r.occupy(a)
	r.ok(os.RemoveAll(r.dir))
	r.comesToHave()
	r.is(errOf(r.set.Get(r.ctx, "a")), discovery.ErrNotFound)
	r.eventually("new calls are refused", func() bool { return errors.Is(errOf(a.Do(r.ctx, &message{})), discovery.ErrNotFound) })
	finish()
	r.awaitEnd("a", goplugin.ReasonRemoved)
	r.put("a", "2.0.0")
	r.comesToHave("a")
	r.answers(a, "a 2.0.0")
}

func TestWatchFollowsLinksAndOverrides(t *testing.T) {
	r := newRig(t)
	elsewhere := t.TempDir()
	target, override := filepath.Join(elsewhere, "target"), filepath.Join(elsewhere, "build")
	r.put("b", "9.0.0")
	r.write(target, script("first target"))
	r.write(override, script("first build"))
	r.ok(os.Symlink(target, r.path("a", "1.0.0")))
	r.open(config{Watch: true, Finder: discovery.Finder{Overrides: map[string]string{"b": override}}})
	a, b := r.get("a"), r.get("b")
	r.answers(b, "first build")
	r.write(target, script("second target"))
	r.comesToAnswer(a, "second target")
	r.write(override, script("second build"))
	r.comesToAnswer(b, "second build")
}

func TestBrokenFileReplacesNoneThatIsNotRunning(t *testing.T) {
	r := newRig(t)
	r.put("idle", "1.0.0")
	r.put("unused", "1.0.0")
	r.open(config{IdleTimeout: 10 * time.Millisecond})
	idle := r.get("idle")
	awaitIdle := func() {
		r.eventually("it is idle", func() bool { return r.stats("idle").State == goplugin.StateIdle })
	}
	awaitIdle()
	for _, version := range []string{"1.1.0", "1.2.0", "1.3.0", "1.4.0", "1.5.0"} {
		r.write(r.path("idle", version), broken("tried "+version))
		r.write(r.path("unused", version), broken("no database"))
		r.ok(r.set.Refresh(r.ctx))
	}
	equal(r, "the starts that the refreshes caused", r.stats("idle").Starts+r.stats("unused").Starts, 1)
	r.answers(r.get("unused"), "unused 1.0.0")
	began := time.Now()
	r.answers(idle, "idle 1.0.0")
	awaitIdle()
	r.answers(idle, "idle 1.0.0")
	if time.Since(began) < 2*time.Second { // After that, the file is due for a try in the background.
		equal(r, "the tries of the broken file in two wakes", r.logged(`msg="tried 1.5.0"`), 1)
	}

	awaitIdle()
	r.put("idle", "2.0.0")
	r.ok(errors.Join(os.Remove(r.path("idle", "1.0.0")), os.Remove(r.path("unused", "1.5.0"))))
	_ = r.set.Refresh(r.ctx) // The other plugin, if it is still running, reports its next broken file.
	r.answers(idle, "idle 2.0.0")
}

func TestLockDecidesWhatRuns(t *testing.T) {
	r := newRig(t)
	lock := filepath.Join(t.TempDir(), "goplugin.lock")
	r.put("a", "1.0.0")
	r.put("unpinned", "1.0.0")
	r.lock(lock, "a")
	r.open(config{LockFile: lock})
	equal(r, "the names", fmt.Sprint(r.set.Names()), "[a]")
	r.is(errOf(r.set.Get(r.ctx, "unpinned")), discovery.ErrNotLocked)
	a := r.get("a")
	stop := r.load(a)

	r.put("a", "1.1.0")
	r.ok(r.set.Refresh(r.ctx))
	r.answers(a, "a 1.0.0")
	r.lock(lock, "a")
	r.write(r.path("a", "1.1.0"), script("tampered"))
	r.is(r.set.Refresh(r.ctx), discovery.ErrChecksum)
	r.ok(os.Remove(r.path("a", "1.1.0")))
	r.is(r.set.Refresh(r.ctx), discovery.ErrNotFound)
	r.answers(a, "a 1.0.0")
	r.put("a", "1.1.0")
	r.ok(r.set.Refresh(r.ctx))
	r.answers(a, "a 1.1.0")

	r.ok(os.WriteFile(lock, nil, 0o644))
	r.says(r.set.Refresh(r.ctx), "the file is empty")
	r.ok(os.Remove(lock))
	r.is(r.set.Refresh(r.ctx), os.ErrNotExist)
	r.answers(a, "a 1.1.0")
	stop()

	// No refresh comes between this change and the restart.
	r.write(r.path("a", "1.1.0"), script("tampered"))
	r.says(errOf(a.Do(r.ctx, &message{Op: "exit"})), "crashed")
	r.is(errOf(a.Do(r.ctx, &message{})), discovery.ErrChecksum)
}

func TestWatchFollowsTheInstaller(t *testing.T) {
	r := newRig(t)
	const address = "example.com/acme/a"
	mirror, lock := t.TempDir(), filepath.Join(t.TempDir(), "goplugin.lock")
	publish := func(version string) {
		var packed bytes.Buffer
		archive, header := zip.NewWriter(&packed), &zip.FileHeader{Name: prefix + "a_v" + version}
		header.SetMode(0o755)
		program, err := archive.CreateHeader(header)
		r.ok(err)
		r.ok(errors.Join(errOf(fmt.Fprint(program, script(version))), archive.Close()))
		r.write(filepath.Join(mirror, address, prefix+"a_"+version+"_"+platform+".zip"), packed.String())
	}
	installer := install.Installer{Dir: r.dir, Prefix: prefix, LockFile: lock, From: mirror, Logger: slog.New(slog.DiscardHandler)}
	r.open(config{Watch: true, LockFile: lock}, goplugin.WithGracePeriod(patience))

	publish("1.0.0")
	r.ok(errOf(installer.Install(r.ctx, address)))
	r.comesToHave(address)
	a := r.get("a")
	stop := r.load(a)
	publish("1.1.0")
	r.ok(errOf(installer.Upgrade(r.ctx, address)))
	r.comesToAnswer(a, "1.1.0")
	r.ok(errOf(installer.Remove(r.ctx, address+"@1.0.0")))

	// A package that has gained a file is not the pinned one, until the installer has repaired it.
	r.write(filepath.Join(r.dir, address, "1.1.0", platform, "planted"), "")
	r.ok(errOf(installer.Install(r.ctx)))
	r.eventually("the repaired package runs", func() bool { return r.stats(address).Starts == 3 })
	stop()

	finish := r.occupy(a)
	r.ok(errOf(installer.Remove(r.ctx, address)))
	r.comesToHave()
	finish()
	r.awaitEnd(address, goplugin.ReasonRemoved)
}
