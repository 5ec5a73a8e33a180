//go:build unix

package lane

import (
	"math"
	"net"
	"syscall"
)

// descriptorOf returns the number of a connection's descriptor, or 0 if it has none, and how many
// descriptors the process may have.
func descriptorOf(conn net.Conn) (number, limit int64) {
	allowed := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &allowed) // After a failure there is no known limit.
	limit = int64(min(allowed.Cur, math.MaxInt32))
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return 0, limit
	}
	raw, err := socket.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { number = int64(fd) }) // It fails only if conn is closed.
	}
	return number, limit
}
