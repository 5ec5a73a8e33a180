//go:build unix && (!linux || goplugin_portable)

package process

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// exitPoll is how often a host that ignores SIGCHLD asks whether a child has ended.
const exitPoll = 20 * time.Millisecond

// awaitExit leaves the waiting to the caller's own wait, unless the host ignores SIGCHLD. On macOS
// that wait would then last until every child had ended, and the guard ends only after the others.
func awaitExit(process *os.Process) {
	for signal.Ignored(syscall.SIGCHLD) {
		pid, err := syscall.Wait4(process.Pid, nil, syscall.WNOHANG, nil)
		if pid != 0 && !errors.Is(err, syscall.EINTR) {
			return
		}
		time.Sleep(exitPoll)
	}
}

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
