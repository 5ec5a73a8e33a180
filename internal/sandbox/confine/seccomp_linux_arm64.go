package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// This architecture has only clone, and only the calls that take a directory.
var (
	forkCalls          []uint32
	olderModeArguments map[uint32]uint32
)

// openFlagArguments says which argument of each call holds the flags for opening a file.
var openFlagArguments = map[uint32]uint32{unix.SYS_OPENAT: 2}
