//go:build linux && (amd64 || arm64)

package trampoline

import (
	"syscall"
	"unsafe"
)

// The requests of a seccomp listener.
const (
	receiveNotification = 0xc0502100
	sendResponse        = 0xc0182101
	flagContinue        = 1
)

// attendant is the trampoline's view of a sandbox that it has started.
type attendant struct {
	*machine
	// kept means that the host has accepted the sandbox, and orphaned that the host has died.
	kept, orphaned bool
	// listener is -1 until the host has sent it.
	listener int
}

// attempt builds a sandbox and outlives it. It reports whether the host wants another to be built,
// as the host does when the system turns out to refuse namespaces.
func (m *machine) attempt() (again bool) {
	m.run(m.Outer)
	var life [2]int // Only init keeps the end for writing, so the pipe closes when init ends.
	if err := syscall.Pipe2(life[:], syscall.O_CLOEXEC); err != nil {
		m.tell(Failed, StepFork, err.(syscall.Errno)) //nolint:errorlint // This package cannot import errors.
		return false
	}
	first := m.startInit()
	_ = syscall.Close(life[1]) // Nothing was written.
	m.run(m.Forked)
	// The host's signals go to the process group, where init passes them on. The trampoline must stay.
	actions := [3][4]uintptr{{1}, {1}, {1}}
	swapActions(&actions)

	a := attendant{machine: m, listener: -1}
	var status syscall.WaitStatus
	if first != 0 {
		a.attend(life[0])
		_ = syscall.Kill(first, syscall.SIGKILL) // Init has ended, unless the wait for it failed.
		reap(first, &status, 0)
		sweep()
	}
	_ = syscall.Close(life[0])
	if !a.kept && !a.orphaned {
		m.tell(Ended, int32(status), 0)
		again = a.hear(0)
	}
	if again {
		swapActions(&actions) // The next plugin must not inherit the ignoring.
		return true
	}
	a.hear(syscall.MSG_DONTWAIT)
	if a.orphaned {
		m.run(m.Orphaned)
	}
	return false
}

// swapActions exchanges the actions of the signals that ask a process to end.
func swapActions(actions *[3][4]uintptr) {
	for i, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		action := unsafe.Pointer(&actions[i])
		// The arguments are valid.
		call(syscall.SYS_RT_SIGACTION, uintptr(signal), uintptr(action), uintptr(action), sigsetSize, 0, 0)
	}
}

// attend returns when init has ended.
func (a *attendant) attend(life int) {
	for {
		polled := [2]pollFD{{fd: int32(life)}, {fd: int32(a.control), events: pollIn}}
		if a.orphaned {
			polled[1].fd = int32(a.listener)
		}
		_, _, errno := syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&polled)), 2, 0, 0, 0, 0)
		switch {
		case errno == syscall.EINTR:
		case errno != 0 || polled[0].revents != 0:
			return
		case !a.orphaned:
			a.hear(0)
		case polled[1].revents&pollIn != 0:
			a.standIn()
		default:
			a.listener = -1 // No process is left that could make a call.
		}
	}
}

// hear reads the host's next byte, and reports whether that is [Again].
func (a *attendant) hear(flags int) (again bool) {
	word, extra := make([]byte, 1), make([]byte, syscall.CmsgSpace(4))
	n, extraSize, _, _, err := syscall.Recvmsg(int(a.control), word, extra, flags|syscall.MSG_CMSG_CLOEXEC)
	if err == syscall.EAGAIN {
		return false
	}
	if extraSize == len(extra) {
		a.listener = int(*(*int32)(unsafe.Pointer(&extra[syscall.SizeofCmsghdr])))
	}
	a.orphaned = n <= 0
	a.kept = a.kept || word[0] == Keep
	return word[0] == Again
}

// standIn answers a call in the dead host's place, so that the plugin's shutdown hooks can open files.
func (a *attendant) standIn() {
	var waiting Notification
	listener := uintptr(a.listener)
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, listener, receiveNotification, uintptr(unsafe.Pointer(&waiting))); errno != 0 {
		return // A signal has withdrawn the call.
	}
	response := Response{ID: waiting.ID, Error: -int32(syscall.EPERM)}
	if word := uint(waiting.Number) / 64; word < uint(len(a.Harmless)) && a.Harmless[word]&(1<<(waiting.Number%64)) != 0 {
		response = Response{ID: waiting.ID, Flags: flagContinue}
	}
	// It fails if the caller has gone.
	_, _, _ = syscall.Syscall(syscall.SYS_IOCTL, listener, sendResponse, uintptr(unsafe.Pointer(&response)))
}

// reap returns the id of the process that it has collected, or 0, or -1 if there is no such child.
func reap(target int, status *syscall.WaitStatus, options int) int {
	for {
		if pid, err := syscall.Wait4(target, status, options|syscall.WALL, nil); err != syscall.EINTR {
			return pid
		}
	}
}

// sweep kills the processes that the trampoline has adopted from init, and their descendants. It
// kills whole groups, which a fork cannot outrun.
func sweep() {
	own := syscall.Getpgrp()
	for {
		if pid := reap(-1, nil, syscall.WNOHANG); pid < 0 {
			return
		} else if pid > 0 {
			continue
		}
		children, err := listChildren()
		if err != nil {
			return
		}
		for _, pid := range children {
			if group, err := syscall.Getpgid(pid); err == nil && group > 1 && group != own {
				_ = syscall.Kill(-group, syscall.SIGKILL) // Its members may have ended.
			}
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if len(children) > 0 {
			reap(-1, nil, 0)
		}
	}
}

// listChildren returns some of the children. The kernel gives orphans to the main thread, on which
// initialisers run.
func listChildren() (children []int, _ error) {
	fd, err := syscall.Open("/proc/thread-self/children", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	var list [4096]byte
	n, err := syscall.Read(fd, list[:])
	_ = syscall.Close(fd) // Nothing was written.
	pid := 0
	for _, c := range list[:max(n, 0)] {
		if c != ' ' {
			pid = pid*10 + int(c-'0')
		} else if pid > 0 {
			children, pid = append(children, pid), 0
		}
	}
	return children, err
}
