//go:build linux && (amd64 || arm64)

package supervisor

import (
	"cmp"
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (s *Supervisor) connect(c *call) (int, error) {
	inode, held, err := s.sockets.find(c)
	if err != nil {
		return 0, err
	}
	to, err := c.address()
	if err != nil {
		return 0, err
	}
	if _, forNames := s.names.familyOf(inode); forNames {
		return 0, connectToNames(to)
	}
	switch {
	case to.family == unix.AF_UNIX:
		return 0, s.connectUnix(c, held, to.path)
	case to.family == unix.AF_UNSPEC && held != nil:
		return 0, withFD(held.file, disconnect)
	case to.family == unix.AF_UNSPEC:
		return 0, unix.EPERM
	}
	own := s.config.Gate != nil && !s.config.Gate.Allows(to.ip)
	if own {
		listener, found := s.loopback.find(to.ip)
		if !found {
			s.config.Gate.Refuse(to.ip)
			return 0, unix.ECONNREFUSED
		}
		to.ip = listener
	}
	if held == nil {
		return 0, s.answerAgain(c, inode)
	}
	if own {
		_ = withFD(held.file, func(fd int) error { // If the copy is closed, connecting fails too.
			s.loopback.join(fd, held.family)
			return nil
		})
	}
	return 0, s.connectCopy(c, held, to.sockaddr())
}

// connectCopy connects without blocking. If the plugin's socket blocks, so does the plugin's call.
func (s *Supervisor) connectCopy(c *call, held *socket, to unix.Sockaddr) error {
	var blocks bool
	err := withFD(held.file, func(fd int) (err error) {
		blocks, err = withoutBlocking(fd, func() error { return unix.Connect(fd, to) })
		return err
	})
	begun := errors.Is(err, unix.EINPROGRESS) || errors.Is(err, unix.EALREADY)
	switch {
	case errors.Is(err, errReleased):
		return s.answerAgain(c, held.inode)
	case begun && blocks:
		return s.answerWhenConnected(*c, held)
	case (begun || err == nil) && held.kind != unix.SOCK_DGRAM: // A UDP socket may connect again.
		s.sockets.release(held)
	}
	return err
}

// withoutBlocking makes a call on a socket, and reports whether the socket otherwise blocks. The
// plugin shares that flag, and by changing it meanwhile holds up only its own supervisor.
func withoutBlocking(fd int, do func() error) (blocks bool, _ error) {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil {
		return false, err
	}
	if flags&unix.O_NONBLOCK != 0 {
		return false, do()
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return true, err
	}
	defer func() { _ = unix.SetNonblock(fd, false) }() // The same call has just succeeded.
	return true, do()
}

// answerAgain answers a repeated connect, for a socket of which the supervisor has no copy any more.
// Some programs ask again to learn the result, and before Linux 5.19 a signal repeats the call. An
// answer that comes too late is kept, since finding it may take longer than the next signal.
func (s *Supervisor) answerAgain(c *call, inode uint64) error {
	result, _ := s.unheard.Get(inode)
	if result == nil {
		result = new(progressOf(inode))
	}
	if c.answer(0, *result) {
		result = nil
	}
	s.unheard.Put(inode, result)
	return errAnswered
}

// answerWhenConnected waits in the background, where the wait holds no thread.
func (s *Supervisor) answerWhenConnected(c call, held *socket) error {
	if earlier := held.waiting.Swap(&c); earlier != nil {
		earlier.answer(0, unix.EALREADY) // Usually a signal has withdrawn that call.
		return errAnswered
	}
	s.background.Go(func() {
		err := awaitConnection(held.file)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			err = unix.EINPROGRESS
		case err == nil:
			s.sockets.release(held)
		case errors.Is(err, errReleased) && s.life.Err() == nil:
			err = progressOf(held.inode) // An earlier wait has just seen the connection succeed.
		}
		held.waiting.Swap(nil).answer(0, err)
	})
	return errAnswered
}

// awaitConnection keeps to the socket's SO_SNDTIMEO, as connect does.
func awaitConnection(file *os.File) (result error) {
	var deadline time.Time
	_ = withFD(file, func(fd int) error { // After a failure, the wait fails too.
		timeout, err := unix.GetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO)
		if err == nil && timeout.Nano() > 0 {
			deadline = time.Now().Add(time.Duration(timeout.Nano()))
		}
		return err
	})
	raw, err := file.SyscallConn()
	if err != nil || file.SetWriteDeadline(deadline) != nil {
		return errReleased
	}
	err = raw.Write(func(fd uintptr) (ended bool) {
		result = connectionResult(int(fd))
		return !errors.Is(result, unix.EINPROGRESS)
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	} else if err != nil {
		return errReleased
	}
	return result
}

// connectionResult leaves a socket that has failed ready for another attempt, as connect does.
func connectionResult(fd int) error {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	switch {
	case err != nil:
		return err
	case info.State == stateConnecting:
		return unix.EINPROGRESS
	case info.State != stateClosed:
		return nil
	}
	errno, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR) // Another wait may have taken the error.
	_ = disconnect(fd)                                                 // The next attempt would report a failure.
	_, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)      // Disconnecting may leave an error.
	return unix.Errno(cmp.Or(errno, int(unix.ECONNREFUSED)))
}

func disconnect(fd int) error {
	var unspecified unix.RawSockaddr
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&unspecified)), unsafe.Sizeof(unspecified))
	if errno != 0 {
		return errno
	}
	return nil
}
