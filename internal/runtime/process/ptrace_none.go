//go:build solaris || aix

package process

import "syscall"

// isTraced is false, since a command cannot ask for that here.
func isTraced(*syscall.SysProcAttr) bool { return false }
