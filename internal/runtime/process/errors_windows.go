package process

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// interruptedExit is the exit code of a process that Ctrl-C or Ctrl-Break has ended.
const interruptedExit = uint32(windows.STATUS_CONTROL_C_EXIT)

func isWrongFormat(err error) bool {
	return errors.Is(err, windows.ERROR_BAD_EXE_FORMAT) || errors.Is(err, windows.ERROR_EXE_MACHINE_TYPE_MISMATCH)
}

func exitOf(state *os.ProcessState) Exit {
	if uint32(state.ExitCode()) == interruptedExit {
		return Exit{Code: -1, Signal: os.Interrupt}
	}
	return Exit{Code: state.ExitCode()}
}
