//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/family"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

func init() {
	attempts["fork-idlers"] = func(_ string, count int) (err error) {
		for ; count > 0 && err == nil; count-- {
			err = forkIdler()
		}
		return err
	}
	attempts["make-files"] = func(_ string, count int) (err error) {
		for ; count > 0 && err == nil; count-- {
			err = unix.Mknod(filepath.Join(os.TempDir(), fmt.Sprint(count)), unix.S_IFREG|0o600, 0)
		}
		return err
	}
	attempts["fill-file"] = func(name string, mebibytes int) error {
		fd, err := unix.Open(os.ExpandEnv(name), unix.O_CREAT|unix.O_WRONLY, 0o600)
		if err == nil && filepath.Base(name) == "deleted" {
			err = os.Remove(os.ExpandEnv(name))
		}
		return errors.Join(err, unix.Fallocate(fd, 0, 0, int64(mebibytes)<<20))
	}
}

// forkIdler leaves a copy of the process that never runs again.
//
//go:norace
func forkIdler() error {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 {
		return errno
	}
	for pid == 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, 0, 0, 0, 0, 0, 0)
	}
	return nil
}

// TestLeakedThreadsLeaveTheHostRoom limits a user that has no other process.
func TestLeakedThreadsLeaveTheHostRoom(t *testing.T) {
	const variable, limit = "SANDBOX_TEST_LIMITED", 120
	if sandboxtest.Require(t); os.Getenv(variable) == "" {
		if os.Geteuid() != 0 {
			t.Skip("only root can give the test a user of its own")
		}
		user := 60000 + os.Getpid()%4000
		dir := dirOf(t, user)
		cmd := exec.Command(copyOfSelf(t, dir), "-test.run=^"+t.Name()+"$")
		cmd.Dir, cmd.Env = dir, append(os.Environ(), variable+"=yes", "GOMAXPROCS=2")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(user), Gid: uint32(user)}}
		rerun(t, cmd, t.Name())
		return
	}
	must(t, unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: limit, Max: limit}))
	r := launch(t, sandbox.With(sandbox.Policy{}))
	expectError(t, second(r.do("threads", "", limit)), "crashed")

	// A plugin in Go gives its threads back by crashing, so this plugin holds processes instead.
	r = launch(t, sandbox.With(sandbox.Policy{Subprocesses: true}))
	expectError(t, second(r.do("fork-idlers", "", limit)), "temporarily unavailable|crashed")
	var locked sync.WaitGroup
	release := make(chan struct{})
	defer close(release)
	for range limit / 8 { // The runtime aborts if it cannot start a thread.
		locked.Add(1)
		go func() {
			runtime.LockOSThread()
			locked.Done()
			<-release
		}()
	}
	locked.Wait()
}

func TestWatchingAnIdlePluginReadsNothing(t *testing.T) {
	const children = 40
	r := launch(t, confined(t, sandbox.Policy{Memory: 8 << 30, Subprocesses: true}))
	must(t, second(r.do("fork-idlers", "", children)))
	reads := func() int64 {
		counts, err := os.ReadFile("/proc/self/io")
		if err != nil {
			t.Skip(err)
		}
		return family.NumberAfter(counts, "syscr:")
	}
	// The host reads each new child once, so a quiet spell may take a few tries to come.
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		before := reads()
		time.Sleep(450 * time.Millisecond) // This outlasts the longest pause between two looks.
		if reads()-before < children {
			return
		}
	}
	t.Error("the host keeps reading the files of idle processes")
}

func TestCloseWaitsForTheFilesToGo(t *testing.T) {
	option, dir := confined(t, sandbox.Policy{}), shortDir(t)
	t.Setenv("TMPDIR", dir)
	r := launch(t, option)
	must(t, errors.Join(second(r.do("make-files", "", 2000)), r.Close()))
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("%v is left (%v), want nothing", left, err)
	}
}

func TestFilesInMemoryCount(t *testing.T) {
	option := confined(t, sandbox.Policy{Memory: memoryLimit})
	dir, err := os.MkdirTemp("/dev/shm", "sb")
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	t.Setenv("TMPDIR", dir)
	for _, name := range []string{"/dev/shm/named", "$TMPDIR/deleted"} {
		r := launch(t, option)
		must(t, second(r.do("fill-file", "$TMPDIR/small", 1)))
		expectOutgrown(t, r, "fill-file", name)
		must(t, r.Close())
	}
}
