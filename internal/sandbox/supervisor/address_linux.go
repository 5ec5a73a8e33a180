//go:build linux && (amd64 || arm64)

package supervisor

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// maxAddress is the size of sockaddr_storage.
const maxAddress = 128

// address is the supervisor's own copy of a socket address. Calls are made from these fields, and
// never from the plugin's bytes, so the kernel cannot read an address differently.
type address struct {
	family int
	// ip is never IPv4-mapped. It belongs to AF_INET and AF_INET6, and scope only to the latter.
	ip    netip.AddrPort
	scope uint32
	// path belongs to AF_UNIX, and is empty for an abstract name.
	path string
}

// address copies the arguments of bind or connect.
func (c *call) address() (address, error) {
	size := c.integer(2)
	if size < 0 || size > maxAddress {
		return address{}, unix.EINVAL
	}
	raw, err := c.read(c.Args[1], size)
	if err != nil {
		return address{}, err
	}
	return parseAddress(raw)
}

func parseAddress(raw []byte) (address, error) {
	const familySize, withoutScope = 2, 24
	if len(raw) < familySize {
		return address{}, unix.EINVAL
	}
	a := address{family: int(binary.NativeEndian.Uint16(raw))}
	switch a.family {
	case unix.AF_UNSPEC:
	case unix.AF_UNIX:
		path, _, _ := bytes.Cut(raw[familySize:], []byte{0})
		a.path = string(path)
	case unix.AF_INET:
		if len(raw) < unix.SizeofSockaddrInet4 {
			return address{}, unix.EINVAL
		}
		a.ip = netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:])), binary.BigEndian.Uint16(raw[2:]))
	case unix.AF_INET6:
		if len(raw) < withoutScope {
			return address{}, unix.EINVAL
		}
		a.ip = netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:])).Unmap(), binary.BigEndian.Uint16(raw[2:]))
		if len(raw) >= unix.SizeofSockaddrInet6 {
			a.scope = binary.NativeEndian.Uint32(raw[withoutScope:])
		}
	default:
		return address{}, unix.EAFNOSUPPORT
	}
	return a, nil
}

// sockaddr returns an Internet address in the form that package unix takes.
func (a address) sockaddr() unix.Sockaddr {
	if a.family == unix.AF_INET {
		return &unix.SockaddrInet4{Addr: a.ip.Addr().As4(), Port: int(a.ip.Port())}
	}
	return &unix.SockaddrInet6{Addr: a.ip.Addr().As16(), Port: int(a.ip.Port()), ZoneId: a.scope}
}

// encode returns an Internet address as the kernel would.
func (a address) encode() []byte {
	raw := binary.NativeEndian.AppendUint16(nil, uint16(a.family))
	raw = binary.BigEndian.AppendUint16(raw, a.ip.Port())
	if a.family == unix.AF_INET {
		return append(append(raw, a.ip.Addr().AsSlice()...), make([]byte, 8)...)
	}
	ip := a.ip.Addr().As16()
	raw = append(append(raw, make([]byte, 4)...), ip[:]...)
	return binary.NativeEndian.AppendUint32(raw, a.scope)
}

// localAddress returns the zero value for a socket that is not of the Internet.
func localAddress(fd int) netip.AddrPort {
	name, _ := unix.Getsockname(fd)
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(name.Addr).Unmap(), uint16(name.Port))
	}
	return netip.AddrPort{}
}
