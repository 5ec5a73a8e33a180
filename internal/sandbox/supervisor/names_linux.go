//go:build linux && (amd64 || arm64)

package supervisor

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// A filter cannot see where sendmsg sends a datagram, so the plugin never gets a UDP socket. In its
// place the plugin gets one end of a pair of Unix sockets, whose other end is a name server.
//
// Some resolvers check the socket's addresses, which the supervisor must then make up. So that
// other sockets do not pay for this, a socket for names gets a descriptor that the filter can tell
// by its number: one of the last 64 in a block of 1024.
const (
	// NameSlotBits are set in the number of every such descriptor.
	NameSlotBits = 0x3c0
	slotBlock    = 1024
	maxSlot      = 64 * slotBlock
)

const (
	// maxLookups bounds the lookups that run at once, each of which may hold a thread of the host's.
	maxLookups    = 16
	lookupTimeout = 10 * time.Second
	maxQuery      = 1500
	namePort      = 53
)

// nameSockets holds the family that the plugin asked for, by the inode of each socket for names.
type nameSockets struct {
	families      sync.Map
	open, lookups *semaphore.Weighted
}

func newNameSockets() *nameSockets {
	return &nameSockets{open: semaphore.NewWeighted(maxSockets), lookups: semaphore.NewWeighted(maxLookups)}
}

func (n *nameSockets) familyOf(inode uint64) (int, bool) {
	family, found := n.families.Load(inode)
	if !found {
		return 0, false
	}
	return family.(int), true
}

// nameSocket answers a request for a UDP socket.
func (s *Supervisor) nameSocket(c *call, family, flags int) (int, error) {
	if !s.names.open.TryAcquire(1) {
		return 0, s.tooMany("UDP sockets")
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		s.names.open.Release(1)
		return 0, err
	}
	defer closeFD(pair[1])
	inode := inodeOf(pair[1])
	s.names.families.Store(inode, family)
	s.background.Go(func() {
		defer s.names.open.Release(1)
		defer s.names.families.Delete(inode)
		s.serveNames(os.NewFile(uintptr(pair[0]), "names"))
	})
	if err := unix.SetNonblock(pair[1], flags&unix.SOCK_NONBLOCK != 0); err != nil {
		return 0, err
	}
	_, err = c.give(pair[1], c.freeNameSlot(), flags)
	if errors.Is(err, unix.EBADF) { // The slot is beyond the plugin's limit on open files.
		_, err = c.give(pair[1], anySlot, flags)
	}
	return 0, err
}

// freeNameSlot returns a number that none of the plugin's threads is about to take. The kernel gives
// out the lowest free number, so this stays well above the first slot of a block, which must be free.
func (c *call) freeNameSlot() int {
	const margin = 16
	isFree := func(slot int) bool {
		return unix.Lstat(c.proc(descriptorName(slot)), new(unix.Stat_t)) != nil
	}
	for first := NameSlotBits; first < maxSlot; first += slotBlock {
		if !isFree(first) {
			continue
		}
		for slot := first | (slotBlock - 1); slot >= first+margin; slot-- {
			if isFree(slot) {
				return slot
			}
		}
		break
	}
	return anySlot
}

// serveNames returns when the plugin has closed its end.
func (s *Supervisor) serveNames(server *os.File) {
	defer discard(server)
	defer context.AfterFunc(s.life, func() { discard(server) })()
	for {
		query := make([]byte, maxQuery)
		n, err := server.Read(query)
		if err != nil || s.names.lookups.Acquire(s.life, 1) != nil {
			return
		}
		s.background.Go(func() {
			defer s.names.lookups.Release(1)
			ctx, cancel := context.WithTimeout(s.life, lookupTimeout)
			defer cancel()
			if reply, err := s.config.Gate.Answer(ctx, query[:n]); err == nil {
				// A reply for which there is no room is lost, as a datagram would be.
				_ = withFD(server, func(fd int) error { return unix.Send(fd, reply, unix.MSG_NOSIGNAL) })
			}
		})
	}
}

// connectToNames stands in for any name server, and has no route to anything else.
func connectToNames(to address) error {
	if to.family == unix.AF_UNSPEC || to.ip.Port() == namePort {
		return nil
	}
	return unix.ENETUNREACH
}

// nameServer returns the address of the name server, if a call's socket is one for names.
func (s *Supervisor) nameServer(c *call) ([]byte, bool) {
	inode, _ := inodeAt(int(c.Thread), c.integer(0)) // The kernel reports a bad descriptor.
	family, found := s.names.familyOf(inode)
	if !found {
		return nil, false
	}
	server := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), namePort)
	return address{family: family, ip: server}.encode(), true
}

// socketName answers getsockname and getpeername, which are harmless on any socket.
func (s *Supervisor) socketName(c *call) (int, error) {
	server, found := s.nameServer(c)
	if !found {
		return 0, errProceed
	}
	if err := c.writeAddress(server, c.Args[1], c.Args[2]); err != nil {
		return 0, err
	}
	return 0, c.write(c.Args[2], binary.NativeEndian.AppendUint32(nil, uint32(len(server))))
}

// receiveReply fills in the sender's address, which the kernel leaves alone for a pair of sockets.
// Receiving is harmless on any socket.
func (s *Supervisor) receiveReply(c *call) (int, error) {
	server, found := s.nameServer(c)
	if !found {
		return 0, errProceed
	}
	buffer, size := c.Args[4], c.Args[5]
	if c.Number == unix.SYS_RECVMSG { // A msghdr begins with the buffer's address, and then has its size.
		pointer, err := c.read(c.Args[1], 8)
		if err != nil {
			return 0, err
		}
		buffer, size = binary.NativeEndian.Uint64(pointer), c.Args[1]+8
	}
	if buffer != 0 {
		_ = c.writeAddress(server, buffer, size) // The kernel reports a bad buffer.
	}
	return 0, errProceed
}

// writeAddress fills a buffer of the plugin's, whose size is in the plugin's memory too.
func (c *call) writeAddress(raw []byte, buffer, size uint64) error {
	room, err := c.read(size, 4)
	if err != nil {
		return err
	}
	return c.write(buffer, raw[:min(uint32(len(raw)), binary.NativeEndian.Uint32(room))])
}
