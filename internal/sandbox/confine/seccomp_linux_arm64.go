package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// This architecture has only clone, and only the calls that take a directory.
var (
	forkCalls          []uint32
	olderModeArguments map[uint32]uint32
)
