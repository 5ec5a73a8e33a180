//go:build unix

package process

import (
	"errors"
	"os"
	"syscall"
)

func isWrongFormat(err error) bool { return errors.Is(err, syscall.ENOEXEC) }

func exitOf(state *os.ProcessState) Exit {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return Exit{Code: -1, Signal: status.Signal()}
	}
	return Exit{Code: state.ExitCode()}
}
