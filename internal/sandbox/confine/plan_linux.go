//go:build linux && (amd64 || arm64)

package confine

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/sandbox/egress"
	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

// The tags of the descriptors that the sandbox sends to the host.
const (
	tagInit = iota
	tagProc
	tagProxy
	tagDNS
	tagDirect
	tagSocket
	tagResets4
	tagResets6
)

// command is what runs in the sandbox.
type command struct {
	// path may name a verified copy of program, and program may be a wrapper of plugin.
	path, program, plugin string
	args, env             []string
	dir                   string
	// inherited counts the descriptors that the command is meant to have, from 0.
	inherited int
}

// view returns what the command can see, and the command's working directory within that.
func (c *child) view(cmd command) (v *view, workDir string, err error) {
	v, err = newView(c.policy)
	if err != nil {
		return nil, "", err
	}
	v.addSystem(c.policy)
	private := mayWrite | mayConnect
	if c.policy.Subprocesses || cmd.program != cmd.plugin { // A wrapper runs the plugin's verified copy from there.
		private |= mayExecute
	}
	if _, err := v.add(c.dir.Name(), private); err != nil {
		return nil, "", fmt.Errorf("sandbox: the plugin's private directory: %w", err)
	}
	workDir, err = filepath.Abs(cmd.dir)
	if err == nil {
		workDir, err = v.follow(workDir)
	} else if cmd.dir == "" {
		workDir, err = "/", nil // The host's own working directory has been deleted.
	}
	if err != nil {
		return nil, "", fmt.Errorf("sandbox: the working directory: %w", err)
	}
	if c.trial {
		return v, workDir, nil
	}
	for _, program := range slices.Compact([]string{cmd.program, cmd.plugin}) {
		if !filepath.IsAbs(program) {
			program = filepath.Join(workDir, program)
		}
		if err := v.addProgram(program, cmd.env, 0); err != nil {
			return nil, "", err
		}
	}
	return v, workDir, nil
}

// plan returns the image that builds the sandbox and runs the command in it.
func (c *child) plan(cmd command, control int) (*image, error) {
	v, workDir, err := c.view(cmd)
	if err != nil {
		return nil, err
	}
	m := newImage(control)
	var cgroup arg
	m.header.Outer = m.section(func() {
		m.doing("close the host's descriptors")
		m.call(unix.SYS_FCNTL, num(control), num(unix.F_SETFD), num(unix.FD_CLOEXEC))
		closeRest := func() {
			m.call(unix.SYS_CLOSE_RANGE, num(cmd.inherited), num(math.MaxUint32), num(unix.CLOSE_RANGE_CLOEXEC))
		}
		if c.system.landlock > 0 {
			closeRest()
		} else {
			m.optional(closeRest) // The kernel may be too old for this call too.
		}
		if c.cgroup != "" {
			m.doing("open the cgroup %s", c.cgroup)
			cgroup = m.open(filepath.Join(string(c.cgroup), "cgroup.procs"), unix.O_WRONLY, 0)
		}
	})
	var meeting meeting
	if c.hasNamespaces() {
		meeting, err = c.planInit(m, v, workDir)
		if err != nil {
			return nil, err
		}
	}
	m.header.Plugin = m.section(func() {
		if c.hasNamespaces() {
			c.planNetwork(m, meeting)
		}
		if c.cgroup != "" {
			m.doing("enter the cgroup %s, for which the host must run within the same delegated tree", c.cgroup)
			m.write(cgroup, "0")
		}
		c.planRestrictions(m, v, workDir)
		if c.hasNamespaces() {
			m.doing("wait for the release")
			m.await(meeting.plugin)
		}
		c.planExec(m, cmd)
	})
	if c.cgroup != "" {
		m.header.Orphaned = m.section(func() { m.call(unix.SYS_UNLINKAT, cwd, m.text(string(c.cgroup)), num(unix.AT_REMOVEDIR)) })
	}
	return m, nil
}

func (c *child) planInit(m *image, v *view, workDir string) (meeting, error) {
	staging, _, err := v.resolve(c.dir.Name())
	if err != nil {
		return meeting{}, err
	}
	pair := m.data(make([]byte, 8))
	meeting := meeting{init: arg{trampoline.Variable, pair.value}, plugin: arg{trampoline.Variable, pair.value + 4}}
	m.header.Namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID
	m.header.Init = m.section(func() {
		m.needing("map the host's user")
		m.writeFile("/proc/self/setgroups", "deny", 0)
		m.writeFile("/proc/self/uid_map", fmt.Sprintf("%d %[1]d 1", os.Geteuid()), 0)
		m.writeFile("/proc/self/gid_map", fmt.Sprintf("%d %[1]d 1", os.Getegid()), 0)
		m.needing("open a handle to the sandbox")
		m.send(tagInit, m.call(unix.SYS_PIDFD_OPEN, num(1), zero))
		m.doing("make a socket pair")
		m.call(unix.SYS_SOCKETPAIR, num(unix.AF_UNIX), num(unix.SOCK_STREAM|unix.SOCK_CLOEXEC), zero, pair)
	})
	m.header.Build = m.section(func() {
		var files map[string]string
		if c.hasOwnNetwork() {
			files = ownResolver
		}
		named := slices.ContainsFunc(c.grants, func(grant egress.Grant) bool { return grant.Name != "" })
		(&root{image: m, view: v, made: map[string]bool{}, overridesResolver: named}).build(staging, workDir, files)
		if c.policy.Memory > 0 && c.policy.Subprocesses {
			m.send(tagProc, m.open("/proc", unix.O_RDONLY|unix.O_DIRECTORY, 0))
		}
		c.planRelease(m, meeting)
	})
	m.header.Request = m.section(func() {
		m.doing("make a socket for the host")
		m.send(tagSocket, m.socket(unix.AF_INET, unix.SOCK_STREAM))
	})
	return meeting, nil
}

func (c *child) planRestrictions(m *image, v *view, workDir string) {
	m.doing("give up privileges")
	if c.hasNamespaces() {
		// A signal to the plugin's own process group would otherwise reach the trampoline, outside the sandbox.
		m.call(unix.SYS_SETSID)
	}
	m.call(unix.SYS_PRLIMIT64, zero, num(unix.RLIMIT_CORE), m.data(bytesOf(unix.Rlimit{})), zero)
	m.call(unix.SYS_PRCTL, num(unix.PR_SET_NO_NEW_PRIVS), num(1))
	m.call(unix.SYS_CAPSET, m.data(bytesOf(unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3})), m.data(bytesOf([2]unix.CapUserData{})))
	m.doing("enter the working directory %s", workDir)
	m.call(unix.SYS_CHDIR, m.text(workDir))
	if c.system.landlock > 0 {
		m.landlock(c.system.landlock, v, c.hasNamespaces())
	}
	if c.system.seccomp {
		m.seccomp(filter{
			subprocesses: c.policy.Subprocesses, internet: c.hasInternetSockets(), routes: c.policy.Network, ownPIDs: c.hasNamespaces(),
			guardTruncation: !c.hasNamespaces() && c.system.landlock < landlockTruncate,
		})
	}
}

func (c *child) planExec(m *image, cmd command) {
	m.doing("start the plugin")
	const sigsetSize = 8
	// The default action replaces an ignoring that the host inherited, and the handlers of a runtime that is not running.
	for _, signal := range []syscall.Signal{unix.SIGINT, unix.SIGTERM} {
		m.call(unix.SYS_RT_SIGACTION, num(int(signal)), m.data(make([]byte, 32)), zero, num(sigsetSize))
	}
	m.call(unix.SYS_RT_SIGPROCMASK, num(unix.SIG_SETMASK), m.data(nil), zero, num(sigsetSize))
	fileLimit := arg{trampoline.Address, uint64(unsafe.Offsetof(m.header.FileLimit))}
	m.call(unix.SYS_PRLIMIT64, zero, num(unix.RLIMIT_NOFILE), fileLimit, zero)
	report := bytesOf(trampoline.Report{Kind: trampoline.Confined})
	m.call(unix.SYS_WRITE, num(m.control), m.data(report), num(len(report)))
	if c.trial {
		return
	}
	env := append(slices.Clip(cmd.env), "TMPDIR="+c.dir.Name())
	if c.hasOwnNetwork() {
		env = append(env, egress.ProxyEnv(c.grants.ProxyAddress())...)
	}
	// Environ keeps the last entry of each name.
	env = (&exec.Cmd{Env: env}).Environ()
	m.current = func(errno syscall.Errno) error {
		err := process.ExplainExec(cmd.program, &os.PathError{Op: "exec", Path: cmd.program, Err: errno})
		if errno == unix.ENOENT && strings.Contains(err.Error(), "loader") {
			return fmt.Errorf("%w; if the loader is installed outside the system's libraries, add its directory to the sandbox's Read", err)
		}
		return err
	}
	m.call(unix.SYS_EXECVE, m.text(cmd.path), m.texts(cmd.args), m.texts(env))
}
