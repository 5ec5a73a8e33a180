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
	"github.com/goplugin/goplugin/internal/sandbox/supervisor"
	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

// The tags of the descriptors that the sandbox sends to the host.
const (
	tagInit = iota
	tagProc
	tagProof
	tagListener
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

// inheritance is what the trampoline and init prepare for the plugin's process.
type inheritance struct {
	threads threadShare
	cgroup  arg
	meeting meeting
	// ruleset is nil on a system without Landlock, and proof on one without a supervisor.
	ruleset *ruleset
	proof   *proof
}

// plan returns the image that builds the sandbox and runs the command in it.
func (c *child) plan(cmd command, v *view, workDir string, control int) (*image, error) {
	private, _, err := v.resolve(c.dir.Name())
	if err != nil {
		return nil, err
	}
	m := newImage(control)
	for _, call := range supervisor.HarmlessCalls {
		m.header.Harmless[call/64] |= 1 << (call % 64)
	}
	if c.system.sharesMemory {
		m.header.Sharing = unix.CLONE_VM
	}
	from := inheritance{threads: planThreads(m)}
	m.header.Outer = m.section(func() {
		c.planOuter(m, cmd)
		if c.cgroup != "" {
			m.doing("open the cgroup %s", c.cgroup)
			from.cgroup = m.open(filepath.Join(string(c.cgroup), "cgroup.procs"), unix.O_WRONLY, 0)
		}
		from.threads.lower()
	})
	m.header.Forked = m.section(from.threads.restore)
	m.header.Init = m.section(func() {
		c.planInit(m)
		from.meeting = m.arrangeMeeting()
		if c.system.landlock > 0 {
			from.ruleset = c.newRuleset(m)
		}
		if c.system.isSupervised() {
			from.proof = m.arrangeProof()
		}
	})
	m.header.Build = m.section(func() {
		if c.hasNamespaces() {
			(&root{image: m, view: v, made: map[string]bool{}}).build(private, workDir)
		}
		c.lowerInit(m)
		if from.ruleset != nil {
			c.addRules(from.ruleset, v)
		}
		if from.proof != nil {
			m.awaitProof(from.proof)
		}
		m.hideMemory()
		m.release(from.meeting)
	})
	m.header.Plugin = m.section(func() {
		c.planConfinement(m, from, workDir)
		c.planExec(m, cmd)
	})
	if c.cgroup != "" {
		m.header.Orphaned = m.section(func() { m.call(unix.SYS_UNLINKAT, cwd, m.text(string(c.cgroup)), num(unix.AT_REMOVEDIR)) })
	}
	return m, nil
}

func (c *child) planOuter(m *image, cmd command) {
	m.doing("close the host's descriptors")
	m.call(unix.SYS_FCNTL, num(m.control), num(unix.F_SETFD), num(unix.FD_CLOEXEC))
	c.unlessAncient(m, func() {
		m.call(unix.SYS_CLOSE_RANGE, num(cmd.inherited), num(math.MaxUint32), num(unix.CLOSE_RANGE_CLOEXEC))
	})
	m.adoptOrphans()
}

// unlessAncient adds steps that may fail only on a kernel that is too old for Landlock too.
func (c *child) unlessAncient(m *image, add func()) {
	if c.system.landlock > 0 {
		add()
	} else {
		m.optional(add)
	}
}

func (m *image) adoptOrphans() {
	m.doing("adopt the plugin's orphans")
	m.call(unix.SYS_PRCTL, num(unix.PR_SET_CHILD_SUBREAPER), num(1))
}

func (c *child) planInit(m *image) {
	m.doing("open a handle to the sandbox")
	m.showMemory()
	m.report(trampoline.Began)
	c.unlessAncient(m, func() { m.send(tagInit, m.call(unix.SYS_PIDFD_OPEN, m.call(unix.SYS_GETPID), zero)) })
	if !c.hasNamespaces() {
		m.adoptOrphans()
		return
	}
	m.header.Namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID
	m.needing("map the host's user")
	m.writeFile("/proc/self/setgroups", "deny", 0)
	m.writeFile("/proc/self/uid_map", fmt.Sprintf("%d %[1]d 1", os.Geteuid()), 0)
	m.writeFile("/proc/self/gid_map", fmt.Sprintf("%d %[1]d 1", os.Getegid()), 0)
}

// planConfinement adds the steps with which the plugin's process confines itself.
func (c *child) planConfinement(m *image, from inheritance, workDir string) {
	m.doing("tie the plugin to its sandbox")
	m.call(unix.SYS_PRCTL, num(unix.PR_SET_PDEATHSIG), num(int(unix.SIGKILL)))
	if c.hasNamespaces() && (c.guardsNetwork() || !c.needsNetwork()) {
		m.emptyNetwork()
	}
	if c.cgroup != "" {
		m.doing("enter the cgroup %s, for which the host must run within the same delegated tree", c.cgroup)
		m.write(from.cgroup, "0")
	}
	from.threads.fix()
	m.giveUpPrivileges()
	if from.proof != nil {
		m.askForProof(from.proof)
	}
	listener := c.planFilter(m)
	m.doing("wait for the root directory")
	m.await(from.meeting.plugin)
	if c.system.isSupervised() {
		// The host accepts the sandbox when it gets this, so no step that needs namespaces may
		// follow.
		m.doing("hand the plugin to its supervisor")
		m.send(tagListener, listener)
	}
	m.doing("enter the working directory %s", workDir)
	m.call(unix.SYS_CHDIR, m.text(workDir))
	if from.ruleset != nil {
		from.ruleset.apply()
	}
}

// planFilter returns the filter's listener, if the sandbox has a supervisor.
func (c *child) planFilter(m *image) (listener arg) {
	if c.system.noSeccomp != "" {
		return arg{}
	}
	return m.seccomp(filter{
		system: c.system, subprocesses: c.policy.Subprocesses, network: c.policy.Network,
		internet: c.system.isSupervised() || c.needsNetwork(),
	})
}

func (c *child) planExec(m *image, cmd command) {
	m.doing("start the plugin")
	m.resetSignals()
	fileLimit := arg{trampoline.Address, uint64(unsafe.Offsetof(m.header.FileLimit))}
	m.call(unix.SYS_PRLIMIT64, zero, num(unix.RLIMIT_NOFILE), fileLimit, zero)
	m.report(trampoline.Confined)
	if c.trial {
		return
	}
	env := append(slices.Clip(cmd.env), "TMPDIR="+c.dir.Name())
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
