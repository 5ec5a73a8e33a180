//go:build linux && (amd64 || arm64)

package confine

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

// system is what this machine and this host can use of the kernel.
type system struct {
	// unusable says why the host cannot be its own trampoline, without which there is no sandbox.
	unusable string
	// landlock is the version of that interface, or 0 without it.
	landlock int
	seccomp  bool
	// noNamespaces says why namespaces cannot be made.
	noNamespaces error
}

// detect assumes that namespaces work, since only an attempt can tell.
var detect = sync.OnceValue(func() system {
	s := system{unusable: checkHost()}
	if version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno == 0 {
		s.landlock = int(version)
	}
	action := uint32(unix.SECCOMP_RET_KILL_PROCESS)
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_GET_ACTION_AVAIL, 0, uintptr(unsafe.Pointer(&action)))
	s.seccomp = errno == 0
	return s
})

func checkHost() string {
	stat, err := os.ReadFile("/proc/self/stat")
	if err != nil {
		return "/proc is not mounted"
	}
	if trampoline.Privileged() {
		return "the host is set-user-ID, set-group-ID, has file capabilities or has changed its user"
	}
	const startOfCode, endOfCode = 23, 24
	fields, code := statFields(stat), int64(trampoline.Code())
	library := code < number(fields, startOfCode) || code >= number(fields, endOfCode)
	if info, ok := debug.ReadBuildInfo(); library || ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-buildmode", Value: "c-archive"}) {
		return "the host is built as a library, and the sandbox must start it again as a Go program"
	}
	return ""
}

// statFields returns the fields of /proc/PID/stat that follow the process's name.
func statFields(stat []byte) [][]byte { return bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]) }

// number returns 0 for a field that is missing or is not a number.
func number(fields [][]byte, i int) int64 {
	if i >= len(fields) {
		return 0
	}
	n, _ := strconv.ParseInt(string(fields[i]), 10, 64)
	return n
}

// namespacesWork remembers a trial that succeeded. A failure may pass, as when a limit was reached.
var namespacesWork atomic.Bool

// tried returns the system with what a sandbox around no program has shown. An error is a failure of another kind.
func (s system) tried(cancel <-chan struct{}) (system, error) {
	if s.unusable != "" || namespacesWork.Load() {
		return s, nil
	}
	err := s.rehearse(Policy{}, cancel)
	if refusal, ok := errors.AsType[namespaceError](err); ok {
		s.noNamespaces = refusal
		return s, nil
	} else if err != nil {
		return s, fmt.Errorf("sandbox: find out what the system can enforce: %w", err)
	}
	namespacesWork.Store(true)
	return s, nil
}

// rehearse builds a sandbox around no program, and waits for it to end.
func (s system) rehearse(p Policy, cancel <-chan struct{}) error {
	discard := func() process.Sink { return &logs.Lines{Line: func([]byte) {}} }
	trial := &child{policy: p, system: s, trial: true}
	err := trial.start(process.Config{Path: selfPath, WorkDir: "/", Cancel: cancel, Stdout: discard(), Stderr: discard(), Warn: func(string, ...any) {}})
	if err != nil {
		return err
	}
	select {
	case <-trial.Done():
		return nil
	case <-cancel:
		trial.Kill()
		return process.ErrCanceled
	}
}

// namespaceError is the failure of a step that works wherever unprivileged namespaces do.
type namespaceError struct{ error }

func (s system) missing(p Policy) (g gaps) {
	if s.unusable != "" {
		g.addAll(p, s.unusable)
		return g
	}
	if s.noNamespaces != nil {
		g.add(p, fmt.Sprintf("unprivileged user namespaces are not available: %v", s.noNamespaces), guaranteeFiles, guaranteeNetwork, guaranteeProcesses)
	}
	if s.landlock == 0 {
		g.add(p, "the kernel has no Landlock, which needs Linux 5.13 and landlock in its lsm parameter", guaranteeFiles, guaranteeSubprocesses)
	}
	if p.Network && s.landlock < landlockScopes {
		g.add(p, "with Network, closing them needs the Landlock of Linux 6.12", guaranteeSockets)
	}
	if s.landlock < landlockConnect {
		if path := exposedSockets(p); path != "" {
			g.add(p, fmt.Sprintf("a grant shows %s, and closing the sockets there needs Landlock's version 9; grant less", path), guaranteeSocketFiles)
		}
	}
	if !s.seccomp {
		g.add(p, "the kernel has no seccomp filters", guaranteeNetwork, guaranteeProcesses, guaranteeSubprocesses)
	}
	for _, limit := range cgroupLimits {
		if err := checkController(p.Cgroup, limit.controller); err != nil {
			g.add(p, err.Error(), limit.guarantee)
		}
	}
	return g
}

// exposedSockets returns a socket that is granted only for reading, or a granted directory in which the
// system's services listen, or else nothing. A socket that Write names is meant to be reached.
func exposedSockets(p Policy) string {
	for _, path := range p.Read {
		if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeSocket != 0 && !slices.Contains(p.Write, path) {
			return path
		}
	}
	for _, path := range slices.Concat(p.Read, p.Write) {
		granted, err := filepath.EvalSymlinks(path)
		if err != nil {
			continue // The launch reports a path that is missing.
		}
		for _, dir := range []string{"/run", "/var/run", os.Getenv("XDG_RUNTIME_DIR")} {
			if resolved, err := filepath.EvalSymlinks(dir); err == nil && within(resolved, granted) {
				return dir
			}
		}
	}
	return ""
}

// Check names the guarantees of a valid policy that this system cannot give.
func Check(p Policy) error {
	if _, err := newView(p); err != nil {
		return err
	}
	s, err := detect().tried(nil)
	if err != nil {
		return err
	}
	if err := s.missing(p).err(); err != nil || len(p.Read)+len(p.Write) == 0 {
		return err
	}
	// A host that is root sees paths that its plugin, which has no capabilities, cannot reach.
	return s.rehearse(Policy{Read: p.Read, Write: p.Write, Subprocesses: p.Subprocesses}, nil)
}
