//go:build linux && (amd64 || arm64)

package supervisor

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/family"
)

const (
	// maxSockets bounds the sockets that a plugin has made, and that neither listen nor have begun
	// to connect without blocking. It also bounds the sockets for names.
	maxSockets = 512
	// fewSockets is how many copies may gather before the supervisor looks for closed sockets.
	fewSockets = 16
)

// socket is the supervisor's copy of a socket that it has made for the plugin. Container runtimes
// forbid taking a descriptor from another process, so the supervisor makes each socket itself, and
// keeps a copy until the socket connects or listens.
type socket struct {
	file         *os.File
	inode        uint64
	family, kind int
	// thread and fd say where the plugin last had the socket.
	thread, fd int
	// bound is the address that the plugin has asked for.
	bound address
	// waiting is the call that waits for the socket to connect.
	waiting atomic.Pointer[call]
}

// sockets holds the copies, by their inodes.
type sockets struct {
	mu     sync.Mutex
	copies map[uint64]*socket
	// pruneAt keeps the cost of pruning in proportion to the sockets that are made.
	pruneAt int
}

// inodeAt returns the inode of the socket that a thread has under a number.
func inodeAt(thread, fd int) (uint64, error) {
	link, err := os.Readlink(family.Dir(thread) + "/" + descriptorName(fd))
	if err != nil {
		return 0, unix.EBADF
	}
	number, isSocket := strings.CutPrefix(link, "socket:[")
	inode, err := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64)
	if !isSocket || err != nil {
		return 0, unix.ENOTSOCK
	}
	return inode, nil
}

func inodeOf(fd int) uint64 {
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat) // It cannot fail for an open socket.
	return stat.Ino
}

// find returns the inode of the socket that is a call's first argument, and any copy of the socket.
func (t *sockets) find(c *call) (uint64, *socket, error) {
	inode, err := inodeAt(int(c.Thread), c.integer(0))
	t.mu.Lock()
	defer t.mu.Unlock()
	found := t.copies[inode]
	if found != nil {
		found.thread, found.fd = int(c.Thread), c.integer(0)
	}
	return inode, found, err
}

// hasRoom reports whether another copy may be added.
func (t *sockets) hasRoom(c *call) bool {
	if t.count() >= t.pruneAt {
		t.prune(c)
		t.pruneAt = min(max(2*t.count(), fewSockets), maxSockets)
	}
	return t.count() < maxSockets
}

func (t *sockets) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.copies)
}

func (t *sockets) add(s *socket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.copies == nil {
		t.copies = map[uint64]*socket{}
	}
	t.copies[s.inode] = s
}

// prune closes the copies of sockets that the plugin has closed, of which the kernel tells nobody.
// The thread that had a socket may have ended, so the caller's descriptors count too.
func (t *sockets) prune(c *call) {
	t.remove(func(s *socket) bool {
		held, _ := inodeAt(s.thread, s.fd)
		if held != s.inode {
			held, _ = inodeAt(int(c.Thread), s.fd)
		}
		return held != s.inode
	})
}

// release leaves a socket to the plugin alone.
func (t *sockets) release(s *socket) {
	t.mu.Lock()
	delete(t.copies, s.inode)
	t.mu.Unlock()
	discard(s.file)
}

func (t *sockets) closeAll() { t.remove(func(*socket) bool { return true }) }

func (t *sockets) remove(unwanted func(*socket) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for inode, s := range t.copies {
		if unwanted(s) {
			delete(t.copies, inode)
			discard(s.file)
		}
	}
}
