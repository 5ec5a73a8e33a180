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
	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

const (
	// reapWait is the trampoline's time to reap a killed init, before it is killed too.
	reapWait = time.Second
	// initWait bounds the wait for the processes of a killed sandbox, which a dead file system can hold for ever.
	initWait = 5 * time.Second
)

// child is a process in a sandbox. The embedded process is the trampoline.
type child struct {
	*process.Process
	policy Policy
	grants egress.Grants
	system system
	// trial means that the sandbox is built only to see whether that works, and runs no program.
	trial bool

	// dir and dirFile are the private directory. They keep their meaning whatever the plugin renames.
	dir     *os.Root
	dirFile *os.File
	cgroup  cgroup
	gateway *egress.Gateway
	control *net.UnixConn
	held    resources

	// These are set by the start. init is a pidfd and proc is the sandbox's /proc, and both may be nil.
	startErr   error
	pid        int
	init, proc *os.File

	// sockets has init's answers to requests for a socket.
	sockets chan *os.File
	// asking allows one such request at a time.
	asking  sync.Mutex
	outgrew atomic.Bool
	done    chan struct{}
	exit    process.Exit
}

func (c *child) hasNamespaces() bool { return c.system.noNamespaces == nil }
func (c *child) hasOwnNetwork() bool { return c.hasNamespaces() && !c.policy.Network }

// hasInternetSockets is false only where refusing every such socket is the best that the system can do for the policy.
func (c *child) hasInternetSockets() bool {
	return c.hasNamespaces() || c.policy.Network || len(c.grants) > 0
}

// PID returns the plugin's own process id, as the host sees it.
func (c *child) PID() int { return c.pid }

// Done is closed when no process of the sandbox is left, and the host holds nothing for it.
func (c *child) Done() <-chan struct{} { return c.done }

// Exit is valid after Done.
func (c *child) Exit() process.Exit { return c.exit }

// Interrupt sends the plugin's process group SIGINT.
func (c *child) Interrupt() {
	if !c.signalInit(unix.SIGINT) {
		c.Process.Interrupt()
	}
}

// Kill begins with init, so that the trampoline reaps init and no zombie is left to the machine's PID 1.
func (c *child) Kill() {
	if !c.signalInit(unix.SIGKILL) {
		c.Process.Kill()
		return
	}
	go func() {
		if !wait.For(c.Process.Done(), reapWait) {
			c.Process.Kill()
		}
	}()
}

func (c *child) signalInit(signal syscall.Signal) bool {
	return withFD(c.init, func(fd int) error { return unix.PidfdSendSignal(fd, signal, nil, 0) }) == nil
}

// watch collects the plugin's end, and then releases the sandbox.
func (c *child) watch() {
	defer close(c.done)
	defer c.held.release()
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
	case c.hasNamespaces():
		c.exit = process.Exit{Code: -1, Signal: syscall.SIGKILL} // The plugin was killed together with init.
	}
	if c.outgrew.Load() || c.cgroup.ranOutOfMemory() {
		c.exit.Reason = fmt.Sprintf("it outgrew its sandbox's memory limit of %d MiB, and was killed", c.policy.Memory>>20)
	}
	if c.startErr == nil {
		c.emptyDir(emptyWait)
	}
}

// listen takes init's reports until init ends. It returns the plugin's status, if init lived to report that.
func (c *child) listen() (status *syscall.WaitStatus) {
	for {
		message, err := c.receive()
		switch {
		case message.Kind == trampoline.Descriptor:
			select {
			case c.sockets <- message.file:
			default:
				discard(message.file)
			}
		case err != nil:
			return status
		case message.Kind == trampoline.Exited:
			status = new(syscall.WaitStatus(message.Value))
		}
	}
}

// awaitInit matters if the trampoline was killed before init. Init ends only after every other process of the sandbox.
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
