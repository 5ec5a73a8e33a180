package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// These are the calls that newer architectures have dropped.
var (
	forkCalls          = []uint32{unix.SYS_FORK, unix.SYS_VFORK}
	olderModeArguments = map[uint32]uint32{unix.SYS_CHMOD: 1, unix.SYS_OPEN: 2, unix.SYS_CREAT: 1, unix.SYS_MKNOD: 1}
)

// openFlagArguments says which argument of each call holds the flags for opening a file.
var openFlagArguments = map[uint32]uint32{unix.SYS_OPEN: 1, unix.SYS_OPENAT: 2}
