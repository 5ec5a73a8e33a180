//go:build linux && (amd64 || arm64)

package confine

import "golang.org/x/sys/unix"

func (m *image) giveUpPrivileges() {
	m.doing("give up privileges")
	// A signal to the plugin's own process group would otherwise reach the trampoline, outside the sandbox.
	m.call(unix.SYS_SETSID)
	m.call(unix.SYS_PRLIMIT64, zero, num(unix.RLIMIT_CORE), m.data(bytesOf(unix.Rlimit{})), zero)
	m.call(unix.SYS_PRCTL, num(unix.PR_SET_NO_NEW_PRIVS), num(1))
	m.dropCapabilities(0)
}

// lowerInit leaves init to reach only the paths that the plugin can. With namespaces no filter guards
// init's priority, so init keeps an idle capability: a process cannot change that of one that has more.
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
