package process

import (
	"syscall"
	"testing"

	"golang.org/x/sys/windows"
)

// Wine opens no window without a display, whatever the flags, so a real child cannot show this.
func TestConsoleIsHiddenUnlessTheHostChooses(t *testing.T) {
	for given, want := range map[uint32]uint32{
		0:                           windows.CREATE_NO_WINDOW,
		windows.IDLE_PRIORITY_CLASS: windows.IDLE_PRIORITY_CLASS | windows.CREATE_NO_WINDOW,
		windows.CREATE_NEW_CONSOLE:  windows.CREATE_NEW_CONSOLE,
		windows.DETACHED_PROCESS:    windows.DETACHED_PROCESS,
	} {
		attr := &syscall.SysProcAttr{CreationFlags: given}
		if shared := chooseConsole(attr, false); shared || attr.CreationFlags != want {
			t.Errorf("from the flags %#x: got %#x and shared=%t, want %#x and shared=false", given, attr.CreationFlags, shared, want)
		}
	}
}
