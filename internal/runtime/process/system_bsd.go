//go:build unix && !linux

package process

import (
	"os"
	"os/exec"
	"syscall"
)

// stopWithParent has no equivalent here: the lifeline and the guard do the work.
func stopWithParent(*syscall.SysProcAttr) {}

func hostIDs(attr *syscall.SysProcAttr) (uid, gid int) {
	return int(attr.Credential.Uid), int(attr.Credential.Gid)
}

// signalOnClose cannot choose the signal here. These systems always have a shell for the guard.
func signalOnClose(*os.File, int, syscall.Signal) {}

// ignoresInterrupt cannot be known here.
func ignoresInterrupt(int) bool { return false }

// orphans has nothing to do: on these systems the host adopts no processes.
type orphans struct{}

func (*orphans) watch(int, ...*os.File) {}

func (*orphans) finish() (syscall.WaitStatus, bool) { return 0, false }

func lostStatus(*os.Process) (syscall.WaitStatus, bool) { return 0, false }

// startFromLastingThread needs no thread of its own here, since no signal depends on the thread that forks.
func startFromLastingThread(cmd *exec.Cmd) (release func(), err error) { return func() {}, cmd.Start() }

// Measure has no portable source here.
func Measure(int) Usage { return Usage{} }
