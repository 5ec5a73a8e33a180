//go:build linux && (amd64 || arm64)

// Package supervisor answers the system calls that a sandbox's seccomp filter hands to the host.
//
// The supervisor acts with the host's rights on the word of a plugin that may be malicious, and
// whose other threads can change memory and descriptors at any moment. So it keeps these rules:
//
//   - It copies each argument once, checks the copy, and makes the call itself with that copy.
//   - It lets a call proceed in the kernel only if the call is safe whatever the plugin's memory
//     and descriptors hold by then. Each use of errProceed says why.
//   - It has no capability while it acts, so the plugin of a host that is root gains none.
//   - One goroutine serves a sandbox, so a call that blocks holds up only that sandbox. Whatever
//     the plugin can make the supervisor hold has a limit.
package supervisor

import (
	"context"
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/sandbox/bounded"
	"github.com/goplugin/goplugin/internal/sandbox/egress"
)

// closeWait bounds the wait for a call that a dead file system holds.
const closeWait = time.Second

// Access is what a policy grants at one path.
type Access struct {
	Read, Write bool
	// Connect lets the plugin reach a Unix socket that is not its own.
	Connect bool
	// Leads means that the path is a directory on the way to a grant.
	Leads bool
}

// Config describes a sandbox.
type Config struct {
	// Gate decides on connections. If Gate is nil, the whole network is open.
	Gate *egress.Gate
	// Access takes an absolute path that has no links in it.
	Access func(path string) Access
	// Supplied holds the content of the files that stand in for the host's.
	Supplied map[string]string
	// Proc is the host's /proc. With namespaces it must be a read-only mount, since the supervisor
	// then does not see what the plugin does with a descriptor.
	Proc *os.File
	// SharedMemory, if it is set, is the directory that stands in for /dev/shm.
	SharedMemory *os.File
	// Namespaces means that the plugin has a root directory and a /proc of its own.
	Namespaces bool
	// Init is the process from which all of the sandbox's processes descend.
	Init int
	// Warn has the arguments of [log/slog.Warn].
	Warn func(message string, args ...any)
}

// Supervisor serves one sandbox.
type Supervisor struct {
	config   Config
	listener *os.File
	log      bounded.Log
	life     context.Context
	end      context.CancelFunc
	// background counts the goroutines that wait for a connection or serve names.
	background sync.WaitGroup
	done       <-chan struct{}

	sockets  sockets
	names    *nameSockets
	loopback *loopback
	// unheard holds, by a socket's inode, the result of a connect that a signal has withdrawn.
	unheard bounded.Map[uint64, *error]
	// ownSockets holds the files of the plugin's latest Unix listeners outside its own directory.
	// An open file keeps its inode's number from passing to another socket.
	ownSockets []*os.File
}

// handler returns a call's result or its error number, or else errProceed or errAnswered.
type handler func(*Supervisor, *call) (int, error)

var (
	// errProceed has the kernel make the call, as if the filter had allowed it.
	errProceed = errors.New("the call proceeds")
	// errAnswered means that the handler has answered the call, or will do so later.
	errAnswered = errors.New("the call has its answer")
)

// Start serves the listener of a seccomp filter, and takes that descriptor over.
func Start(listener int, config Config) *Supervisor {
	_ = unix.SetNonblock(listener, true) // Go's poller needs this, and it cannot fail.
	// Kernels before 6.6 lack this flag, and merely switch more slowly.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	s := &Supervisor{
		config:   config,
		listener: os.NewFile(uintptr(listener), "seccomp"),
		log:      bounded.Log{Warn: config.Warn},
		loopback: newLoopback(),
		names:    newNameSockets(),
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.done = wait.Go(s.serve)
	return s
}

// Close releases all that the supervisor holds.
func (s *Supervisor) Close() {
	s.end()
	_ = s.listener.SetReadDeadline(time.Unix(1, 0)) // It fails if the supervisor has ended.
	wait.For(s.done, closeWait)
}

func (s *Supervisor) serve() {
	if raw, err := s.listener.SyscallConn(); err == nil {
		_ = raw.Read(s.serveBurst) // The deadline is the only error.
	}
	s.end()
	s.sockets.closeAll()
	s.background.Wait()
	discard(s.ownSockets...)
	discard(s.listener)
}

// serveBurst answers the calls that are waiting, and reports whether the sandbox has ended. It must
// not wait for more. It runs on the thread that was polling the host's network, and Go has no other
// thread take that work up while this one is in a system call.
func (s *Supervisor) serveBurst(listener uintptr) (ended bool) {
	restore, err := dropCapabilities()
	if err != nil {
		s.config.Warn("the sandbox's supervisor has stopped, since it cannot give up its capabilities", "error", err)
		return true
	}
	defer restore()
	polled := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
	c := &call{listener: listener}
	for s.life.Err() == nil {
		n, err := unix.Poll(polled, 0)
		switch {
		case err != nil:
		case n == 0:
			return false
		case polled[0].Revents&unix.POLLHUP != 0:
			return true
		case polled[0].Revents&unix.POLLIN != 0 && c.receive() == nil:
			c.answer(s.handle(c))
		}
	}
	return true
}

func (s *Supervisor) handle(c *call) (int, error) {
	number := uint32(c.Number)
	if handle, ok := handlers[number]; ok {
		return handle(s, c)
	}
	if operation, ok := fileOperations[number]; ok {
		return s.operate(c, operation)
	}
	return 0, unix.ENOSYS
}

// dropCapabilities leaves this goroutine only the capability to read the plugin's memory, which
// some settings of Yama require. Capabilities belong to a thread, so the host keeps its own.
func dropCapabilities() (restore func(), _ error) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held [2]unix.CapUserData
	runtime.LockOSThread()
	if err := unix.Capget(&header, &held[0]); err != nil {
		return nil, err
	}
	lowered := held
	lowered[0].Effective &= 1 << unix.CAP_SYS_PTRACE
	lowered[1].Effective = 0
	if lowered == held {
		return runtime.UnlockOSThread, nil
	}
	return func() {
		// After a failure the thread stays locked, and so ends with the goroutine.
		if unix.Capset(&header, &held[0]) == nil {
			runtime.UnlockOSThread()
		}
	}, unix.Capset(&header, &lowered[0])
}

var errReleased = errors.New("the supervisor has closed the file")

// withFD keeps a file open while use runs.
func withFD(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil || raw.Control(func(fd uintptr) { err = use(int(fd)) }) != nil {
		return errReleased
	}
	return err
}

// discard closes files that have nothing to flush.
func discard(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

func closeFD(fd int) { _ = unix.Close(fd) } // Nothing was written that could be lost.
