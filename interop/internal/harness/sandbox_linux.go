package harness

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

// Sandbox gives the test and its children a temporary directory of their own, and
// returns it. At the end, the test fails if it has left a process, a file there,
// a goroutine or a descriptor. Call Sandbox first, so that its check runs after every other cleanup.
func Sandbox(t *testing.T) string {
	t.Helper()
	t.TempDir() // The first call fixes the parent of every t.TempDir, which must be outside the sandbox.
	dir, err := os.MkdirTemp("", "box")
	Must(t, err)
	t.Setenv("TMPDIR", dir)
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	goroutines, before := goleak.IgnoreCurrent(), descriptors(t)
	t.Cleanup(func() {
		for pid, command := range Processes(t, dir) {
			t.Errorf("process %d is left: %s", pid, command)
			_ = unix.Kill(pid, unix.SIGKILL) // The sandbox's name shows that this test started it.
		}
		left, err := filepath.Glob(filepath.Join(dir, "*"))
		if len(left) > 0 {
			t.Errorf("files are left: %q", left)
		}
		// Under multiplexing, go-plugin keeps a timer for five seconds after each offer.
		theirTimer := goleak.IgnoreTopFunction("github.com/hashicorp/go-plugin.(*GRPCBroker).timeoutWait")
		if err := errors.Join(err, os.RemoveAll(dir), goleak.Find(goroutines, theirTimer)); err != nil {
			t.Error(err)
		}
		if err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil); !errors.Is(err, unix.ECHILD) {
			t.Error("a child has not been waited for")
		}
		for target := range descriptors(t) {
			if !before[target] {
				t.Errorf("a descriptor is left: %s", target)
			}
		}
	})
	return dir
}

// descriptors lists what this process has open, except for the handles with which Go polls and waits.
func descriptors(t *testing.T) map[string]bool {
	t.Helper()
	paths, err := filepath.Glob("/proc/self/fd/*")
	Must(t, err)
	open := map[string]bool{}
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil && !strings.HasPrefix(target, "anon_inode:") {
			open[target] = true
		}
	}
	return open
}

// Processes returns the command lines of the other live processes that name a
// sandbox in their environment or arguments.
func Processes(t *testing.T, sandbox string) map[int]string {
	t.Helper()
	entries, err := os.ReadDir("/proc")
	Must(t, err)
	found := map[int]string{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		// Both files are empty for a process that has ended, or that is another user's.
		env, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "environ"))
		args, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "cmdline"))
		if bytes.Contains(env, []byte("TMPDIR="+sandbox+"\x00")) || bytes.Contains(args, []byte(sandbox+"/")) {
			found[pid] = strings.ReplaceAll(string(args), "\x00", " ")
		}
	}
	return found
}

// AwaitNoFiles waits for a dead host's guard to remove the last file in a sandbox. The guard has an
// environment of its own, so [AwaitEmpty] cannot tell that it belongs to the sandbox.
func AwaitNoFiles(t *testing.T, sandbox string) {
	t.Helper()
	watch, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	Must(t, err)
	events := os.NewFile(uintptr(watch), "inotify")
	defer func() { Must(t, events.Close()) }()
	_, err = unix.InotifyAddWatch(watch, sandbox, unix.IN_DELETE)
	Must(t, errors.Join(err, events.SetReadDeadline(time.Now().Add(patience))))
	for {
		left, err := os.ReadDir(sandbox)
		if Must(t, err); len(left) == 0 {
			return
		}
		if _, err := events.Read(make([]byte, 4096)); err != nil {
			t.Fatalf("%s was not removed: %v", left[0].Name(), err)
		}
	}
}

// AwaitEmpty waits for every process in a sandbox to end, whoever its parent is.
func AwaitEmpty(t *testing.T, sandbox string) {
	t.Helper()
	for left := Processes(t, sandbox); len(left) > 0; left = Processes(t, sandbox) {
		for pid, command := range left {
			if !awaitExit(t, pid) {
				t.Fatalf("process %d did not end: %s", pid, command)
			}
		}
	}
}

func awaitExit(t *testing.T, pid int) bool {
	t.Helper()
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) { // EINVAL means that the process is being reaped.
		return true
	}
	Must(t, err)
	defer func() { Must(t, unix.Close(fd)) }()
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(patience.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			Must(t, err)
			return n > 0
		}
	}
}
