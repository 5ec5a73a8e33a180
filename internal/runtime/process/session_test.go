//go:build linux && !goplugin_portable

package process

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// wantSession expects a child that leads a process group and has no terminal.
func wantSession(t *testing.T, config Config, own bool) {
	t.Helper()
	const script = `read -r _ _ _ _ group session terminal _ </proc/$$/stat
		echo $((group == $$)) $((session == $$)) $terminal`
	config.Path, config.Args = "/bin/sh", []string{"-c", script}
	wantOutput(t, config, map[bool]string{true: "1 1 0\n", false: "1 0 0\n"}[own])
}

func TestSessionIsSharedOnlyWhereItProtectsNothing(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	_, err := unix.Setsid()
	must(t, err)
	willing := Config{MayShareSession: true}
	wantSession(t, willing, false)
	wantSession(t, Config{}, true)
	wantSession(t, Config{MayShareSession: true, Outlive: true}, true)
	asking := func(attr syscall.SysProcAttr) Config {
		return customized(willing, func(cmd *exec.Cmd) { cmd.SysProcAttr = &attr })
	}
	wantSession(t, asking(syscall.SysProcAttr{Setsid: true}), true)
	wantSession(t, asking(syscall.SysProcAttr{Setpgid: true, Noctty: true}), false)

	must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	wantSession(t, willing, true)
	must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0))

	takeTerminal(t)
	wantSession(t, willing, true)
}

func TestKillReachesAChildThatHasLeftItsGroup(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	_, err := unix.Setsid()
	must(t, err)
	const script = `$| = 1; print setpgrp(0, getpgrp(getppid())) ? "moved\n" : "stayed\n"; sleep`
	c := start(t, Config{Path: testtool.Require(t, "perl"), Args: []string{"-e", script}, MayShareSession: true})
	equal(t, "the child's word", c.firstLine(t), "moved")
	c.Kill()
	equal(t, "the exit", c.await(t), Exit{Code: -1, Signal: syscall.SIGKILL})
}

// takeTerminal gives this process, which leads a session, a controlling terminal.
func takeTerminal(t *testing.T) {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("there are no pseudo-terminals: %v", err)
	}
	signal.Ignore(syscall.SIGHUP) // Closing the terminal sends it.
	t.Cleanup(func() { closeAll(screen) })
	must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.Open(fmt.Sprint("/dev/pts/", number))
	must(t, err)
	closeAll(terminal)
}
