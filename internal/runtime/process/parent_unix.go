//go:build unix

package process

import (
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Parent is a child's view of its host.
type Parent struct {
	pid      int
	lifeline *os.File
}

// FindParent takes the value of [handshake.EnvLifeline], which may be empty.
func FindParent(lifeline string) Parent {
	parent := Parent{pid: os.Getppid()}
	number, _, _ := strings.Cut(lifeline, ":")
	if fd, err := strconv.Atoi(number); err == nil && lifelineID(fd, fd) == lifeline {
		syscall.CloseOnExec(fd)
		_ = syscall.SetNonblock(fd, true) // If this fails, waiting costs a thread.
		parent.lifeline = os.NewFile(uintptr(fd), "lifeline")
	}
	return parent
}

// Wait returns when the host has died.
func (p Parent) Wait() {
	if p.lifeline != nil {
		_, _ = io.Copy(io.Discard, p.lifeline) // The host never writes to the pipe, so this returns when the pipe closes.
		return
	}
	for os.Getppid() == p.pid {
		time.Sleep(500 * time.Millisecond)
	}
}

// KillTree ends this process and its descendants after the host has died. It does nothing without
// a lifeline, because a host that passes none may have put the plugin in a group with other processes.
func (p Parent) KillTree() {
	if p.lifeline != nil {
		_ = syscall.Kill(0, syscall.SIGKILL)
	}
}
