//go:build unix && !solaris && !aix

package process

import "syscall"

func isTraced(attr *syscall.SysProcAttr) bool { return attr.Ptrace }
