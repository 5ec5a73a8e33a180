//go:build linux && (amd64 || arm64)

package confine

import (
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/egress"
)

// watchResets lets the host log the direct connections that are refused. It makes every IPv4 address
// local to the sandbox, so that the kernel answers each such connection with a reset, and hands
// the host a socket that sees those resets. The sandbox still has no interface but loopback.
func (m *image) watchResets() {
	const loopbackIndex = 1
	route := slices.Concat(
		bytesOf(unix.RtMsg{Family: unix.AF_INET, Table: unix.RT_TABLE_LOCAL, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL}),
		bytesOf(unix.RtAttr{Len: unix.SizeofRtAttr + 4, Type: unix.RTA_OIF}), bytesOf[uint32](loopbackIndex),
	)
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(route)), Type: unix.RTM_NEWROUTE, Flags: unix.NLM_F_REQUEST | unix.NLM_F_CREATE}
	// A system that forbids these sockets loses only the log records.
	m.optional(func() {
		m.call(unix.SYS_WRITE, m.socket(unix.AF_NETLINK, unix.SOCK_RAW), m.data(slices.Concat(bytesOf(header), route)), num(int(header.Len)))
		m.send(tagResets, m.call(unix.SYS_SOCKET, num(unix.AF_INET), num(unix.SOCK_RAW|unix.SOCK_CLOEXEC), num(unix.IPPROTO_TCP)))
	})
}

// adoptResets filters the socket in the kernel, since it would otherwise get a copy of all the plugin's traffic.
func (c *child) adoptResets(file *os.File) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH}, // This loads the length of the IP header.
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
