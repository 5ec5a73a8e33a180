//go:build linux && (amd64 || arm64)

package supervisor

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// The states of a TCP socket that the supervisor tells apart.
const (
	stateConnecting = 2
	stateClosed     = 7
	stateListening  = 10
)

// loopback gives a sandbox a loopback of its own, with no network namespace. Whichever local
// address the plugin asks for, it listens on an address of 127.0.0.0/8 that belongs to this sandbox
// alone. So the plugin cannot take the place of one of the machine's services, and a listener on
// that address is known to be the plugin's.
type loopback struct {
	// The second address serves for ::1, since a program may listen on one port of both families.
	addrs [2]netip.Addr
	// key signs the segments of the sandbox's own connections, as RFC 2385 describes. A listener
	// with a key drops all other segments, which keeps the machine's other processes out.
	key  [16]byte
	used atomic.Bool
}

func newLoopback() *loopback {
	l := new(loopback)
	var random [3]byte
	_, _ = rand.Read(random[:]) // It never fails.
	_, _ = rand.Read(l.key[:])
	l.addrs[0] = netip.AddrFrom4([4]byte{127, 64 + random[0]%128, random[1], 2 + random[2]%126*2})
	l.addrs[1] = l.addrs[0].Next()
	return l
}

func isLocal(addr netip.Addr) bool { return addr.IsLoopback() || addr.IsUnspecified() }

func (l *loopback) bind(fd int, wanted address) error {
	if !isLocal(wanted.ip.Addr()) {
		return unix.EADDRNOTAVAIL
	}
	addr := l.addrs[0]
	if wanted.family == unix.AF_INET6 {
		only, err := unix.GetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)
		if err := errors.Join(err, allowIPv4(fd)); err != nil {
			return err
		}
		if only != 0 || wanted.ip.Addr() == netip.IPv6Loopback() {
			addr = l.addrs[1]
		}
	}
	return unix.Bind(fd, address{family: wanted.family, ip: netip.AddrPortFrom(addr, wanted.ip.Port())}.sockaddr())
}

func allowIPv4(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) }

// listen asks the socket itself for its address, since the plugin could have bound the socket.
func (l *loopback) listen(fd, family, backlog int) error {
	if localAddress(fd).Port() == 0 {
		// The kernel would choose a port on every interface.
		if err := l.bind(fd, address{family: family, ip: netip.AddrPortFrom(l.addrs[0], 0)}); err != nil {
			return err
		}
	}
	bound := localAddress(fd)
	if bound.Port() == 0 || !slices.Contains(l.addrs[:], bound.Addr()) {
		return unix.EACCES
	}
	l.join(fd, family)
	if err := unix.Listen(fd, backlog); err != nil {
		return err
	}
	if localAddress(fd).Addr() != bound.Addr() {
		return errors.Join(unix.EACCES, unix.Shutdown(fd, unix.SHUT_RDWR))
	}
	l.used.Store(true)
	return nil
}

// join gives a socket the sandbox's key, for every peer.
func (l *loopback) join(fd, family int) {
	if family == unix.AF_INET6 {
		_ = allowIPv4(fd) // It fails for a socket that is bound, which has had this done.
	}
	signature := unix.TCPMD5Sig{Flags: unix.TCP_MD5SIG_FLAG_PREFIX, Keylen: uint16(len(l.key))}
	copy(signature.Key[:], l.key[:])
	everyone := address{family: family, ip: netip.AddrPortFrom(netip.IPv4Unspecified(), 0)}.encode()
	signature.Addr.Family = uint16(family)
	copy(signature.Addr.Data[:], everyone[2:])
	// A kernel that lacks the option, or that is in FIPS mode, refuses it to both ends alike. The
	// port is then as open to local processes as an unconfined plugin's, as the manual says.
	_ = unix.SetsockoptTCPMD5Sig(fd, unix.IPPROTO_TCP, unix.TCP_MD5SIG_EXT, &signature)
}

// find returns where the plugin listens, if the plugin would take an address for its own listener's.
func (l *loopback) find(meant netip.AddrPort) (found netip.AddrPort, ok bool) {
	if !l.used.Load() || !isLocal(meant.Addr()) {
		return found, false
	}
	preferred := l.addrs[0]
	if meant.Addr().Is6() || meant.Addr() == l.addrs[1] {
		preferred = l.addrs[1]
	}
	for entry := range tcpSockets(true) {
		if entry.local.Port() == meant.Port() && slices.Contains(l.addrs[:], entry.local.Addr()) {
			found, ok = entry.local, true
			if found.Addr() == preferred {
				break
			}
		}
	}
	return found, ok
}

// Dial connects the host to a TCP port of the plugin's, and to no other.
func (s *Supervisor) Dial(ctx context.Context, meant netip.AddrPort) (net.Conn, error) {
	listener, found := s.loopback.find(meant)
	if !found {
		return nil, fmt.Errorf("connect to %s within the sandbox: %w", meant, unix.ECONNREFUSED)
	}
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { s.loopback.join(int(fd), unix.AF_INET) })
	}}
	return dialer.DialContext(ctx, "tcp4", listener.String())
}

// progressOf returns what connect would say of a socket that has begun to connect.
func progressOf(inode uint64) error {
	for entry := range tcpSockets(false) {
		switch {
		case entry.inode != inode:
		case entry.state == stateConnecting:
			return unix.EINPROGRESS
		case entry.state == stateListening:
			return unix.EISCONN
		default:
			return nil
		}
	}
	return unix.ECONNREFUSED
}

type tcpSocket struct {
	local netip.AddrPort
	state int
	inode uint64
}

// tcpSockets lists the machine's sockets. Each table begins with the listeners.
func tcpSockets(onlyListeners bool) iter.Seq[tcpSocket] {
	return func(yield func(tcpSocket) bool) {
		for _, table := range []string{"/proc/self/net/tcp", "/proc/self/net/tcp6"} {
			file, err := os.Open(table)
			if err != nil {
				continue // The kernel may have no IPv6.
			}
			defer discard(file)
			for lines := bufio.NewScanner(file); lines.Scan(); {
				entry, ok := parseTCPSocket(lines.Text())
				if ok && onlyListeners && entry.state != stateListening {
					break
				}
				if ok && !yield(entry) {
					return
				}
			}
		}
	}
}

func parseTCPSocket(line string) (entry tcpSocket, ok bool) {
	const localField, stateField, inodeField = 1, 3, 9
	fields := strings.Fields(line)
	if len(fields) <= inodeField {
		return entry, false
	}
	addrText, portText, _ := strings.Cut(fields[localField], ":")
	words, addrErr := hex.DecodeString(addrText)
	for word := range slices.Chunk(words, 4) {
		slices.Reverse(word) // Both architectures are little-endian.
	}
	addr, ok := netip.AddrFromSlice(words)
	port, portErr := strconv.ParseUint(portText, 16, 16)
	state, stateErr := strconv.ParseUint(fields[stateField], 16, 8)
	inode, inodeErr := strconv.ParseUint(fields[inodeField], 10, 64)
	entry = tcpSocket{netip.AddrPortFrom(addr.Unmap(), uint16(port)), int(state), inode}
	return entry, ok && errors.Join(addrErr, portErr, stateErr, inodeErr) == nil
}
