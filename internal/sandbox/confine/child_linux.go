//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/sandbox/egress"
	"github.com/goplugin/goplugin/internal/sandbox/supervisor"
	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

// initWait bounds the wait for the processes of a killed sandbox, which a dead file system can hold for ever.
const initWait = 5 * time.Second

// child is a process in a sandbox. The embedded process is the trampoline.
type child struct {
	*process.Process
	policy Policy
	grants egress.Grants
	system system
	// trial means that the sandbox is built only to see whether that works, and runs no program.
	trial bool
	warn  func(string, ...any)

	// dir and dirFile are the private directory. They keep their meaning whatever the plugin renames.
	dir     *os.Root
	dirFile *os.File
	cgroup  cgroup
	control *net.UnixConn
	// held is released when the last process has ended, and heldDir when the directory is empty too.
	held, heldDir resources

	// These are set by the start. init is a pidfd. Under BestEffort, it and the supervisor may be nil.
	startErr     error
	pid, initPID int
	init         *os.File
	supervisor   *supervisor.Supervisor
	scratch      *scratch

	outgrew       atomic.Bool
	done, cleaned chan struct{}
	exit          process.Exit
}

func (c *child) hasNamespaces() bool { return c.system.hasNamespaces() }
func (c *child) needsNetwork() bool  { return c.policy.Network || len(c.grants) > 0 }

// guardsNetwork reports whether the supervisor decides on each connection.
func (c *child) guardsNetwork() bool { return c.system.isSupervised() && !c.policy.Network }

// PID returns the plugin's own process id, as the host sees it.
func (c *child) PID() int { return c.pid }

// Done is closed when no process of the sandbox is left.
func (c *child) Done() <-chan struct{} { return c.done }

// Release returns when the private directory is empty, unless the sandbox could not be ended.
func (c *child) Release() {
	if wait.Closed(c.done) {
		<-c.cleaned
	}
}

// Exit is valid after Done.
func (c *child) Exit() process.Exit { return c.exit }

// Interrupt sends the plugin's process group SIGINT.
func (c *child) Interrupt() {
	if !c.signalInit(unix.SIGINT) {
		c.Process.Interrupt()
	}
}

// Kill begins with init, so that the trampoline lives to kill and reap whatever is left.
func (c *child) Kill() {
	if !c.signalInit(unix.SIGKILL) {
		c.Process.Kill()
		return
	}
	go func() {
		if !wait.For(c.Process.Done(), initWait) {
			c.Process.Kill()
		}
	}()
}

func (c *child) signalInit(signal syscall.Signal) bool {
	return withFD(c.init, func(fd int) error { return unix.PidfdSendSignal(fd, signal, nil, 0) }) == nil
}

// watch collects the plugin's end, and then releases the sandbox. The end is reported before the
// directory is emptied, since the plugin decides how long that takes.
func (c *child) watch() {
	defer close(c.cleaned)
	c.collect()
	c.held.release()
	close(c.done)
	if c.startErr == nil {
		c.emptyDir()
	}
	c.heldDir.release()
}

func (c *child) collect() {
	var status *syscall.WaitStatus
	reported := wait.Go(func() { status = c.listen() })
	if c.policy.Memory > 0 && c.startErr == nil && !c.cgroup.limitsMemory() {
		c.watchMemory()
	}
	<-c.Process.Done()
	c.awaitInit()
	_ = c.control.CloseRead() // What was sent can still be read, and a failure means that the reader has ended.
	<-reported

	c.exit = c.Process.Exit()
	switch {
	case status != nil && status.Signaled():
		c.exit = process.Exit{Code: -1, Signal: status.Signal()}
	case status != nil:
		c.exit = process.Exit{Code: status.ExitStatus()}
	default:
		c.exit = process.Exit{Code: -1, Signal: syscall.SIGKILL} // The plugin was killed together with init.
	}
	if c.outgrew.Load() || c.cgroup.ranOutOfMemory() {
		c.exit.Reason = fmt.Sprintf("it outgrew its sandbox's memory limit of %d MiB, and was killed", c.policy.Memory>>20)
	}
}

// listen takes init's reports until init ends. It returns the plugin's status, if init lived to report that.
func (c *child) listen() (status *syscall.WaitStatus) {
	for {
		message, err := c.receive()
		switch {
		case err != nil:
			return status
		case message.Kind == trampoline.Descriptor:
			closeFD(message.fd) // A start that failed has left it unread.
		case message.Kind == trampoline.Exited:
			status = new(syscall.WaitStatus(message.Value))
		}
	}
}

// awaitInit matters if the trampoline was killed before init. In a PID namespace, init ends last.
func (c *child) awaitInit() {
	_ = withFD(c.init, func(fd int) error { // Without an init there is nothing to wait for.
		for {
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(initWait.Milliseconds())); !errors.Is(err, unix.EINTR) {
				return err
			}
		}
	})
}

// withFD keeps a file open while use runs. It fails for a file that is nil or closed.
func withFD(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(closed, err)
}

// discard closes something to which nothing was written.
func discard(closer io.Closer) { _ = closer.Close() }

// resources is what the host holds for a sandbox. A canceled start may still add to it after the release.
type resources struct {
	mu       sync.Mutex
	undo     []func()
	released bool
}

func (r *resources) closing(closer io.Closer) { r.add(func() { discard(closer) }) }

func (r *resources) add(undo func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.released {
		undo()
		return
	}
	r.undo = append(r.undo, undo)
}

func (r *resources) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, undo := range slices.Backward(r.undo) {
		undo()
	}
	r.undo, r.released = nil, true
}
