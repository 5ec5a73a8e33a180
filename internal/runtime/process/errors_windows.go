package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"
)

const (
	// interruptedExit is the exit code of a process that Ctrl-C or Ctrl-Break has ended.
	interruptedExit = uint32(windows.STATUS_CONTROL_C_EXIT)
	// killedExit is the exit code that the host gives a process that it kills. The usual 1 would look like
	// the plugin's own failure, so this is an error status from the range that Windows leaves to programs.
	killedExit uint32 = 0xE0000009
	// forcedExit is likewise for a process that the host would have interrupted, but could not.
	forcedExit uint32 = 0xE0000002
)

func isWrongFormat(err error) bool {
	return errors.Is(err, windows.ERROR_BAD_EXE_FORMAT) || errors.Is(err, windows.ERROR_EXE_MACHINE_TYPE_MISMATCH)
}

// explainForSystem returns the cause of a failure to run an existing file, if that cause is peculiar to this system.
func explainForSystem(path string, err error) error {
	switch {
	case errors.Is(err, exec.ErrNotFound): // Package exec says this of any name that it does not take for a program's.
		return fmt.Errorf("the file's name does not end in .exe, so Windows does not run it; rename it to %s.exe, or run a script through its interpreter: %w",
			filepath.Base(path), fs.ErrPermission)
	case errors.Is(err, windows.ERROR_SHARING_VIOLATION):
		return fmt.Errorf("the file is open in another program; wait until it has been written and closed: %w", err)
	case errors.Is(err, windows.ERROR_ELEVATION_REQUIRED):
		return fmt.Errorf("the file asks to run as an administrator; give it a manifest with the level asInvoker, or run the host elevated: %w", err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("access to the file is denied; give this user the right to read and execute it, and check that no security software blocks it: %w", err)
	case errors.Is(err, syscall.EWINDOWS):
		return fmt.Errorf("%s set ExtraFiles, which Windows lacks; use SysProcAttr.AdditionalInheritedHandles: %w", hookName, err)
	}
	return nil
}

func exitOf(state *os.ProcessState) Exit {
	switch uint32(state.ExitCode()) {
	case interruptedExit:
		return Exit{Code: -1, Signal: os.Interrupt}
	case forcedExit:
		return Exit{Code: -1, Signal: os.Interrupt, Forced: true}
	case killedExit:
		return Exit{Code: -1, Signal: os.Kill}
	}
	return Exit{Code: state.ExitCode()}
}

// isPassing is true for the error with which Wine, now and then, fails to create a process from a file that it usually runs.
func isPassing(err error) bool { return errors.Is(err, windows.ERROR_INTERNAL_ERROR) }
