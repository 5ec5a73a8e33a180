//go:build linux && (amd64 || arm64)

package confine

import (
	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

// meeting is a pair of sockets between init and the plugin's process, which share out the slow parts of a sandbox:
//
//	init                                  the plugin's process
//	builds the root directory             makes a network namespace
//	makes Landlock's rules                applies seccomp
//	                       ─── built ──▶  applies Landlock, and runs the plugin
//
// The plugin's process keeps init's end open too, so that an init that fails is never taken for
// one that has finished: the kernel ends the wait by a kill.
type meeting struct{ init, plugin arg }

func (m *image) arrangeMeeting() meeting {
	first, second := m.socketPair()
	return meeting{init: first, plugin: second}
}

func (m *image) socketPair() (first, second arg) {
	pair := m.data(make([]byte, 8))
	m.doing("make a socket pair")
	m.call(unix.SYS_SOCKETPAIR, num(unix.AF_UNIX), num(unix.SOCK_STREAM|unix.SOCK_CLOEXEC), zero, pair)
	return arg{trampoline.Variable, pair.value}, arg{trampoline.Variable, pair.value + 4}
}

// emptyNetwork hides the machine's interfaces and connections. It enforces nothing, since the
// plugin's sockets are made by the supervisor.
func (m *image) emptyNetwork() {
	m.needing("make a network namespace")
	m.call(unix.SYS_UNSHARE, num(unix.CLONE_NEWNET))
	var request [40]byte
	copy(request[:], "lo")
	copy(request[unix.IFNAMSIZ:], bytesOf[uint16](unix.IFF_UP))
	socket := m.call(unix.SYS_SOCKET, num(unix.AF_UNIX), num(unix.SOCK_STREAM|unix.SOCK_CLOEXEC), zero)
	m.call(unix.SYS_IOCTL, socket, num(unix.SIOCSIFFLAGS), m.data(request[:]))
}

// await reads one byte, or the end of the stream. Every signal is blocked, so nothing interrupts the read.
func (m *image) await(socket arg) { m.call(unix.SYS_READ, socket, m.data(nil), num(1)) }

// release lets the plugin's process go on, and returns after its exec has closed its end of the
// meeting.
func (m *image) release(meeting meeting) {
	m.doing("release the plugin")
	m.write(meeting.init, ".")
	m.call(unix.SYS_CLOSE, meeting.plugin)
	// The read fails if that process has ended before its release. Its status then says why.
	m.optional(func() { m.await(meeting.init) })
	m.call(unix.SYS_CLOSE, meeting.init)
}
