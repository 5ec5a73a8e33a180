package process

import (
	"os"

	"golang.org/x/sys/windows"
)

// Parent is a child's view of its host.
type Parent struct{ handle windows.Handle }

// FindParent ignores the lifeline: goplugin's hosts use a job object here.
func FindParent(string) Parent {
	handle, _ := windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(os.Getppid())) // Wait checks.
	return Parent{handle}
}

// Wait returns when the host has died, and never if that cannot be known.
func (p Parent) Wait() {
	if _, err := windows.WaitForSingleObject(p.handle, windows.INFINITE); err != nil {
		select {}
	}
}

// KillTree leaves the work to the job object.
func (Parent) KillTree() {}
