//go:build linux && (amd64 || arm64)

package confine

import (
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/egress"
)

// backlog bounds the waiting connections of each listener, whose buffers take the kernel's memory.
const backlog = 128

// network brings loopback up in the new namespace, and hands the host the sockets that the gateway serves.
func (m *image) network(grants egress.Grants) {
	m.needing("bring up the loopback interface")
	socket := m.socket(unix.AF_INET, unix.SOCK_DGRAM)
	m.call(unix.SYS_IOCTL, socket, num(unix.SIOCSIFFLAGS), m.interfaceRequest("lo", bytesOf[uint16](unix.IFF_UP)))
	for i, grant := range grants {
		assigned := slices.ContainsFunc(grants[:i], func(earlier egress.Grant) bool { return earlier.Addr == grant.Addr })
		if grant.Addr.Is4() && !grant.Addr.IsLoopback() && !assigned {
			m.doing("give the sandbox the address %s", grant.Addr)
			m.call(unix.SYS_IOCTL, socket, num(unix.SIOCSIFADDR), m.interfaceRequest(fmt.Sprint("lo:", i), socketAddress(netip.AddrPortFrom(grant.Addr, 0))))
		}
	}
	m.watchResets()
	m.bind(socket, egress.DNSAddress)
	m.send(tagDNS, socket)
	m.listen(tagProxy, unix.AF_INET, grants.ProxyAddress())
	for _, address := range grants.Direct() {
		if address.Addr().Is4() {
			m.listen(tagDirect, unix.AF_INET, address)
		} else {
			m.optional(func() { m.listen(tagDirect, unix.AF_INET6, address) }) // The kernel may have no IPv6.
		}
	}
}

func (m *image) interfaceRequest(name string, value []byte) arg {
	var request [40]byte
	copy(request[:], name)
	copy(request[unix.IFNAMSIZ:], value)
	return m.data(request[:])
}

func (m *image) socket(family, kind int) arg {
	return m.call(unix.SYS_SOCKET, num(family), num(kind|unix.SOCK_CLOEXEC), zero)
}

func (m *image) bind(socket arg, address netip.AddrPort) {
	m.doing("listen on %s within the sandbox", address)
	raw := socketAddress(address)
	m.call(unix.SYS_BIND, socket, m.data(raw), num(len(raw)))
}

func (m *image) listen(tag, family int, address netip.AddrPort) {
	socket := m.socket(family, unix.SOCK_STREAM)
	if family == unix.AF_INET6 { // Unlike IPv4, a local route alone does not make an address fit to listen on.
		m.call(unix.SYS_SETSOCKOPT, socket, num(unix.SOL_IPV6), num(unix.IPV6_FREEBIND), m.data(bytesOf[int32](1)), num(4))
	}
	m.bind(socket, address)
	m.call(unix.SYS_LISTEN, socket, num(backlog))
	m.send(tag, socket)
}

func socketAddress(address netip.AddrPort) []byte {
	port := address.Port()<<8 | address.Port()>>8 // Both architectures are little-endian.
	if address.Addr().Is4() {
		return bytesOf(unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: address.Addr().As4()})
	}
	return bytesOf(unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: port, Addr: address.Addr().As16()})
}
