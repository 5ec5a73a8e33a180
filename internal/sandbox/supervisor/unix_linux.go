//go:build linux && (amd64 || arm64)

package supervisor

import (
	"crypto/rand"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxOwnSockets bounds the listeners outside its own directory that a plugin can connect to.
const maxOwnSockets = 32

// connectUnix connects through a descriptor, so that the file that was checked is the one reached.
func (s *Supervisor) connectUnix(c *call, held *socket, path string) error {
	if path == "" {
		return unix.ECONNREFUSED // Abstract names belong to the whole machine.
	}
	target, err := c.resolve(unix.AT_FDCWD, path, true)
	if err != nil {
		return err
	}
	defer closeFD(target)
	where := locate(target)
	if !s.config.Access(where).Connect && !s.isOwnSocket(target) {
		s.refuseFile(where, "Write")
		return unix.EACCES
	}
	if held == nil {
		return nil // Before Linux 5.19, a signal can make a call that has succeeded arrive again.
	}
	return s.connectCopy(c, held, &unix.SockaddrUnix{Name: descriptorPath(target)})
}

// listenUnix refuses an abstract name, under which any process of the machine could connect.
func (s *Supervisor) listenUnix(c *call, fd int) error {
	name, err := unix.Getsockname(fd)
	if err != nil {
		return err
	}
	bound, ok := name.(*unix.SockaddrUnix)
	if !ok || bound.Name == "" || strings.HasPrefix(bound.Name, "@") {
		return unix.EACCES
	}
	// The supervisor's connect cannot wait for room in the queue, so the queue is as long as it may be.
	if err := unix.Listen(fd, math.MaxInt32); err != nil {
		return err
	}
	if s.config.Access(filepath.Clean(bound.Name)).Connect {
		return nil // The plugin may connect to any socket there, so this one need not be remembered.
	}
	target, err := c.resolve(unix.AT_FDCWD, bound.Name, false)
	if err != nil {
		return nil //nolint:nilerr // The socket listens, under a name that has gone.
	}
	if access := s.config.Access(locate(target)); access.Connect || !access.Write || !leadsTo(target, fd) {
		closeFD(target)
		return nil
	}
	if len(s.ownSockets) == maxOwnSockets {
		discard(s.ownSockets[0])
		s.ownSockets = slices.Delete(s.ownSockets, 0, 1)
	}
	s.ownSockets = append(s.ownSockets, os.NewFile(uintptr(target), "socket"))
	return nil
}

// leadsTo reports whether a socket's file belongs to a new listener, by passing a token from the
// one to the other. The plugin could have moved another program's socket to the listener's name.
func leadsTo(target, listener int) bool {
	kind, err := unix.GetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_TYPE)
	if err != nil {
		return false
	}
	probe, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFD(probe)
	if unix.Connect(probe, &unix.SockaddrUnix{Name: descriptorPath(target)}) != nil {
		return false
	}
	var accepted int
	_, err = withoutBlocking(listener, func() (err error) {
		accepted, _, err = unix.Accept4(listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		return err
	})
	if err != nil {
		return false
	}
	defer closeFD(accepted)
	token := rand.Text()
	received := make([]byte, len(token))
	if unix.Send(accepted, []byte(token), unix.MSG_NOSIGNAL) != nil {
		return false
	}
	_, _ = unix.Read(probe, received) // After a failure the buffer does not match.
	return string(received) == token
}

func (s *Supervisor) isOwnSocket(target int) bool {
	wanted, err := os.Stat(descriptorPath(target))
	return err == nil && slices.ContainsFunc(s.ownSockets, func(own *os.File) bool {
		info, err := own.Stat()
		return err == nil && os.SameFile(info, wanted)
	})
}
