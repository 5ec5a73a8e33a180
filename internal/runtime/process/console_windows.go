package process

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// chooseConsole gives a child a console with no window, and reports whether the child shares the host's console instead.
//
// By default a child could read what the user types to the host, would end when that console closes, and
// would open a window if the host had no console. With no console at all, the child's own children would open windows.
func chooseConsole(attr *syscall.SysProcAttr, interruptible bool) (shared bool) {
	const choices = windows.CREATE_NO_WINDOW | windows.CREATE_NEW_CONSOLE | windows.DETACHED_PROCESS
	switch {
	case attr.CreationFlags&choices != 0: // The host has chosen.
	case interruptible && hasConsole():
		return true
	default:
		attr.CreationFlags |= windows.CREATE_NO_WINDOW
	}
	return false
}

func hasConsole() bool {
	_, err := windows.GetConsoleCP()
	return err == nil
}
