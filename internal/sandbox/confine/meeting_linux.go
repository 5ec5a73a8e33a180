//go:build linux && (amd64 || arm64)

package confine

import "golang.org/x/sys/unix"

// meeting is a pair of sockets between init and the plugin's process, which share out the slow parts of a sandbox:
//
//	init                                  the plugin's process
//	builds the root directory             builds the network
//	                       ◀── both say so ──▶
//	unmounts the host's root directory    applies Landlock and seccomp
//	                       ─── release ──▶    runs the plugin
//
// The plugin's process keeps init's end open too, so that an init that fails is never taken for
// one that has finished: the kernel ends the wait by a kill.
type meeting struct{ init, plugin arg }

// planNetwork returns only once init has built the root directory.
func (c *child) planNetwork(m *image, meeting meeting) {
	if c.hasOwnNetwork() {
		m.needing("make a network namespace")
		m.call(unix.SYS_UNSHARE, num(unix.CLONE_NEWNET))
		m.network(c.grants)
	}
	m.doing("wait for the root directory")
	m.write(meeting.plugin, ".")
	m.await(meeting.plugin)
}

// await reads one byte, or the end of the stream. Every signal is blocked, so nothing interrupts the read.
func (m *image) await(socket arg) { m.call(unix.SYS_READ, socket, m.data(nil), num(1)) }

// planRelease lets the plugin's process go on, and returns after its exec has closed its end of the meeting.
func (c *child) planRelease(m *image, meeting meeting) {
	const pluginPID = 2
	m.doing("announce the root directory")
	m.call(unix.SYS_CLOSE, meeting.plugin)
	m.write(meeting.init, ".")
	m.dropHostRoot()
	m.doing("wait for the network")
	m.await(meeting.init)
	if c.hasOwnNetwork() {
		m.needing("join the plugin's network")
		plugin := m.call(unix.SYS_PIDFD_OPEN, num(pluginPID), zero)
		m.call(unix.SYS_SETNS, plugin, num(unix.CLONE_NEWNET))
		m.call(unix.SYS_CLOSE, plugin)
	}
	m.doing("release the plugin")
	m.call(unix.SYS_PRCTL, num(unix.PR_SET_DUMPABLE), zero)
	m.write(meeting.init, ".")
	m.await(meeting.init)
	m.call(unix.SYS_CLOSE, meeting.init)
}
