//go:build linux && (amd64 || arm64)

package confine

import (
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

func (m *image) giveUpPrivileges() {
	m.doing("give up privileges")
	// A signal to the plugin's own process group would otherwise reach the trampoline, outside the
	// sandbox.
	m.call(unix.SYS_SETSID)
	m.call(unix.SYS_PRLIMIT64, zero, num(unix.RLIMIT_CORE), m.data(bytesOf(unix.Rlimit{})), zero)
	m.call(unix.SYS_PRCTL, num(unix.PR_SET_NO_NEW_PRIVS), num(1))
	m.dropCapabilities(0)
}

// lowerInit leaves init to reach only the paths that the plugin can. With namespaces no filter
// guards init's priority, so init keeps an idle capability: a process cannot change that of one
// that has more.
func (c *child) lowerInit(m *image) {
	m.doing("give up privileges")
	if c.hasNamespaces() {
		m.dropCapabilities(1 << unix.CAP_KILL)
	} else {
		m.dropCapabilities(0)
	}
}

// dropCapabilities leaves none in effect.
func (m *image) dropCapabilities(permitted uint32) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	m.call(unix.SYS_CAPSET, m.data(bytesOf(header)), m.data(bytesOf([2]unix.CapUserData{{Permitted: permitted}})))
}

// resetSignals gives each signal its default action before it unblocks them, since the handlers
// belong to the trampoline's runtime. Of the signals that the host ignores, only SIGHUP stays
// ignored.
func (m *image) resetSignals() {
	const sigsetSize, lastSignal = 8, 64
	defaultAction := m.data(make([]byte, 32))
	for s := syscall.Signal(1); s <= lastSignal; s++ {
		if isKept := s == unix.SIGHUP && signal.Ignored(s); !isKept && s != unix.SIGKILL && s != unix.SIGSTOP {
			m.call(unix.SYS_RT_SIGACTION, num(int(s)), defaultAction, zero, num(sigsetSize))
		}
	}
	m.call(unix.SYS_RT_SIGPROCMASK, num(unix.SIG_SETMASK), m.data(nil), zero, num(sigsetSize))
}
