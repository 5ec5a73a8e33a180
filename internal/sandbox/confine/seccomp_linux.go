//go:build linux && (amd64 || arm64)

package confine

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/supervisor"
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

const namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// fileSystemRequests are the types of ioctl with which file systems change a file through a
// descriptor that is open only for reading. plainRequests are those among them that do not.
var (
	fileSystemRequests = []uint32{'f' << 8, 'v' << 8, 'X' << 8, 'r' << 8, 0x94 << 8, 0x97 << 8, 0xbc << 8, 0xf5 << 8}
	plainRequests      = []uint32{unix.FS_IOC_GETFLAGS, unix.FICLONE, unix.FICLONERANGE}
)

// ownPID stands in a filter for the plugin's process id, which only that process can fill in.
const ownPID = 0x7fffabcd

// filter says what a seccomp filter allows beyond what it always does.
type filter struct {
	system
	// internet allows TCP and UDP sockets, and network lets them go anywhere.
	subprocesses, internet, network bool
}

// ask hands a call to the supervisor. Under BestEffort there may be none, and then otherwise applies.
func (f filter) ask(otherwise program) program {
	return pick(f.isSupervised(), ret(unix.SECCOMP_RET_USER_NOTIF), otherwise)
}

// compile returns rules of which each either returns, or passes over a call with its number still loaded.
func (f filter) compile() program {
	clone := slices.Concat(loadArg(0), has(namespaceFlags, deny), allow)
	otherArch := program{{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: auditArch, Jt: 1}}
	return slices.Concat(
		load(archOffset), otherArch, ret(unix.SECCOMP_RET_KILL_PROCESS),
		load(callOffset),
		when(unix.BPF_JGT, []uint32{lastKnownCall}, fail(unix.ENOSYS)), // This covers the calls of x32 too.
		among(absentCalls, fail(unix.ENOSYS)),
		among(forbiddenCalls, deny),
		is(unix.SYS_CLONE, pick(f.subprocesses, clone, slices.Concat(loadArg(0), has(unix.CLONE_THREAD, clone), f.ask(deny)))),
		among(forkCalls, pick(f.subprocesses, allow, f.ask(deny))),
		// A listener of the plugin's own could approve calls in the supervisor's place.
		is(unix.SYS_SECCOMP, loadArg(1), has(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, deny), allow),
		// The supervisor could not read the memory of a process that is not dumpable.
		is(unix.SYS_PRCTL, loadArg(0), is(unix.PR_SET_DUMPABLE, loadArg(1), is(0, deny)), allow),
		is(unix.SYS_IOCTL, f.requests()),
		f.files(),
		f.sockets(),
		f.processes(),
		allow,
	)
}

// guardsSignals is true where neither a namespace nor Landlock keeps signals within the sandbox.
func (f filter) guardsSignals() bool { return !f.hasNamespaces() && f.landlock < landlockScopes }

func (f filter) requests() program {
	const setOwner, setGroup = 0x8901, 0x8902 // FIOSETOWN and SIOCSPGRP choose who gets SIGIO.
	p := slices.Concat(loadArg(1), among([]uint32{unix.TIOCSTI, unix.TIOCLINUX}, deny))
	if f.guardsSignals() {
		p = append(p, among([]uint32{setOwner, setGroup}, deny)...)
	}
	if !f.hasNamespaces() {
		p = slices.Concat(p, among(plainRequests, allow), mask(0xff00), among(fileSystemRequests, fail(unix.ENOTTY)))
	}
	return append(p, allow...)
}

func (f filter) files() (p program) {
	// A set-user-ID file in a writable directory would hand the host's user to whoever ran the file.
	const setID = unix.S_ISUID | unix.S_ISGID
	// Without read-only mounts, Landlock's early versions let a process empty any file of its user.
	guardsLength := !f.hasNamespaces() && f.landlock < landlockTruncate
	// A signal can fail a call that waits for the supervisor with EINTR. A shell that gets SIGCHLD
	// while it expands a pattern would take that for an empty directory, and carry on.
	direct := uint32(unix.O_PATH)
	if f.subprocesses {
		direct |= unix.O_DIRECTORY
	}
	opening := func(flags uint32) program {
		// O_TRUNC also empties a file that is not opened for writing, which is all that Landlock would check.
		unwritable := among([]uint32{unix.O_TRUNC | unix.O_RDONLY, unix.O_TRUNC | unix.O_ACCMODE}, deny)
		return slices.Concat(
			loadArg(flags+1), has(setID, deny), loadArg(flags), has(direct, allow),
			pick(guardsLength, slices.Concat(mask(unix.O_TRUNC|unix.O_ACCMODE), unwritable), nil),
		)
	}
	// The supervisor tells a directory from a file, for which set-group-ID is refused.
	changing := func(mode uint32) program {
		return slices.Concat(loadArg(mode), has(setID, f.ask(deny)), pick(f.hasNamespaces(), allow, f.ask(allow)))
	}
	creating := func(mode uint32) program { return slices.Concat(loadArg(mode), has(setID, deny), allow) }
	const workDir = unix.AT_FDCWD & (1<<32 - 1)
	p = slices.Concat(
		is(unix.SYS_OPENAT, opening(2), loadArg(0), is(workDir, f.ask(allow)), allow),
		among(openCalls, opening(1), f.ask(allow)),
		is(unix.SYS_MKNODAT, creating(2)),
		among(createCalls, creating(1)),
		among([]uint32{unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2}, changing(2)),
		among(modeCalls, changing(1)),
	)
	if f.hasNamespaces() {
		return p
	}
	asking := func(mode uint32) program { return slices.Concat(loadArg(mode), has(unix.R_OK, f.ask(allow)), allow) }
	return slices.Concat(p,
		among(accessCalls, asking(1)),
		among([]uint32{unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2}, loadArg(0), is(workDir, asking(2)), allow),
		is(unix.SYS_TRUNCATE, pick(guardsLength, f.ask(deny), allow)),
		among([]uint32{unix.SYS_LINKAT, unix.SYS_UNLINKAT}, loadArg(0), is(workDir, f.ask(allow)), allow),
		among(slices.Concat(supervisor.FileCalls, supervisor.LinkCalls), f.ask(allow)),
	)
}

func (f filter) sockets() program {
	const typeMask = 0xf
	// Programs expect this error from a kernel without MPTCP, and then use TCP.
	unsupported := fail(unix.EPROTONOSUPPORT)
	// A datagram socket could send to any address, where the filter cannot see it.
	local := func(then program) program {
		return is(unix.AF_UNIX, loadArg(1), mask(typeMask), among([]uint32{unix.SOCK_STREAM, unix.SOCK_SEQPACKET}, then), unsupported)
	}
	protocols := slices.Concat(loadArg(2), among([]uint32{0, unix.IPPROTO_TCP, unix.IPPROTO_UDP}, f.ask(allow)))
	internet := among([]uint32{unix.AF_INET, unix.AF_INET6},
		loadArg(1), mask(typeMask), among([]uint32{unix.SOCK_STREAM, unix.SOCK_DGRAM}, protocols), unsupported)
	routes := is(unix.AF_NETLINK, loadArg(2), is(unix.NETLINK_ROUTE, allow))
	p := slices.Concat(
		is(unix.SYS_SOCKET, loadArg(0), local(f.ask(allow)), pick(f.internet, internet, nil), routes, fail(unix.EAFNOSUPPORT)),
		is(unix.SYS_SOCKETPAIR, loadArg(0), local(allow), fail(unix.EAFNOSUPPORT)),
		among(supervisor.SocketCalls, f.ask(allow)),
	)
	if f.network {
		return p
	}
	// With this flag, sending connects a socket.
	sending := func(flags uint32) program {
		return slices.Concat(loadArg(flags), has(unix.MSG_FASTOPEN, fail(unix.EOPNOTSUPP)), allow)
	}
	return slices.Concat(p,
		is(unix.SYS_SENDMSG, sending(2)),
		among([]uint32{unix.SYS_SENDTO, unix.SYS_SENDMMSG}, sending(3)),
		among(supervisor.NameCalls, loadArg(0), mask(supervisor.NameSlotBits), is(supervisor.NameSlotBits, f.ask(allow)), allow),
		is(unix.SYS_SETSOCKOPT, socketOptions()),
	)
}

// socketOptions refuses the options that send packets elsewhere than to a checked address, such as
// source routes, and those that would undo the sandbox's own loopback.
func socketOptions() program {
	const firstAuthentication, lastAuthentication = 38, 42 // These are the options of TCP-AO.
	unknown := fail(unix.ENOPROTOOPT)
	tcp := []uint32{unix.TCP_MD5SIG, unix.TCP_MD5SIG_EXT, unix.TCP_FASTOPEN_CONNECT, unix.TCP_ULP}
	for option := uint32(firstAuthentication); option <= lastAuthentication; option++ {
		tcp = append(tcp, option)
	}
	// The C library's resolver gives up unless RECVERR succeeds. REUSEPORT would let a plugin listen
	// beside one of the machine's services, which would get the plugin's next connection to that port.
	return slices.Concat(loadArg(1),
		is(unix.SOL_SOCKET, loadArg(2), is(unix.SO_REUSEPORT, ignore), allow),
		is(unix.SOL_TCP, loadArg(2), among(tcp, unknown), allow),
		is(unix.SOL_IP, loadArg(2),
			among([]uint32{unix.IP_RECVERR, unix.IP_BIND_ADDRESS_NO_PORT}, ignore),
			among([]uint32{unix.IP_TOS, unix.IP_TTL, unix.IP_MTU_DISCOVER}, allow), unknown),
		is(unix.SOL_IPV6, loadArg(2),
			is(unix.IPV6_RECVERR, ignore),
			among([]uint32{unix.IPV6_V6ONLY, unix.IPV6_TCLASS, unix.IPV6_UNICAST_HOPS, unix.IPV6_MTU_DISCOVER}, allow), unknown),
		is(unix.SOL_NETLINK, allow),
		unknown,
	)
}

func (f filter) processes() program {
	if f.hasNamespaces() {
		// Init has the plugin's user, which is all that the kernel asks of a process that lowers another's limits.
		return is(unix.SYS_PRLIMIT64, loadArg(0), is(1, deny), allow)
	}
	// The plugin's id cannot pass to another process while the sandbox lasts, since init ends with the plugin.
	itself := slices.Concat(loadArg(0), among([]uint32{0, ownPID}, allow))
	p := slices.Concat(
		among(supervisor.ProcessCalls, itself, f.ask(deny)),
		among(slices.Concat(supervisor.GroupCalls, supervisor.PriorityCalls), f.ask(deny)),
	)
	if !f.guardsSignals() {
		return p
	}
	return slices.Concat(p,
		among(supervisor.SignalCalls, itself, f.ask(allow)),
		is(unix.SYS_PIDFD_SEND_SIGNAL, fail(unix.ENOSYS)), // Programs fall back on kill.
		is(unix.SYS_FCNTL, loadArg(1), among([]uint32{unix.F_SETOWN, unix.F_SETOWN_EX}, deny), allow),
	)
}

// seccomp applies a filter, and returns its listener if it has one.
func (m *image) seccomp(f filter) (listener arg) {
	m.doing("apply a seccomp filter")
	code := f.compile()
	instructions := m.data(bytesOf(code...))
	for i, instruction := range code {
		if instruction.K == ownPID {
			m.callInto(instructions.at(uintptr(i)*unsafe.Sizeof(instruction)+unsafe.Offsetof(instruction.K)), unix.SYS_GETPID)
		}
	}
	header := m.data(bytesOf(unix.SockFprog{Len: uint16(len(code))}))
	m.point(header.at(unsafe.Offsetof(unix.SockFprog{}.Filter)), instructions)
	if !f.isSupervised() {
		m.call(unix.SYS_SECCOMP, num(unix.SECCOMP_SET_MODE_FILTER), zero, header)
		return arg{}
	}
	failure := m.current
	m.current = func(errno unix.Errno) error {
		if errno == unix.EBUSY {
			return errOtherListener
		}
		return failure(errno)
	}
	return m.call(unix.SYS_SECCOMP, num(unix.SECCOMP_SET_MODE_FILTER), num(f.listenerFlags), header)
}
