//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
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
	v, err := newView(p)
	if err != nil {
		return nil, err
	}
	c := &child{policy: p, system: systemFor(p, v)}
	if missing := c.system.missing(p, v); !p.BestEffort && len(missing) > 0 {
		return nil, missing
	} else if c.system.unusable != "" {
		missing.warn(config.Warn)
		return StartUnconfined(config)
	}
	c.grants, err = p.grants()
	if err != nil {
		return nil, err
	}
	if host, err := egress.Parse(hostAddress); err == nil {
		c.grants = append(c.grants, host...)
	}
	if err := c.start(config); err != nil {
		return nil, err
	}
	c.system.missing(p, v).warn(config.Warn)
	return c, nil
}

// start leaves nothing behind if it fails.
func (c *child) start(config process.Config) (err error) {
	c.warn, c.done, c.cleaned = config.Warn, make(chan struct{}), make(chan struct{})
	err = c.prepare(&config)
	if err == nil {
		c.Process, err = process.Start(config)
	}
	if err != nil {
		c.held.release()
		c.heldDir.release()
		return err
	}
	go c.watch()
	if c.startErr != nil {
		c.Kill()
		_ = c.control.CloseWrite() // This ends a trampoline that waits for another image.
		<-c.cleaned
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
		c.heldDir.add(func() { _ = os.RemoveAll(dir) }) // It is a temporary directory, which has been emptied.
	}
	c.dir, err = os.OpenRoot(config.StateDir)
	if err != nil {
		return err
	}
	c.heldDir.closing(c.dir)
	c.dirFile, err = c.dir.Open(".")
	if err != nil {
		return err
	}
	c.heldDir.closing(c.dirFile)
	c.cgroup, err = newCgroup(c.policy)
	if err != nil {
		return err
	}
	c.held.add(c.cgroup.remove)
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
	env := []string{
		trampoline.EnvControl + "=" + strconv.Itoa(fd),
		"GOMAXPROCS=1", "GOGC=off", "GODEBUG=memprofilerate=0,updatemaxprocs=0", "MALLOC_ARENA_MAX=1",
	}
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
