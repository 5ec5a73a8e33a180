//go:build unix

package install_test

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/install/stage"
)

var methods = map[string]method{"install": installing, "upgrade": upgrading, "remove": removing}

func init() { children["installer"] = childInstaller }

// childInstaller takes a source, a method and plugins as its arguments. It kills itself
// at the step that DIE_AT counts to, and cannot write a file that is larger than DISK.
func childInstaller() {
	var mu sync.Mutex
	left, _ := strconv.Atoi(os.Getenv("DIE_AT"))
	step := func() {
		mu.Lock()
		defer mu.Unlock()
		if left--; left == 0 {
			log.Print(syscall.Kill(os.Getpid(), syscall.SIGKILL))
			select {}
		}
	}
	var limit syscall.Rlimit
	if _, err := fmt.Sscan(os.Getenv("DISK"), &limit.Cur); err == nil {
		limit.Max = limit.Cur
		if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
			log.Fatal(err)
		}
	}
	stage.AfterRename = step
	installer := install.Installer{Dir: "plugins", Prefix: "acme-", Platform: linux, From: os.Args[1], Offline: true, Progress: func(install.Event) { step() }}
	if _, err := methods[os.Args[2]](installer, context.Background(), os.Args[3:]...); err != nil {
		log.Fatal(err)
	}
}

func (p *project) child(setting string, args ...string) (output string, _ error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(p.t.Context(), self, append([]string{p.From}, args...)...)
	cmd.Dir, cmd.Env = p.root, append(os.Environ(), "INSTALL_TEST_CHILD=installer", "GORACE=atexit_sleep_ms=0", setting)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// view is what hosts see of both plugins. It fails if a host with no lock could see part of a package.
func (p *project) view() string {
	p.t.Helper()
	unlocked := discovery.Finder{Prefix: p.Prefix, Dirs: []string{p.Dir}, Platform: p.Platform}
	warnings, err := unlocked.Warnings()
	must(p.t, err)
	equal(p.t, "the warnings of discovery", strings.Join(warnings, "\n"), "")
	all, err := unlocked.List()
	must(p.t, err)
	for _, found := range all {
		read(p.t, filepath.Join(filepath.Dir(found.Path), "lib", "dependency"))
	}
	var view []string
	for _, name := range []string{store, notify} {
		switch found, err := p.find(name); {
		case errors.Is(err, discovery.ErrNotLocked):
			view = append(view, "none")
		case errors.Is(err, discovery.ErrChecksum):
			view = append(view, "damaged")
		default:
			must(p.t, err)
			view = append(view, found.Version)
		}
	}
	return strings.Join(view, " ")
}

func TestAKillAtAnyStepLeavesTheOldStateOrTheNew(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	m.publish(store, "1.1.0")
	m.publish(notify, "1.0.0")
	for _, test := range []struct {
		args          []string
		before, after string
	}{
		{[]string{"upgrade", store + "@^1", notify}, "1.0.0 none", "1.1.0 1.0.0"},
		{[]string{"install"}, "damaged none", "1.0.0 none"},
		{[]string{"remove", store}, "1.0.0 none", "none none"},
	} {
		t.Run(test.args[0], func(t *testing.T) {
			t.Parallel()
			var finished []string
			for step, killed := 1, true; killed; step++ {
				p := newProject(t, m.dir)
				program := p.install("installed 1.0.0", store+"@1.0.0")[0].Path
				if strings.HasPrefix(test.before, "damaged") {
					write(t, program, "damaged")
				}
				output, err := p.child(fmt.Sprint("DIE_AT=", step), test.args...)
				if killed = err != nil; killed && !strings.Contains(err.Error(), "killed") || !killed && step == 1 {
					t.Fatalf("step %d: the child ended with %v, want it killed: %s", step, err, output)
				}
				if got := p.view(); got != test.after && (got != test.before || !killed) {
					t.Fatalf("after step %d hosts see %q, want %q or %q", step, got, test.before, test.after)
				}
				write(t, filepath.Join(p.root, ".tmp-goplugin.lock123"), "a lock that was being written")
				if _, err := methods[test.args[0]](p.Installer, t.Context(), test.args[1:]...); err != nil && !errors.Is(err, install.ErrNotFound) {
					t.Fatalf("the next command after step %d: %v", step, err)
				}
				equal(t, "what hosts see after the next command", p.view(), test.after)
				finished = append(finished, p.state())
			}
			for step, state := range finished {
				if strings.Contains(state, "/.") || strings.Contains(state, "\n.") {
					t.Errorf("the command after step %d left hidden files:\n%s", step+1, state)
				}
			}
		})
	}
}

func TestNoKillLosesAForeignFile(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	for _, args := range [][]string{{"install"}, {"remove", store}} {
		t.Run(args[0], func(t *testing.T) {
			t.Parallel()
			for step, killed := 1, true; killed; step++ {
				p := newProject(t, m.dir)
				write(t, filepath.Join(p.install("installed 1.0.0", store)[0].Path, "..", "state.db"), "precious")
				_, err := p.child(fmt.Sprint("DIE_AT=", step), args...)
				killed = err != nil && strings.Contains(err.Error(), "killed")
				_, err = p.Install(t.Context(), store)
				must(t, err)
				contains(t, filesIn(t, filepath.Join(p.Dir, ".goplugin-set-aside")), "state.db=precious")
			}
		})
	}
}

// A limit on the size of a file makes writes fail as a full disk does, and needs no privilege.
func TestAFullDiskChangesNothing(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	m.publish(store, "1.1.0")
	m.publish(notify, "1.0.0")
	var padded bytes.Buffer
	writer := zip.NewWriter(&padded)
	file, err := writer.Create("acme-notify")
	must(t, err)
	_, err = file.Write(make([]byte, 10_000))
	must(t, errors.Join(err, writer.Close()))
	write(t, m.path(notify, nameOf(notify, "1.0.0").Archive(linux)), padded.String())
	m.index(notify, "1.0.0")

	p := newProject(t, m.dir)
	p.install("installed 1.0.0", store+"@1.0.0")
	write(t, p.LockFile, read(t, p.LockFile)+"# "+strings.Repeat("long ", 4000)+"\n")
	before := p.state()
	for size, failing := range map[int]string{100: "package.zip", 5_000: "acme-notify", 15_000: "goplugin.lock"} {
		output, err := p.child(fmt.Sprint("DISK=", size), "upgrade", store+"@^1", notify)
		wantError(t, err, nil, "exit status 1")
		contains(t, output, failing, "file too large")
		equal(t, "the files after failing to write "+failing, p.state(), before)
	}
	_, err = p.child("DISK=15000", "remove", store)
	wantError(t, err, nil, "exit status 1")
	equal(t, "the files after failing to remove", p.state(), before)
}

func TestInstallsAtOnceLoseNothing(t *testing.T) {
	m := newMirror(t)
	p := newProject(t, m.dir)
	var addresses []string
	for i := range 4 {
		addresses = append(addresses, fmt.Sprint("example.com/acme/plugin", i))
		m.publish(addresses[i], "1.0.0")
	}
	m.publish(store, "1.0.0")
	var group sync.WaitGroup
	for _, address := range addresses {
		group.Go(func() {
			if output, err := p.child("", "install", address, store); err != nil {
				t.Errorf("install %s: %v: %s", address, err, output)
			}
		})
	}
	group.Wait()
	for _, address := range append(addresses, store) {
		p.runs(address, "1.0.0")
	}
}

func TestAnInstallWaitsForAnotherThatSharesItsLock(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	m.publish(notify, "1.0.0")
	first, second := newProject(t, m.dir), newProject(t, m.dir)
	second.LockFile = first.LockFile
	first.Progress = func(install.Event) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		second.Logger = slog.New(slog.NewTextHandler(onWrite(cancel), nil)) // Its only warning is that it waits.
		if _, err := second.Install(ctx, notify); !errors.Is(err, context.Canceled) {
			t.Errorf("an install during another returned %v, want it to wait until it is canceled", err)
		}
	}
	first.install("installed 1.0.0", store)
	second.install("installed 1.0.0", notify)
	first.runs(store, "1.0.0")
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestFilesThatAreRightAreNotReplaced(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	p := newProject(t, m.dir)
	program := p.install("installed 1.0.0", store)[0].Path
	before, err := os.Stat(program)
	must(t, errors.Join(err, os.Remove(p.LockFile)))
	p.install("installed 1.0.0", store)
	after, err := os.Stat(program)
	must(t, err)
	equal(t, "whether the program is the same file", os.SameFile(before, after), true)
}
