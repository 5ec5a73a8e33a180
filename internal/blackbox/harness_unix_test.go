//go:build unix

package blackbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// This file and harness_windows_test.go give the portable tests what differs between systems.
const (
	tempVariable = "TMPDIR"
	// shortTempDir leaves room for a socket's name, which the user's own temporary directory may not.
	shortTempDir = "/tmp"
	// killedCode and killedText are how a process ends after [rig.kill].
	killedCode = -1
	killedText = "killed"
	// foreignNetwork is where a plugin of hashicorp/go-plugin listens.
	foreignNetwork = "unix"
)

var killedSignal os.Signal = syscall.SIGKILL

// script writes an executable shell script, in which $SELF is the test binary.
func (r *rig) script(body string) string {
	path := filepath.Join(r.TempDir(), "script")
	r.ok(os.WriteFile(path, []byte("#!/bin/sh\nSELF='"+self()+"'\n"+body+"\n"), 0o755))
	return path
}

func (r *rig) signal(pid int, sig syscall.Signal) {
	r.Helper()
	r.ok(syscall.Kill(pid, sig))
}

// freeze returns once every thread of the process has stopped. On macOS the signal alone does that.
func (r *rig) freeze(pid int) {
	r.signal(pid, syscall.SIGSTOP)
	r.eventually("it has stopped", func() error {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
		for _, thread := range threads {
			if stat, err := os.ReadFile(thread); err == nil && !bytes.Contains(stat, []byte(") T ")) {
				return errors.New(string(stat))
			}
		}
		return nil
	})
}

func countDescriptors() int {
	if r, w, err := os.Pipe(); err == nil { // Starts the poller, which has descriptors of its own.
		must(errors.Join(r.Close(), w.Close()))
	}
	entries, err := filepath.Glob("/dev/fd/*")
	must(err)
	return len(entries)
}

// listed is one process of the system. Its text has its name and its environment.
type listed struct {
	pid, parent int
	text        string
}

// leftoverProcesses reports children (zombies too), and other descendants, which it knows by their TMPDIR.
func (r *rig) leftoverProcesses() error {
	for _, process := range r.processes() {
		if process.parent == os.Getpid() || strings.Contains(process.text, "TMPDIR="+r.tmp) {
			return fmt.Errorf("process %d is still there: %.60q", process.pid, process.text)
		}
	}
	return nil
}

// shim writes a script that runs the test binary. If traits is not empty, it replaces those of the launch.
func (r *rig) shim(traits string) string {
	if traits == "" {
		return r.script(`exec "$SELF"`)
	}
	return r.script(modeVariable + "=" + traits + ` exec "$SELF"`)
}

// hangingScript writes a script that prints a line and then does nothing.
func (r *rig) hangingScript(line string) string { return r.script("echo '" + line + "'; sleep 600") }

// replaceScript puts another script at a path, whose present script may be running.
func (r *rig) replaceScript(path, other string) {
	r.Helper()
	r.ok(os.Rename(other, path))
}

func (r *rig) kill(pid int) {
	r.Helper()
	r.signal(pid, syscall.SIGKILL)
}

func (r *rig) thaw(pid int) {
	r.Helper()
	r.signal(pid, syscall.SIGCONT)
}

// isApart checks that a plugin cannot reach the host's terminal.
func (r *rig) isApart(client probev1plugin.Probe, plugin *goplugin.Plugin) {
	r.Helper()
	equal(r, int(r.do(client, &message{Op: "session"}).GetNumber()), plugin.PID())
}

// openGate releases the calls that are blocked in a plugin.
func (r *rig) openGate(pid int) {
	r.Helper()
	r.signal(pid, syscall.SIGUSR1)
}

// watchGate is the plugin's side of [rig.openGate]. The function that it returns does the waiting.
func watchGate() (await func()) {
	opened := make(chan os.Signal, 1)
	signal.Notify(opened, syscall.SIGUSR1)
	return func() { <-opened }
}

// pressCtrlC interrupts a process that was started with [ownGroup].
func (r *rig) pressCtrlC(pid int) {
	r.Helper()
	r.signal(pid, syscall.SIGINT)
}

// ownGroup starts a process apart from the test, as a shell does.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// exists is true of a zombie too.
func exists(pid int) bool { return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }

// isPrivate checks that only this user can read a file.
func (r *rig) isPrivate(path string) {
	r.Helper()
	info, err := os.Stat(path)
	r.ok(err)
	equal(r, info.Mode(), 0o600)
}

// afterHostDeath waits for all that the system and the guard clean up when a host has been killed.
func (r *rig) afterHostDeath() {
	r.Helper()
	r.eventually("the plugin, its child and its directory are gone", r.leftovers)
}

// sleeper returns a command that does nothing for a long time. If it escapes, it leaves the plugin's process group.
func sleeper(escapes bool) *exec.Cmd {
	cmd := exec.Command("sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: escapes}
	return cmd
}

// hangUp shuts down every connection of this process.
func hangUp() {
	for fd := 3; fd < 64; fd++ {
		if _, err := syscall.Getpeername(fd); err == nil {
			must(syscall.Shutdown(fd, syscall.SHUT_RDWR))
		}
	}
}

func stdinName() string {
	stdin, err := os.Stdin.Stat()
	must(err)
	null, err := os.Stat(os.DevNull)
	must(err)
	if os.SameFile(stdin, null) {
		return os.DevNull
	}
	return stdin.Mode().String()
}

func init() {
	moreOps["session"] = func(*probe, context.Context, *message) (*message, error) {
		session, err := unix.Getsid(0)
		return &message{Number: int64(session)}, err
	}
}
