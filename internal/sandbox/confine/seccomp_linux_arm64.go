package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// This architecture has only clone, and only the calls that take a descriptor.
var (
	forkCalls, openCalls, createCalls, accessCalls []uint32
	modeCalls                                      = []uint32{unix.SYS_FCHMOD}
)
