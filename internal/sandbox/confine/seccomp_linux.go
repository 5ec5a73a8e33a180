//go:build linux && (amd64 || arm64)

package confine

import (
	"maps"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// lastKnownCall is the newest system call that was weighed for the lists below. Later ones fail as on an older kernel.
const lastKnownCall = unix.SYS_MSEAL

// forbiddenCalls reach other processes, state that the whole machine shares, or large parts of the kernel that no plugin needs.
var forbiddenCalls = []uint32{
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_KCMP, unix.SYS_PIDFD_GETFD,
	unix.SYS_PROCESS_MADVISE, unix.SYS_PROCESS_MRELEASE, unix.SYS_MIGRATE_PAGES, unix.SYS_MOVE_PAGES,
	unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_CHROOT, unix.SYS_PIVOT_ROOT, unix.SYS_MOUNT, unix.SYS_UMOUNT2,
	unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK,
	unix.SYS_NAME_TO_HANDLE_AT, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_FANOTIFY_INIT, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_SYSLOG, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD,
	unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
	unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK,
}

// absentCalls keep their arguments where a filter cannot see them. Programs fall back on older calls after ENOSYS.
var absentCalls = []uint32{unix.SYS_CLONE3, unix.SYS_OPENAT2, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER}

// modeArguments says which argument of each call is a file's mode.
var modeArguments = map[uint32]uint32{unix.SYS_FCHMOD: 1, unix.SYS_FCHMODAT: 2, unix.SYS_FCHMODAT2: 2, unix.SYS_OPENAT: 3, unix.SYS_MKNODAT: 2}

const namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// filter says what a seccomp filter allows beyond what it always does.
type filter struct {
	subprocesses bool
	// internet allows TCP and UDP sockets, and routes allows asking the kernel for the machine's addresses.
	internet, routes bool
	// ownPIDs means that the process can name no process outside its sandbox, and cannot leave the sandbox.
	ownPIDs bool
	// guardTruncation is set where neither read-only mounts nor Landlock keep the process from emptying any file of its user.
	guardTruncation bool
}

// program is classic BPF. Every fragment below either returns or falls through to what follows it.
type program = []unix.SockFilter

func ret(action uint32) program     { return program{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }
func fail(errno unix.Errno) program { return ret(unix.SECCOMP_RET_ERRNO | uint32(errno)) }
func load(offset uint32) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

// loadArg loads the low half of an argument, which is all that the kernel reads of those that are tested here.
func loadArg(i uint32) program { return load(16 + 8*i) }

// mask keeps only some bits of the loaded value.
func mask(bits uint32) program {
	return program{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: bits}}
}

// when runs then if the loaded value passes a test against any of the values.
func when(test uint16, values []uint32, then ...program) (p program) {
	body := slices.Concat(then...)
	for i, value := range values {
		p = append(p, unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(len(values) - 1 - i)})
	}
	p[len(p)-1].Jf = uint8(len(body))
	return append(p, body...)
}

func is(value uint32, then ...program) program { return when(unix.BPF_JEQ, []uint32{value}, then...) }
func has(bits uint32, then ...program) program { return when(unix.BPF_JSET, []uint32{bits}, then...) }

func (f filter) compile() program {
	const callOffset, archOffset = 0, 4
	allow, deny := ret(unix.SECCOMP_RET_ALLOW), fail(unix.EPERM)
	forbidden, clone := forbiddenCalls, slices.Concat(loadArg(0), has(namespaceFlags, deny), allow)
	if !f.subprocesses {
		forbidden, clone = slices.Concat(forbidden, forkCalls), slices.Concat(loadArg(0), has(unix.CLONE_THREAD, clone), deny)
	}
	// Init has the plugin's user, which is all that the kernel asks of a process that lowers another's limits.
	rules := is(unix.SYS_PRLIMIT64, loadArg(0), is(1, deny), allow)
	if !f.ownPIDs {
		forbidden = slices.Concat(forbidden, []uint32{unix.SYS_SETSID, unix.SYS_SETPGID, unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET})
		rules = is(unix.SYS_PRLIMIT64, loadArg(0), is(0, allow), deny)
	}
	if f.guardTruncation {
		forbidden = slices.Concat(forbidden, []uint32{unix.SYS_TRUNCATE})
		// O_TRUNC also empties a file that is not opened for writing, which is all that Landlock would check.
		unwritable := when(unix.BPF_JEQ, []uint32{unix.O_TRUNC | unix.O_RDONLY, unix.O_TRUNC | unix.O_ACCMODE}, deny)
		for call, argument := range openFlagArguments {
			rules = append(rules, is(call, loadArg(argument), mask(unix.O_TRUNC|unix.O_ACCMODE), unwritable, load(callOffset))...)
		}
	}
	// A set-user-ID file in a writable directory would hand the host's user to whoever ran the file.
	modes := maps.Clone(modeArguments)
	maps.Copy(modes, olderModeArguments)
	for call, argument := range modes {
		rules = append(rules, is(call, loadArg(argument), has(unix.S_ISUID|unix.S_ISGID, deny), allow)...)
	}
	rules = slices.Concat(
		load(callOffset),
		when(unix.BPF_JGT, []uint32{lastKnownCall}, fail(unix.ENOSYS)), // This covers the calls of x32 too.
		rules,
		is(unix.SYS_CLONE, clone),
		is(unix.SYS_IOCTL, loadArg(1), when(unix.BPF_JEQ, []uint32{unix.TIOCSTI, unix.TIOCLINUX}, deny), allow),
		when(unix.BPF_JEQ, []uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR}, f.sockets(allow)),
		when(unix.BPF_JEQ, absentCalls, fail(unix.ENOSYS)),
		when(unix.BPF_JEQ, forbidden, deny),
		allow,
	)
	otherArch := program{{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: auditArch, Jt: 1}}
	return slices.Concat(load(archOffset), otherArch, ret(unix.SECCOMP_RET_KILL_PROCESS), rules)
}

func (f filter) sockets(allow program) program {
	const typeMask = 0xf
	p := slices.Concat(loadArg(0), is(unix.AF_UNIX, allow))
	if f.internet {
		// Programs expect this error from a kernel without MPTCP, and then use TCP.
		unsupported := fail(unix.EPROTONOSUPPORT)
		protocols := slices.Concat(loadArg(2), when(unix.BPF_JEQ, []uint32{0, unix.IPPROTO_TCP, unix.IPPROTO_UDP}, allow))
		p = append(p, when(unix.BPF_JEQ, []uint32{unix.AF_INET, unix.AF_INET6},
			loadArg(1), mask(typeMask),
			when(unix.BPF_JEQ, []uint32{unix.SOCK_STREAM, unix.SOCK_DGRAM}, protocols), unsupported)...)
	}
	if f.routes {
		p = append(p, is(unix.AF_NETLINK, loadArg(2), is(unix.NETLINK_ROUTE, allow))...)
	}
	return append(p, fail(unix.EAFNOSUPPORT)...)
}

func (m *image) seccomp(f filter) {
	m.doing("apply a seccomp filter")
	code := f.compile()
	header := m.data(bytesOf(unix.SockFprog{Len: uint16(len(code))}))
	m.point(header.at(unsafe.Offsetof(unix.SockFprog{}.Filter)), m.data(bytesOf(code...)))
	m.call(unix.SYS_SECCOMP, num(unix.SECCOMP_SET_MODE_FILTER), zero, header)
}
