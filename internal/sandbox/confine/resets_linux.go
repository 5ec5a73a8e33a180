//go:build linux && (amd64 || arm64)

package confine

import (
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/egress"
)

// ownEveryAddress makes every address of a family local to the sandbox, so that the kernel answers each connection
// that is not granted with a reset, and hands the host a socket that sees those resets, for its log.
// The sandbox still has no interface but loopback.
func (m *image) ownEveryAddress(netlink arg, family, tag int) {
	const loopbackIndex = 1
	route := slices.Concat(
		bytesOf(unix.RtMsg{Family: uint8(family), Table: unix.RT_TABLE_LOCAL, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL}),
		bytesOf(unix.RtAttr{Len: unix.SizeofRtAttr + 4, Type: unix.RTA_OIF}), bytesOf[uint32](loopbackIndex),
	)
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(route)), Type: unix.RTM_NEWROUTE, Flags: unix.NLM_F_REQUEST | unix.NLM_F_CREATE}
	m.call(unix.SYS_WRITE, netlink, m.data(slices.Concat(bytesOf(header), route)), num(int(header.Len)))
	m.send(tag, m.call(unix.SYS_SOCKET, num(family), num(unix.SOCK_RAW|unix.SOCK_CLOEXEC), num(unix.IPPROTO_TCP)))
}

// watchResets is optional, since a system that forbids these sockets, or has no IPv6, loses little more than log records.
func (m *image) watchResets() {
	m.optional(func() {
		netlink := m.socket(unix.AF_NETLINK, unix.SOCK_RAW)
		m.ownEveryAddress(netlink, unix.AF_INET, tagResets4)
		m.ownEveryAddress(netlink, unix.AF_INET6, tagResets6)
	})
}

// adoptResets filters the socket in the kernel, since it would otherwise get a copy of all the plugin's traffic.
func (c *child) adoptResets(file *os.File, tag int) error {
	findSegment := unix.SockFilter{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH} // This loads the length of the IP header.
	if tag == tagResets6 {
		findSegment = unix.SockFilter{Code: unix.BPF_LDX | unix.BPF_IMM} // A raw IPv6 socket gets no IP header.
	}
	filter := []unix.SockFilter{
		findSegment,
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, K: egress.FlagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: egress.RefusalFlags, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 128},
		{Code: unix.BPF_RET | unix.BPF_K},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.SetsockoptSockFprog(int(file.Fd()), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, program); err != nil {
		return err
	}
	socket, err := net.FilePacketConn(file)
	if err == nil {
		c.gateway.WatchResets(socket.(*net.IPConn))
	}
	return err
}
