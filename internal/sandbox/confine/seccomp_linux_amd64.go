package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// Newer architectures have dropped most of these calls.
var (
	forkCalls = []uint32{unix.SYS_FORK, unix.SYS_VFORK}
	// The second argument of openCalls has flags, and that of the others has a mode.
	openCalls   = []uint32{unix.SYS_OPEN}
	createCalls = []uint32{unix.SYS_CREAT, unix.SYS_MKNOD}
	accessCalls = []uint32{unix.SYS_ACCESS}
	modeCalls   = []uint32{unix.SYS_CHMOD, unix.SYS_FCHMOD}
)
