//go:build !goplugin_portable

package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// reapLimit bounds the wait for killed descendants, which a dead file system can hold for ever.
const reapLimit = time.Second

// orphans reaps the descendants of a child that the host has adopted, as a host does when it
// is PID 1 or a subreaper. It waits only for processes that are known to descend from the
// child, so the host's other children keep their exit statuses.
type orphans struct {
	group int
	// outputs are the child's stdout and stderr, by which a descendant in another session is known.
	outputs []os.FileInfo
	// leader gets the child's own status, if the wait for its group takes that too.
	leader chan syscall.WaitStatus
}

// watch begins to reap the group, whose orphans may end long before the child does.
func (o *orphans) watch(group int, outputs ...*os.File) {
	o.group, o.leader = group, make(chan syscall.WaitStatus, 1)
	for _, output := range outputs {
		if info, err := output.Stat(); err == nil {
			o.outputs = append(o.outputs, info)
		}
	}
	// The kernel itself reaps for a host that ignores SIGCHLD, and listening for the signal would end that.
	if adoptsOrphans() && !signal.Ignored(syscall.SIGCHLD) {
		hostReaper.add(o)
	}
}

// reap collects the host's children in the group: all of them, or with WNOHANG those that have ended.
func (o *orphans) reap(options int) {
	for {
		pid, status, err := waitFor(-o.group, options)
		if err != nil || pid == 0 {
			return
		}
		if pid == o.group {
			o.leader <- status
		}
	}
}

// finish waits for the group, which has been killed. It returns the child's status if it took it.
func (o *orphans) finish() (status syscall.WaitStatus, taken bool) {
	hostReaper.remove(o)
	if adoptsOrphans() { // The host may have become a subreaper since the start.
		done := make(chan struct{})
		go func() {
			defer close(done)
			o.reap(0)
		}()
		select {
		case <-done:
		case <-time.After(reapLimit):
		}
		o.reapEscaped()
	}
	select {
	case status = <-o.leader:
		return status, true
	default:
		return 0, false
	}
}

// reapEscaped waits, in the background, for adopted descendants that have left the group.
// A descendant that has also left the session and closed its output cannot be told from the host's own children.
func (o *orphans) reapEscaped() {
	if !hasOwnProc() {
		return
	}
	entries, _ := os.ReadDir("/proc") // Whatever was read will do.
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && o.isAdopted(pid) {
			go func() {
				if pidfd, err := unix.PidfdOpen(pid, 0); err == nil {
					awaitPidfd(pidfd)
				}
				_, _, _ = waitFor(pid, 0) // It fails only if the process has been reaped.
			}()
		}
	}
}

func (o *orphans) isAdopted(pid int) bool {
	stat, err := os.ReadFile(procPath(pid, "stat"))
	if err != nil {
		return false
	}
	var state string
	var parent, group, session int
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	if _, err := fmt.Sscan(string(afterName), &state, &parent, &group, &session); err != nil || parent != os.Getpid() {
		return false
	}
	return session == o.group || o.isOutput(procPath(pid, "fd/1")) || o.isOutput(procPath(pid, "fd/2"))
}

func (o *orphans) isOutput(path string) bool {
	info, err := os.Stat(path)
	return err == nil && slices.ContainsFunc(o.outputs, func(output os.FileInfo) bool { return os.SameFile(info, output) })
}

func adoptsOrphans() bool {
	var subreaper int32
	_, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&subreaper)), 0)
	return os.Getpid() == 1 || errno == 0 && subreaper != 0
}

// waitFor reaps one process. As for wait4, a negative target is a process group.
func waitFor(target, options int) (pid int, status syscall.WaitStatus, err error) {
	for {
		pid, err = syscall.Wait4(target, &status, options, nil)
		if !errors.Is(err, syscall.EINTR) {
			return pid, status, err
		}
	}
}

// lostStatus recovers the status of a child that something else has reaped. Since Linux 6.15,
// the kernel keeps the status for those who hold a pidfd.
func lostStatus(process *os.Process) (status syscall.WaitStatus, known bool) {
	_ = process.WithHandle(func(pidfd uintptr) { // Without a pidfd the status stays unknown.
		// A wait can fail a moment before the kernel has stored the status.
		for range 100 {
			info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
			if unix.IoctlPidfdInfo(int(pidfd), &info) != nil {
				return
			}
			if info.Mask&unix.PIDFD_INFO_EXIT != 0 {
				status, known = syscall.WaitStatus(info.Exit_code), true
				return
			}
			time.Sleep(time.Millisecond)
		}
	})
	return status, known
}
