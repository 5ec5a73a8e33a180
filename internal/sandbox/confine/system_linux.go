//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/sandbox/family"
	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

// system is what this machine and this host can use of the kernel. Each string says why something
// is missing and what would cure that, and is empty if nothing is missing.
type system struct {
	// unusable means that the host cannot be its own trampoline, without which there is no sandbox.
	unusable string
	// landlock is the version of that interface, or 0 without it.
	landlock int
	// listenerFlags are for the filter that the supervisor serves.
	listenerFlags int
	// sharesMemory means that init and the plugin's process may start without a copy of the
	// trampoline's memory.
	sharesMemory bool

	noLandlock, noSeccomp, noSupervisor, noNamespaces, noChildren string
}

func (s system) hasNamespaces() bool { return s.noNamespaces == "" }
func (s system) isSupervised() bool  { return s.noSeccomp == "" && s.noSupervisor == "" }

// detect assumes that namespaces and the supervisor work, since only an attempt can tell.
var detect = sync.OnceValue(func() system {
	s := system{unusable: checkHost(), listenerFlags: unix.SECCOMP_FILTER_FLAG_NEW_LISTENER}
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno == 0 {
		s.landlock = int(version)
	} else {
		s.noLandlock = readMachine().explainLandlock(errno)
	}
	action := uint32(unix.SECCOMP_RET_KILL_PROCESS)
	_, _, errno = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_GET_ACTION_AVAIL, 0, uintptr(unsafe.Pointer(&action)))
	if errno != 0 {
		s.noSeccomp = readMachine().explainSeccomp(errno)
	}
	// Before Linux 5.16, a filter that kills init would kill all who share its memory, and none
	// could try again. Coverage counts through the race detector, whose runtime cannot be shared.
	isInstrumented := isBuiltWith("-race", "true") && isBuiltWith("-cover", "true")
	s.sharesMemory = isLinux(5, 16) && !isInstrumented
	if !isLinux(5, 14) {
		s.noSupervisor = "the kernel is too old for the sandbox's supervisor; use Linux 5.15 or later"
	}
	// The kernel checks the flags before it finds that there is no filter to read.
	const patient = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, patient, 0); errno == unix.EFAULT {
		s.listenerFlags = patient
	}
	if unix.Access("/proc/thread-self/children", unix.F_OK) != nil {
		s.noChildren = "the kernel does not list a process's children; build it with CONFIG_PROC_CHILDREN"
	}
	return s
})

// ImitateOldestKernel has this process use only what Linux 5.15 has. It is for tests, which must
// call it before they start a sandbox.
func ImitateOldestKernel() {
	s := detect()
	s.landlock, s.listenerFlags = min(s.landlock, 1), unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	s.sharesMemory = false
	detect = func() system { return s }
}

// ImitateNoNamespaces has sandboxes do without namespaces until restore is called. It is for the
// benchmark, whose other measures a real refusal would disturb.
func ImitateNoNamespaces() (restore func()) {
	previous := refusedNamespaces.Swap(new("they are turned off for a measure"))
	return func() { refusedNamespaces.Store(previous) }
}

func checkHost() string {
	if self, err := os.Readlink("/proc/self"); err != nil || self != strconv.Itoa(os.Getpid()) {
		return "/proc is not mounted, or belongs to another PID namespace"
	}
	if trampoline.Privileged() {
		return "the host is set-user-ID, set-group-ID, has file capabilities or has changed its user"
	}
	const startOfCode, endOfCode = 23, 24
	fields, _ := family.Stat(os.Getpid()) // A host that cannot read this counts as a library.
	code := int64(trampoline.Code())
	library := code < family.Number(fields, startOfCode) || code >= family.Number(fields, endOfCode)
	if library || isBuiltWith("-buildmode", "c-archive") {
		return "the host is built as a library, and the sandbox must start it again as a Go program"
	}
	return ""
}

func isBuiltWith(flag, value string) bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: flag, Value: value})
}

// refusedNamespaces remembers why namespaces cannot be had, which saves later launches the attempt.
var refusedNamespaces atomic.Pointer[string]

// systemFor returns what is known before a launch. A policy that needs namespaces always tries them.
func systemFor(p Policy, v *view) system {
	s := detect()
	if cause := refusedNamespaces.Load(); cause != nil {
		if read, _ := v.readWithinWrite(p); read == "" {
			s.noNamespaces = *cause
		}
	}
	return s
}

// without returns the system less what a failure has shown to be missing, if it has shown anything.
func (s system) without(failure error) (_ system, learned bool) {
	if refusal, ok := errors.AsType[namespaceError](failure); ok && s.hasNamespaces() {
		s.noNamespaces = readMachine().explainNamespaces(refusal)
		if refusal.errno != unix.ENOSPC { // A limit on the number of namespaces may be reached only for now.
			refusedNamespaces.Store(new(s.noNamespaces))
		}
		return s, true
	}
	if refusal, ok := errors.AsType[supervisorError](failure); ok && s.isSupervised() {
		s.noSupervisor = string(refusal)
		return s, true
	}
	return s, false
}

func (s system) missing(p Policy, v *view) (g gaps) {
	if s.unusable != "" {
		g.addAll(p, s.unusable)
		return g
	}
	add := func(cause string, guarantees ...string) {
		if cause != "" {
			g.add(p, cause, guarantees...)
		}
	}
	// These are lost with Landlock or with the supervisor, unless namespaces stand in.
	var files, processes []string
	if !s.hasNamespaces() {
		files, processes = []string{guaranteeFiles}, []string{guaranteeProcesses}
		if read, write := v.readWithinWrite(p); read != "" {
			const format = "only namespaces can keep %s read-only within %s, so move one of them, or allow namespaces: %s"
			add(fmt.Sprintf(format, read, write, s.noNamespaces), guaranteeReadOnly)
		}
	}
	add(s.noLandlock, slices.Concat([]string{guaranteeFiles}, processes, []string{guaranteeSubprocesses})...)
	add(s.noSeccomp, slices.Concat(files, []string{guaranteeNetwork, guaranteeSockets, guaranteeProcesses, guaranteeSubprocesses})...)
	if s.noSeccomp == "" {
		add(s.noSupervisor, slices.Concat(files, []string{guaranteeNetwork, guaranteeSockets}, processes)...)
	}
	if p.Subprocesses {
		add(s.noChildren, append(processes, guaranteeMemory)...)
	}
	for _, limit := range cgroupLimits {
		if err := checkController(p.Cgroup, limit.controller); err != nil {
			add(err.Error(), limit.guarantee)
		}
	}
	return g
}

// Check names the guarantees of a valid policy that this system cannot give.
func Check(p Policy) error {
	v, err := newView(p)
	if err != nil {
		return err
	}
	s := systemFor(p, v)
	if s.unusable == "" {
		// The paths take part, since a host that is root sees some that its plugin cannot reach.
		s, err = s.rehearse(Policy{Read: p.Read, Write: p.Write, Subprocesses: p.Subprocesses, Network: p.Network})
	}
	if err != nil {
		return err
	}
	return s.missing(p, v).err()
}

// rehearse builds a sandbox around no program, and returns the system as that has shown it.
func (s system) rehearse(p Policy) (system, error) {
	discard := func() process.Sink { return &logs.Lines{Line: func([]byte) {}} }
	p.BestEffort = true
	trial := &child{policy: p, system: s, trial: true}
	err := trial.start(process.Config{
		Path: selfPath, WorkDir: "/", Stdout: discard(), Stderr: discard(), Warn: func(string, ...any) {},
	})
	if err != nil {
		return s, err
	}
	<-trial.Done()
	trial.Release()
	return trial.system, nil
}
