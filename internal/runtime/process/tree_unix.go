//go:build unix

package process

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// warnNoShell keeps a host on a system without a shell from being warned at every launch.
var warnNoShell sync.Once

// tree is a process group, in a session of its own. That keeps a terminal's Ctrl-C from
// the child, and makes a prompt on /dev/tty fail where a background group would be stopped.
type tree struct {
	group int
	// lifelines are the write ends of pipes, held only so that the host's death closes them.
	lifelines []*os.File
	// releaseThread is set while the child depends on the thread that started it.
	releaseThread func()
	// ward is nil if the child outlives the host, or if the system cannot run a guard.
	ward *ward
	// guarded is set for a confined child, and puts the child in the guard's care if it is not there
	// yet.
	guarded func() error
	// dir is the state directory, if it is to be removed with the child.
	dir     string
	orphans orphans
	// terminated is set if the child was sent SIGTERM in place of SIGINT.
	terminated bool
}

// guard comes before the start, so that there is no moment at which the host's death leaves a
// process behind.
func (t *tree) guard(config Config) (err error) {
	if config.Outlive {
		return nil
	}
	if config.StateDir != "" {
		t.dir, err = filepath.Abs(cmp.Or(config.OuterDir, config.StateDir))
		if err != nil {
			return err
		}
	}
	dir := t.dir
	if config.Confine == nil {
		return t.enlist(config, dir)
	}
	t.dir = "" // The sandbox empties the directory, with bounds on what a hostile tree can cost the host.
	t.guarded = sync.OnceValue(func() error { return t.enlist(config, dir) })
	if config.SHA256 != nil {
		return t.guarded() // The check can take long, and may put a copy in the directory.
	}
	// A sandbox runs nothing until the host tells it to, and exits if the host dies first. So the
	// guard can start while the sandbox's runtime does.
	return nil
}

func (t *tree) enlist(config Config, dir string) (err error) {
	t.ward, err = hostGuard.add(dir)
	switch {
	case errors.Is(err, errNoShell):
		if os.Getpid() != 1 { // When PID 1 dies, the kernel kills every other process.
			warnNoShell.Do(func() {
				config.warn("the system has no shell to clean up with, so if the host dies, a plugin that ignores SIGTERM can stay behind, and so can a socket directory")
			})
		}
	case err != nil:
		return fmt.Errorf("start the process that cleans up after the host's death: %w", err)
	}
	return nil
}

// unguard removes the directory first, because a host that is killed together with its plugin may
// live just long enough to get here. A directory with no socket yet is left to its maker,
// which may be about to listen there and would take the loss for the cause of the child's end.
func (t *tree) unguard() {
	entries, _ := os.ReadDir(t.dir) // Without a directory there is nothing to remove.
	if slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return entry.Type() == os.ModeSocket }) {
		_ = os.RemoveAll(t.dir) // The directory's maker tries too, and reports a failure.
	}
	if t.ward != nil {
		t.ward.remove()
	}
}

func (t *tree) start(cmd *exec.Cmd, outlive bool) error {
	// A session is a process group too, and has no terminal. Asking for those again would fail.
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Noctty = true, false, false
	start := t.startTied
	if outlive {
		start = t.fork
	}
	if err := start(cmd); err != nil {
		t.release()
		return err
	}
	t.group = cmd.Process.Pid
	stdout, _ := cmd.Stdout.(*os.File)
	stderr, _ := cmd.Stderr.(*os.File)
	t.orphans.watch(t.group, stdout, stderr)
	return nil
}

// startTied starts a child that must end with the host.
func (t *tree) startTied(cmd *exec.Cmd) error {
	stopWithParent(cmd.SysProcAttr)
	lifeline, err := t.addLifeline()
	if err != nil {
		return err
	}
	defer closeAll(lifeline)
	variable := handshake.EnvLifeline + "=" + lifelineID(inherit(cmd, lifeline), int(lifeline.Fd()))
	cmd.Env = append(cmd.Env, variable)
	if t.guarded != nil {
		return t.startBesideGuard(cmd)
	} else if t.ward == nil {
		return t.startUnguarded(cmd, lifeline)
	}
	t.ward.identify(variable)
	if err := t.fork(cmd); err != nil {
		t.ward.identify(noChild)
		return err
	}
	t.ward.identify(strconv.Itoa(cmd.Process.Pid))
	return nil
}

// fork starts a child, which may have a parent-death signal.
func (t *tree) fork(cmd *exec.Cmd) (err error) {
	meant := cmd.ExtraFiles
	defer func() { cmd.ExtraFiles = meant }()
	cmd.ExtraFiles = withoutStrays(meant, 3)
	t.releaseThread, err = startFromLastingThread(cmd)
	return err
}

// startBesideGuard starts a sandbox, and returns once that is in the guard's care.
func (t *tree) startBesideGuard(cmd *exec.Cmd) error {
	if err := t.fork(cmd); err != nil {
		return err
	}
	if err := t.guarded(); err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait() // The sandbox is still empty, and its status means nothing.
		return err
	}
	if t.ward != nil {
		t.ward.identify(strconv.Itoa(cmd.Process.Pid))
	}
	return nil
}

// startUnguarded has the kernel do what it can of the guard's work when the host dies: wake the group
// if it is frozen, and send it SIGTERM. A pipe can send only one signal, so this takes a second pipe.
func (t *tree) startUnguarded(cmd *exec.Cmd, lifeline *os.File) error {
	second, err := t.addLifeline()
	if err != nil {
		return err
	}
	defer closeAll(second)
	inherit(cmd, second)
	if err := t.fork(cmd); err != nil {
		return err
	}
	signalOnClose(lifeline, cmd.Process.Pid, syscall.SIGCONT)
	signalOnClose(second, cmd.Process.Pid, syscall.SIGTERM)
	return nil
}

// addLifeline returns the read end of a pipe that closes when the host dies.
func (t *tree) addLifeline() (*os.File, error) {
	r, w, err := newPipe()
	if err == nil {
		t.lifelines = append(t.lifelines, w)
	}
	return r, err
}

// signal fails only if the group is gone, or belongs to a user whom the host may not signal.
func (t *tree) signal(signal syscall.Signal) { _ = syscall.Kill(-t.group, signal) }

func (t *tree) kill() { t.signal(syscall.SIGKILL) }

// interrupt falls back on SIGTERM for a child that has inherited the host's ignoring of
// SIGINT, as happens when a script starts the host in the background.
func (t *tree) interrupt() {
	if signal.Ignored(os.Interrupt) && ignoresInterrupt(t.group) {
		t.terminated = true
		t.signal(syscall.SIGTERM)
		return
	}
	t.signal(syscall.SIGINT)
}

func (t *tree) release() {
	closeAll(t.lifelines...)
	if t.releaseThread != nil {
		t.releaseThread()
	}
	t.lifelines, t.releaseThread = nil, nil
}

// reap collects what is left of a group that has been killed, and returns the exit of
// its leader, for which cmd has waited.
func (t *tree) reap(cmd *exec.Cmd) Exit {
	status, known := t.orphans.finish()
	if cmd.ProcessState != nil {
		status, known = cmd.ProcessState.Sys().(syscall.WaitStatus)
	} else {
		if !known {
			status, known = lostStatus(cmd.Process)
		}
		_ = cmd.Process.Release() // Only a Wait that succeeds frees the handle.
	}
	switch {
	case !known:
		return unknownExit
	case !status.Signaled():
		return Exit{Code: status.ExitStatus()}
	case t.terminated && status.Signal() == syscall.SIGTERM:
		return Exit{Code: -1, Signal: os.Interrupt}
	}
	return Exit{Code: -1, Signal: status.Signal()}
}
