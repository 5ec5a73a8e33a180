//go:build unix && !aix

package inuse

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// lock never waits. It returns nil for a file that is missing, or that cannot be locked.
func lock(path string, exclusive bool) (_ *os.File, busy bool) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	how := unix.LOCK_SH
	if exclusive {
		how = unix.LOCK_EX
	}
	if err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB); err != nil {
		_ = file.Close() // It is only read.
		return nil, errors.Is(err, unix.EWOULDBLOCK)
	}
	return file, false
}
