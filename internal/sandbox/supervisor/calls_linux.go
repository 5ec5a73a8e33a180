//go:build linux && (amd64 || arm64)

package supervisor

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// The calls that a filter may hand to the supervisor, by their purpose.
var (
	// SocketCalls make sockets and give them addresses.
	SocketCalls = []uint32{unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_CONNECT}
	// NameCalls need an answer only for a descriptor that has all of [NameSlotBits].
	NameCalls = []uint32{unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_RECVFROM, unix.SYS_RECVMSG}
	// SignalCalls and ProcessCalls have a process id as their first argument.
	SignalCalls = []uint32{
		unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO,
	}
	ProcessCalls = []uint32{
		unix.SYS_PRLIMIT64, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER,
		unix.SYS_SCHED_SETATTR,
	}
	// GroupCalls change a process's group, and PriorityCalls may name a group or a user.
	GroupCalls    = []uint32{unix.SYS_SETSID, unix.SYS_SETPGID}
	PriorityCalls = []uint32{unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET}
	// LinkCalls are those with which the C library names a semaphore in /dev/shm.
	LinkCalls = slices.Concat([]uint32{unix.SYS_LINKAT, unix.SYS_UNLINKAT}, olderLinkCalls)
	// FileCalls reach a file in ways that Landlock does not check.
	FileCalls = slices.Sorted(maps.Keys(fileOperations))
	// HarmlessCalls are those that may always proceed, which matters once the host has died.
	HarmlessCalls = slices.Concat([]uint32{unix.SYS_OPENAT}, olderOpenCalls, NameCalls, LinkCalls, accessCalls)
	accessCalls   = slices.Concat([]uint32{unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2}, olderAccessCalls)
)

var handlers = func() map[uint32]handler {
	all := map[uint32]handler{
		unix.SYS_SOCKET:      (*Supervisor).socket,
		unix.SYS_BIND:        (*Supervisor).bind,
		unix.SYS_LISTEN:      (*Supervisor).listen,
		unix.SYS_CONNECT:     (*Supervisor).connect,
		unix.SYS_GETSOCKNAME: (*Supervisor).socketName,
		unix.SYS_GETPEERNAME: (*Supervisor).socketName,
		unix.SYS_RECVFROM:    (*Supervisor).receiveReply,
		unix.SYS_RECVMSG:     (*Supervisor).receiveReply,
		unix.SYS_OPENAT:      func(s *Supervisor, c *call) (int, error) { return s.open(c, 1) },
		unix.SYS_LINKAT:      func(s *Supervisor, c *call) (int, error) { return s.link(c, 1, 3) },
		unix.SYS_UNLINKAT:    func(s *Supervisor, c *call) (int, error) { return s.unlink(c, 1, c.integer(2)) },
		unix.SYS_FACCESSAT:   func(s *Supervisor, c *call) (int, error) { return s.mayRead(c, 1) },
		unix.SYS_FACCESSAT2:  func(s *Supervisor, c *call) (int, error) { return s.mayRead(c, 1) },
		unix.SYS_CLONE:       (*Supervisor).refuseProcess,
		unix.SYS_SETSID:      (*Supervisor).changeGroup,
		unix.SYS_SETPGID:     (*Supervisor).changeGroup,
		unix.SYS_SETPRIORITY: func(s *Supervisor, c *call) (int, error) { return s.setPriority(c, unix.PRIO_PROCESS) },
		unix.SYS_IOPRIO_SET:  func(s *Supervisor, c *call) (int, error) { return s.setPriority(c, ioprioProcess) },
	}
	for _, number := range slices.Concat(SignalCalls, ProcessCalls) {
		all[number] = (*Supervisor).reachProcess
	}
	maps.Copy(all, olderHandlers)
	return all
}()

var fileOperations = func() map[uint32]fileOperation {
	all := map[uint32]fileOperation{
		unix.SYS_FCHMOD:       {form: byDescriptor, do: changeMode},
		unix.SYS_FCHMODAT:     {form: byDirectory, do: changeMode},
		unix.SYS_FCHMODAT2:    {form: byDirectory, flags: 3, do: changeMode},
		unix.SYS_FCHOWN:       {form: byDescriptor, do: changeOwner},
		unix.SYS_FCHOWNAT:     {form: byDirectory, flags: 4, do: changeOwner},
		unix.SYS_UTIMENSAT:    {form: byDirectory, flags: 3, do: changeTimes(1)},
		unix.SYS_TRUNCATE:     {form: byPath, do: truncate},
		unix.SYS_SETXATTR:     {form: byPath, do: setAttribute},
		unix.SYS_LSETXATTR:    {form: byLink, do: setAttribute},
		unix.SYS_FSETXATTR:    {form: byDescriptor, do: setAttribute},
		unix.SYS_REMOVEXATTR:  {form: byPath, do: removeAttribute},
		unix.SYS_LREMOVEXATTR: {form: byLink, do: removeAttribute},
		unix.SYS_FREMOVEXATTR: {form: byDescriptor, do: removeAttribute},
		unix.SYS_GETXATTR:     {form: byPath, reads: true, do: getAttribute},
		unix.SYS_LGETXATTR:    {form: byLink, reads: true, do: getAttribute},
		unix.SYS_LISTXATTR:    {form: byPath, reads: true, do: listAttributes},
		unix.SYS_LLISTXATTR:   {form: byLink, reads: true, do: listAttributes},
	}
	maps.Copy(all, olderFileOperations)
	return all
}()
