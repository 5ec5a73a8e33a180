//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/egress"
	"github.com/goplugin/goplugin/internal/sandbox/supervisor"
	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

// build returns when the command runs. Only an attempt shows whether the system allows namespaces,
// so after a refusal the same trampoline builds the sandbox again, without what was refused.
func (c *child) build(cmd command, control int) error {
	v, workDir, err := c.view(cmd)
	if err != nil {
		return err
	}
	c.scratch = newScratch(c.policy, c.dirFile)
	for preface := []byte(nil); ; preface = []byte{trampoline.Again} {
		m, err := c.plan(cmd, v, workDir, control)
		if err != nil {
			return err
		}
		message := net.Buffers{preface, m.encode()}
		if _, err := message.WriteTo(c.control); err != nil {
			return fmt.Errorf("sandbox: its process ended before it began: %w", err)
		}
		a := attempt{child: c, image: m, view: v, workDir: workDir}
		err = a.follow()
		var learned bool
		c.system, learned = c.system.without(err)
		if !learned || a.kept {
			return err
		}
		if missing := c.system.missing(c.policy, v); !c.policy.BestEffort && len(missing) > 0 {
			return missing
		}
		if err := a.abandon(); err != nil {
			return err
		}
	}
}

// attempt is one try at building a sandbox.
type attempt struct {
	*child
	image   *image
	view    *view
	workDir string
	// proc is a read-only mount of the host's /proc, which only an attempt with namespaces has.
	proc *os.File
	// kept means that the trampoline will build no other sandbox, and ended that init has ended.
	kept, ended bool
}

// follow takes the sandbox's reports until the command runs.
func (a *attempt) follow() error {
	var confined bool
	for {
		message, err := a.receive()
		if err != nil {
			return fmt.Errorf("sandbox: its process ended before the plugin began: %w", err)
		}
		switch message.Kind {
		case trampoline.Failed:
			return a.image.failure(message.Report)
		case trampoline.Began:
			a.initPID = message.sender
		case trampoline.Descriptor:
			err = a.adopt(message)
		case trampoline.Confined:
			a.pid, confined = message.sender, true
		case trampoline.Started:
			if confined {
				return a.keep(nil)
			}
		case trampoline.Exited, trampoline.Ended:
			a.ended = message.Kind == trampoline.Ended
			return a.explainEnd(syscall.WaitStatus(message.Value))
		}
		if err != nil {
			return err
		}
	}
}

// explainEnd takes the status of a process that ended while it was building the sandbox.
func (a *attempt) explainEnd(status syscall.WaitStatus) error {
	if status.Signal() != unix.SIGSYS {
		return fmt.Errorf("sandbox: its process ended before the plugin began, with the wait status %#x", int(status))
	}
	// A filter of systemd's kills a process for a call that other filters refuse.
	if a.hasNamespaces() {
		return namespaceError{"use them", unix.EPERM}
	}
	return errors.New("sandbox: " + readMachine().allowing("a call that builds the sandbox", "@sandbox and capset"))
}

// abandon returns when the trampoline waits for another image.
func (a *attempt) abandon() error {
	a.signalInit(unix.SIGKILL) // An init that has failed ends by itself.
	for !a.ended {
		message, err := a.receive()
		if err != nil {
			return fmt.Errorf("sandbox: its process ended before the plugin began: %w", err)
		}
		if message.Kind == trampoline.Descriptor {
			closeFD(message.fd)
		}
		a.ended = message.Kind == trampoline.Ended
	}
	discard(a.init)
	discard(a.proc)
	return nil
}

// adopt puts a descriptor from the sandbox to its use.
func (a *attempt) adopt(m message) error {
	switch m.Value {
	case tagProof:
		return a.prove(m.fd, m.sender)
	case tagListener:
		return a.supervise(m.fd)
	}
	file := os.NewFile(uintptr(m.fd), "sandbox")
	a.held.closing(file)
	if m.Value == tagInit {
		a.init = file
	} else {
		a.proc = file
	}
	return nil
}

// keep accepts the sandbox. The trampoline takes any listener over if the host dies.
func (a *attempt) keep(rights []byte) error {
	if a.kept {
		return nil
	}
	a.kept = true
	_, _, err := a.control.WriteMsgUnix([]byte{trampoline.Keep}, rights, nil)
	return err
}

// supervise serves the listener of the plugin's process.
func (a *attempt) supervise(listener int) error {
	config, err := a.supervisorConfig()
	if err == nil {
		err = a.keep(unix.UnixRights(listener))
	}
	if err != nil {
		a.held.add(func() { closeFD(listener) }) // Until the kill, a supervised call waits.
		return err
	}
	a.supervisor = supervisor.Start(listener, config)
	a.held.add(a.supervisor.Close)
	return nil
}

func (a *attempt) supervisorConfig() (config supervisor.Config, err error) {
	config = supervisor.Config{
		Access: a.view.accessFor(a.hasNamespaces(), a.workDir), Proc: a.proc,
		Namespaces: a.hasNamespaces(), Init: a.initPID, Warn: a.warn,
	}
	if !a.policy.Network {
		config.Gate = egress.New(egress.Config{Grants: a.grants, Lookup: net.DefaultResolver.LookupNetIP, Warn: a.warn})
		config.Supplied = a.view.resolverFiles(slices.ContainsFunc(a.grants, func(g egress.Grant) bool { return g.Name != "" }))
	}
	if !a.hasNamespaces() {
		config.SharedMemory = a.dirFile
		config.Proc, err = os.OpenFile("/proc", unix.O_PATH, 0)
		a.held.closing(config.Proc)
	}
	return config, err
}

// message is a report, with what the kernel adds to it.
type message struct {
	trampoline.Report
	sender int
	// fd belongs to a report of the kind [trampoline.Descriptor].
	fd int
}

// receive reads a report. Only the trampoline's own code can send one, since the exec closes the socket.
func (c *child) receive() (m message, err error) {
	report, extra := make([]trampoline.Report, 1), make([]byte, unix.CmsgSpace(unix.SizeofUcred)+unix.CmsgSpace(4))
	n, extraSize, _, _, err := c.control.ReadMsgUnix(bytesOf(report...), extra)
	if err != nil {
		return m, err
	} else if n == 0 {
		return m, io.EOF
	}
	m.Report, m.fd = report[0], -1
	parts, err := unix.ParseSocketControlMessage(extra[:extraSize])
	for _, part := range parts {
		if credentials, err := unix.ParseUnixCredentials(&part); err == nil {
			m.sender = int(credentials.Pid)
		} else if fds, err := unix.ParseUnixRights(&part); err == nil && len(fds) == 1 {
			m.fd = fds[0]
		}
	}
	if m.Kind == trampoline.Descriptor && m.fd < 0 {
		return m, unix.EMFILE // The kernel drops a descriptor for which the host has no room.
	}
	return m, err
}

func closeFD(fd int) { _ = unix.Close(fd) } // Nothing was written.
