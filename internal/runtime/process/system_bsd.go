//go:build unix && !linux

package process

import "syscall"

// stopWithParent has no equivalent here: the lifeline and the guard do the work.
func stopWithParent(*syscall.SysProcAttr) {}

func hostIDs(attr *syscall.SysProcAttr) (uid, gid int) {
	return int(attr.Credential.Uid), int(attr.Credential.Gid)
}
