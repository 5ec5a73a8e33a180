//go:build unix

package process

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// TestGuardScriptOnOtherSystems takes /proc away, and gives the shell a pipe that works in both
// directions. The shell of macOS is bash.
func TestGuardScriptOnOtherSystems(t *testing.T) {
	for _, name := range []string{"sh", "bash"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, child := t.TempDir(), startStubborn(t)
			host, input := twoWayPipe(t)
			script := strings.ReplaceAll(guardScript, "/proc/", "/no/proc/")
			shell := exec.CommandContext(t.Context(), testtool.Require(t, name), "-c", script)
			shell.Args[0] = "sh"
			shell.Stdin, shell.Stdout, shell.Stderr = input, input, input
			_, err := fmt.Fprintln(host, 1, child.Process.Pid, escapePath(dir))
			if err := errors.Join(err, host.Close(), shell.Run(), input.Close()); err != nil {
				t.Fatalf("the guard failed: %v", err)
			}
			if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
				t.Fatalf("looking for the directory gave %v, want it gone", err)
			}
			if err := child.Wait(); err == nil || !strings.Contains(err.Error(), "killed") {
				t.Errorf("the child ended with %v, want it killed", err)
			}
		})
	}
}

// startStubborn returns once the child ignores SIGTERM.
func startStubborn(t *testing.T) *exec.Cmd {
	t.Helper()
	child := exec.CommandContext(t.Context(), "/bin/sh", "-c", `trap '' TERM; echo; exec sleep 120`)
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdout, err := child.StdoutPipe()
	if err := errors.Join(err, child.Start()); err != nil {
		t.Fatal(err)
	}
	if _, err := bufio.NewReader(stdout).ReadByte(); err != nil {
		t.Fatal(err)
	}
	return child
}

func twoWayPipe(t *testing.T) (a, b *os.File) {
	t.Helper()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), "a"), os.NewFile(uintptr(fds[1]), "b")
}
