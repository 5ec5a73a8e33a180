//go:build !goplugin_portable

package process

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// awaitExit returns when a process has ended, and holds no thread meanwhile. If that cannot
// be done, as on a kernel without pidfds, it returns at once, and the caller's own wait blocks instead.
func awaitExit(process *os.Process) {
	own := -1
	_ = process.WithHandle(func(pidfd uintptr) { // Without a pidfd, own stays as it is.
		// The numbers below 3 may be free, and must not get what the host logs to them.
		if fd, err := unix.FcntlInt(pidfd, unix.F_DUPFD_CLOEXEC, 3); err == nil {
			own = fd
		}
	})
	if own >= 0 {
		awaitPidfd(own)
	}
}

// awaitPidfd waits in Go's poller until a pidfd is readable, and closes it.
func awaitPidfd(fd int) {
	// The poller takes only a descriptor that does not block. The flag must not stay, since
	// the descriptor that package os waits on shares it. If either step fails, the read below fails at once.
	_ = unix.SetNonblock(fd, true)
	file := os.NewFile(uintptr(fd), "pidfd")
	_ = unix.SetNonblock(fd, false)
	defer closeAll(file)
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Read(isReadable)
	}
}

// isReadable is also true if the descriptor cannot be polled.
func isReadable(fd uintptr) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
			return n != 0 || err != nil
		}
	}
}
