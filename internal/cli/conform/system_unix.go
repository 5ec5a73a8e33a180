//go:build unix

package conform

import (
	"os"
	"syscall"
)

func sendSIGTERM(pid int) {
	_ = syscall.Kill(pid, syscall.SIGTERM) // It fails only if the process has just ended, which the caller will see.
}

func inodeOf(file *os.File) (uint64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Sys().(*syscall.Stat_t).Ino, nil
}
