//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"reflect"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/sandbox/egress"
	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

// selfPath is the host's executable, even if its file has since been replaced.
const selfPath = "/proc/self/exe"

// Start runs a child under a valid policy. config.StateDir, if it is set, is the child's private
// directory, and config.Warn must be set. If hostAddress is a TCP address, the child may connect to it.
func Start(p Policy, config process.Config, hostAddress string) (_ runner.ConfinedChild, err error) {
	s := detect()
	// Otherwise the start itself shows whether namespaces work, which saves a trial.
	if p.BestEffort || len(s.missing(p)) > 0 {
		s, err = s.tried(config.Cancel)
		if err != nil {
			return nil, err
		}
	}
	if err := s.missing(p).accept(p, config.Warn); err != nil {
		return nil, err
	}
	if s.unusable != "" {
		return StartUnconfined(config)
	}
	c := &child{policy: p, system: s}
	c.grants, err = p.grants()
	if err != nil {
		return nil, err
	}
	if host, err := egress.Parse(hostAddress); err == nil {
		c.grants = append(c.grants, host...)
	}
	err = c.start(config)
	if refusal, ok := errors.AsType[namespaceError](err); ok && !p.BestEffort {
		s.noNamespaces = refusal
		return nil, s.missing(p)
	} else if err != nil {
		return nil, err
	}
	return c, nil
}

// start leaves nothing behind if it fails.
func (c *child) start(config process.Config) (err error) {
	c.done, c.sockets = make(chan struct{}), make(chan *os.File, 1)
	err = c.prepare(&config)
	if err == nil {
		c.Process, err = process.Start(config)
	}
	if err != nil {
		c.held.release()
		return err
	}
	go c.watch()
	if c.startErr != nil {
		c.Kill()
		<-c.done
	}
	return c.startErr
}

// prepare makes all that the host holds for the child, before anything can run concurrently.
func (c *child) prepare(config *process.Config) (err error) {
	if config.StateDir == "" {
		config.StateDir, err = transport.NewDir("")
		if err != nil {
			return err
		}
		dir := config.StateDir
		c.held.add(func() { _ = os.RemoveAll(dir) }) // It is a temporary directory, which has been emptied.
	}
	c.dir, err = os.OpenRoot(config.StateDir)
	if err != nil {
		return err
	}
	c.held.closing(c.dir)
	c.dirFile, err = c.dir.Open(".")
	if err != nil {
		return err
	}
	c.held.closing(c.dirFile)
	c.cgroup, err = newCgroup(c.policy)
	if err != nil {
		return err
	}
	c.held.add(c.cgroup.remove)
	c.gateway = egress.New(egress.Config{Grants: c.grants, Lookup: net.DefaultResolver.LookupNetIP, Dial: new(net.Dialer).DialContext, Warn: config.Warn})
	c.held.add(c.gateway.Close)
	theirs, err := c.connectControl()
	if err != nil {
		return fmt.Errorf("sandbox: make a socket pair: %w", err)
	}
	plugin := config.Path
	config.Confine = func(cmd *exec.Cmd) (func(), error) { return c.wrap(cmd, plugin, theirs) }
	return nil
}

// connectControl returns the trampoline's end of the control socket.
func (c *child) connectControl() (*os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	defer discard(ours)
	c.held.closing(theirs)
	if err := unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1); err != nil {
		return nil, err
	}
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	c.control = conn.(*net.UnixConn)
	c.held.closing(conn)
	return theirs, nil
}

// wrap makes cmd run the trampoline. The plan is made after the start, while the trampoline's runtime is starting up.
func (c *child) wrap(cmd *exec.Cmd, plugin string, control *os.File) (started func(), err error) {
	if !reflect.ValueOf(*cmd.SysProcAttr).IsZero() {
		return nil, errors.New("sandbox: the function given to goplugin.WithCommand set SysProcAttr, which is the sandbox's to set")
	}
	inner := command{path: cmd.Path, program: cmd.Path, plugin: plugin, args: cmd.Args, env: cmd.Env, dir: cmd.Dir}
	if within(cmd.Path, c.dir.Name()) || within(cmd.Path, "/proc/self/fd") {
		inner.program = plugin // The path leads to the verified copy.
	}
	if cmd.Stdin == nil {
		// The host's own descriptor for the null device would let a plugin that runs as root change the device's mode.
		cmd.Stdin = strings.NewReader("")
	}
	fd := 3 + len(cmd.ExtraFiles)
	// The plugin's environment stays away from the trampoline, where LD_PRELOAD would run code unconfined.
	// The trampoline's own variables spare Go's runtime and the C library some of their set-up.
	env := []string{trampoline.EnvControl + "=" + strconv.Itoa(fd), "GOMAXPROCS=1", "GOGC=off", "MALLOC_ARENA_MAX=1"}
	if path, ok := os.LookupEnv("LD_LIBRARY_PATH"); ok {
		env = append(env, "LD_LIBRARY_PATH="+path)
	}
	cmd.Path, cmd.Args, cmd.Env, cmd.Dir = selfPath, []string{"goplugin-sandbox", plugin}, env, ""
	cmd.ExtraFiles = append(cmd.ExtraFiles, control)
	return func() {
		discard(control)
		// The start has added what tells a plugin of its host's death.
		inner.env, inner.inherited = append(inner.env, cmd.Env[len(env):]...), 3+len(cmd.ExtraFiles)
		c.startErr = c.build(inner, fd)
	}, nil
}

// build sends the trampoline its image, and returns when the command runs.
func (c *child) build(cmd command, control int) error {
	m, err := c.plan(cmd, control)
	if err != nil {
		return err
	}
	if _, err := c.control.Write(m.encode()); err != nil {
		return fmt.Errorf("sandbox: its process ended before it began: %w", err)
	}
	for {
		message, err := c.receive()
		switch {
		case errors.Is(err, io.EOF) && c.pid != 0 && !c.hasNamespaces():
			return nil // The exec has closed the socket.
		case err != nil:
			return fmt.Errorf("sandbox: its process ended before the plugin began: %w", err)
		}
		switch message.Kind {
		case trampoline.Failed:
			return m.failure(message.Report)
		case trampoline.Confined:
			c.pid = message.sender
		case trampoline.Started:
			return nil
		case trampoline.Descriptor:
			if err := c.adopt(int(message.Value), message.file); err != nil {
				return fmt.Errorf("sandbox: take over a socket: %w", err)
			}
		}
	}
}

// adopt puts a descriptor from the sandbox to its use.
func (c *child) adopt(tag int, file *os.File) error {
	switch tag {
	case tagInit:
		c.init = file
		c.held.closing(file)
		return nil
	case tagProc:
		c.proc = file
		c.held.closing(file)
		return nil
	}
	defer discard(file)
	if tag == tagResets4 || tag == tagResets6 {
		return c.adoptResets(file, tag)
	}
	if tag == tagDNS {
		socket, err := net.FilePacketConn(file)
		if err == nil {
			c.gateway.ServeDNS(socket)
		}
		return err
	}
	listener, err := net.FileListener(file)
	if err != nil {
		return err
	}
	if tag == tagProxy {
		c.gateway.ServeProxy(listener.(*net.TCPListener))
	} else {
		c.gateway.ServeDirect(listener.(*net.TCPListener))
	}
	return nil
}

// message is a report, with what the kernel adds to it.
type message struct {
	trampoline.Report
	sender int
	file   *os.File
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
	m.Report = report[0]
	parts, err := unix.ParseSocketControlMessage(extra[:extraSize])
	for _, part := range parts {
		if credentials, err := unix.ParseUnixCredentials(&part); err == nil {
			m.sender = int(credentials.Pid)
		} else if fds, err := unix.ParseUnixRights(&part); err == nil && len(fds) == 1 {
			m.file = os.NewFile(uintptr(fds[0]), "sandbox")
		}
	}
	if m.Kind == trampoline.Descriptor && m.file == nil {
		return m, unix.EMFILE // The kernel drops a descriptor for which the host has no room.
	}
	return m, err
}
