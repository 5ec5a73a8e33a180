//go:build unix

package process

import (
	"errors"
	"runtime"
	"syscall"
)

// These are macOS's errors for a binary of another architecture, and for a damaged one.
const (
	darwinEBADEXEC  = syscall.Errno(85)
	darwinEBADARCH  = syscall.Errno(86)
	darwinEBADMACHO = syscall.Errno(88)
)

func isWrongFormat(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case darwinEBADEXEC, darwinEBADARCH, darwinEBADMACHO:
		return runtime.GOOS == "darwin"
	}
	return errno == syscall.ENOEXEC
}

// explainForSystem has nothing to add to [explain], which is written for Unix.
func explainForSystem(string, error) error { return nil }

// isPassing is true while the executable is busy. A file that the host has just written
// stays open in any child that the host forked meanwhile, until that child's exec.
func isPassing(err error) bool { return errors.Is(err, syscall.ETXTBSY) }
