package process

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

const (
	// interruptedExit is the exit code of a process that Ctrl-C or Ctrl-Break has ended.
	interruptedExit = uint32(windows.STATUS_CONTROL_C_EXIT)
	// killedExit is the exit code that the host gives a process that it kills. The usual 1 would look like
	// the plugin's own failure, so this is an error status from the range that Windows leaves to programs.
	killedExit uint32 = 0xE0000009
)

func isWrongFormat(err error) bool {
	return errors.Is(err, windows.ERROR_BAD_EXE_FORMAT) || errors.Is(err, windows.ERROR_EXE_MACHINE_TYPE_MISMATCH)
}

func exitOf(state *os.ProcessState) Exit {
	switch uint32(state.ExitCode()) {
	case interruptedExit:
		return Exit{Code: -1, Signal: os.Interrupt}
	case killedExit:
		return Exit{Code: -1, Signal: os.Kill}
	}
	return Exit{Code: state.ExitCode()}
}
