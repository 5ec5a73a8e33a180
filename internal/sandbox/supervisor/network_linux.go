//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// socket makes a socket for the plugin.
func (s *Supervisor) socket(c *call) (int, error) {
	flags := c.integer(1) & (unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC)
	family, kind, protocol := c.integer(0), c.integer(1)&^flags, c.integer(2)
	internet := family == unix.AF_INET || family == unix.AF_INET6
	switch {
	case family == unix.AF_UNIX && (kind == unix.SOCK_STREAM || kind == unix.SOCK_SEQPACKET):
	case internet && kind == unix.SOCK_STREAM && (protocol == 0 || protocol == unix.IPPROTO_TCP):
	case internet && kind == unix.SOCK_DGRAM && (protocol == 0 || protocol == unix.IPPROTO_UDP):
		if s.config.Gate != nil {
			return s.nameSocket(c, family, flags)
		}
	default:
		return 0, unix.EPROTONOSUPPORT
	}
	if !s.sockets.hasRoom(c) {
		return 0, s.tooMany("sockets that are not connected")
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	made := &socket{file: os.NewFile(uintptr(fd), "socket"), inode: inodeOf(fd), family: family, kind: kind}
	err = unix.SetNonblock(fd, flags&unix.SOCK_NONBLOCK != 0)
	if err == nil {
		made.thread = int(c.Thread)
		made.fd, err = c.give(fd, anySlot, flags)
	}
	if errors.Is(err, errAnswered) {
		s.sockets.add(made)
	} else {
		discard(made.file)
	}
	return 0, err
}

func (s *Supervisor) tooMany(what string) error {
	s.log.Once(what, "the plugin has too many "+what, "limit", maxSockets)
	return unix.ENOBUFS
}

// bind moves a TCP socket to the sandbox's own loopback address.
func (s *Supervisor) bind(c *call) (int, error) {
	inode, held, err := s.sockets.find(c)
	if err != nil {
		return 0, err
	}
	if _, forNames := s.names.familyOf(inode); forNames {
		return 0, nil
	}
	wanted, err := c.address()
	if wanted.family == unix.AF_UNIX && wanted.path == "" {
		return 0, unix.EACCES // Abstract names belong to the whole machine.
	}
	if wanted.ip.Port() != 0 {
		s.sockets.prune(c) // The copy of a socket that the plugin has closed may hold the port.
	}
	switch {
	case held == nil || held.family == unix.AF_UNIX || s.config.Gate == nil:
		// Landlock decides where a socket's file may be made. Whatever else the plugin may bind in
		// this call's place stays idle, since listen and connect check the socket itself.
		return 0, errProceed
	case err != nil:
		return 0, err
	case wanted.family != held.family:
		return 0, unix.EAFNOSUPPORT
	case wanted == held.bound:
		return 0, nil // Before Linux 5.19, a signal can make a call that has succeeded arrive again.
	}
	err = withFD(held.file, func(fd int) error { return s.loopback.bind(fd, wanted) })
	if err == nil {
		held.bound = wanted
	}
	return 0, err
}

func (s *Supervisor) listen(c *call) (int, error) {
	_, held, err := s.sockets.find(c)
	if held == nil {
		return 0, err // The socket listens already, or else the plugin's accept will fail.
	}
	err = withFD(held.file, func(fd int) error {
		switch {
		case held.family == unix.AF_UNIX:
			return s.listenUnix(c, fd)
		case s.config.Gate == nil:
			return unix.Listen(fd, c.integer(1))
		}
		return s.loopback.listen(fd, held.family, c.integer(1))
	})
	if err == nil {
		s.sockets.release(held)
	}
	return 0, err
}
