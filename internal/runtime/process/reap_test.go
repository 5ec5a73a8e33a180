//go:build linux && !goplugin_portable

package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestPID1LeavesNoZombies(t *testing.T) {
	if !isolated(t, syscall.CLONE_NEWPID|syscall.CLONE_NEWNS) {
		return
	}
	equal(t, "the host's id", os.Getpid(), 1)
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		t.Skipf("cannot mount /proc: %v", err)
	}
	testAdoption(t)
}

func TestSubreaperLeavesNoZombies(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	testAdoption(t)
}

func testAdoption(t *testing.T) {
	own := exec.Command("/bin/sh", "-c", "exit 42")
	must(t, own.Start())
	eventually(t, "the host's own child has ended", func() bool { return stateOf(own.Process.Pid) == "Z" })

	for range 20 { // The wait for the group races with the wait for the child.
		c := start(t, sh(`sleep 600 & echo $!; exit 7`))
		equal(t, "the child's exit", c.await(t), Exit{Code: 7})
		equal(t, "the state of its child", stateOf(number(t, c.output.String())), "")
	}

	c := start(t, sh(`(sleep 600 & echo $!); echo orphaned; exec sleep 600`))
	eventually(t, "the orphan's parent has ended", func() bool { return strings.Contains(c.output.String(), "orphaned") })
	wantReaped(t, number(t, c.firstLine(t)))
	equal(t, "whether the child has ended with its orphan", isDead(c.PID()), false)

	c = start(t, sh(testtool.Require(t, "setsid")+` sh -c 'echo $$; exec sleep 600' & wait`))
	daemon := number(t, c.firstLine(t))
	c.Kill()
	c.await(t)
	wantReaped(t, daemon)

	_ = own.Wait()
	equal(t, "the exit code of the host's own child", own.ProcessState.ExitCode(), 42)
}

func wantReaped(t *testing.T, pid int) {
	t.Helper()
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	eventually(t, fmt.Sprint("process ", pid, " is reaped"), func() bool { return stateOf(pid) == "" })
}

func TestExitWhenTheHostIgnoresSIGCHLD(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	signal.Ignore(syscall.SIGCHLD)
	testLostStatus(t)
	must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	testLostStatus(t)
}

func TestExitWhenTheHostReapsEveryChild(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	start(t, sh("exec sleep 600")) // So that the wait below always has a child.
	go func() {
		for {
			if _, _, err := waitFor(-1, 0); errors.Is(err, syscall.ECHILD) {
				return
			}
		}
	}()
	testLostStatus(t)
}

func testLostStatus(t *testing.T) {
	var name unix.Utsname
	must(t, unix.Uname(&name))
	var major, minor int
	_, err := fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	must(t, err)
	kernelKeepsStatus := major > 6 || major == 6 && minor >= 15
	before := openDescriptors(t)
	for script, want := range map[string]Exit{
		"exit 0":             {},
		"sleep 600 & exit 9": {Code: 9},
		"kill -s USR1 $$":    {Code: -1, Signal: syscall.SIGUSR1},
	} {
		if got := start(t, sh(script)).await(t); got != want && (kernelKeepsStatus || got != unknownExit) {
			t.Errorf("the exit of %q is %+v, want %+v", script, got, want)
		}
	}
	equal(t, "the number of open descriptors", openDescriptors(t), before)
}

func openDescriptors(t *testing.T) int {
	t.Helper()
	r, w, err := os.Pipe() // This starts the poller, which has descriptors of its own.
	must(t, err)
	closeAll(r, w)
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

func TestExitIsUnknownWithoutAPidfd(t *testing.T) {
	cmd := &exec.Cmd{Process: new(os.Process)}
	equal(t, "the exit", new(tree).reap(cmd), Exit{Code: -1, Unknown: true})
}
