//go:build unix

package lane

import (
	"net"
	"syscall"
)

// descriptorsAreScarce reports whether three quarters of the process's descriptors were
// in use when conn was opened. The system hands out the lowest free number, so that number tells.
func descriptorsAreScarce(conn net.Conn) (scarce bool) {
	var limit syscall.Rlimit
	socket, ok := conn.(syscall.Conn)
	if !ok || syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return false
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { scarce = float64(fd) >= 0.75*float64(limit.Cur) }) // It fails only if conn is closed.
	}
	return scarce
}
