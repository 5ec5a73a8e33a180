//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/sandbox"
)

func TestBadPolicy(t *testing.T) {
	for want, policy := range map[string]sandbox.Policy{
		"Read needs a path that exists: .*/missing": {Read: []string{"missing"}, BestEffort: true},
		"Write has an empty path":                   {Write: []string{""}},
		`Connect "example.com": want HOST:PORT`:     {Connect: []string{"example.com"}},
		"Memory is 256 bytes; want at least 1 MiB":  {Memory: 256},
		"CPU is NaN":                      {CPU: math.NaN()},
		"Threads is -1":                   {Threads: -1},
		"Cgroup needs a path that exists": {Cgroup: "/missing"},
	} {
		expectError(t, sandbox.Check(policy), want)
		_, err := tryLaunch(t, executable(t), sandbox.With(policy))
		expectError(t, err, want)
		if failure, ok := errors.AsType[*goplugin.LaunchError](err); !ok || failure.Phase != goplugin.PhaseConfigure {
			t.Errorf("the error is %#v, want a LaunchError of the configure phase", err)
		}
	}
	expectError(t, sandbox.Check(sandbox.Policy{Read: []string{"/proc/self"}}), "has a /proc of its own")
}

func TestConflictingOptions(t *testing.T) {
	for want, option := range map[string]goplugin.LaunchOption{
		"remove WithAttach,": goplugin.WithAttach("details"),
		"WithOutliveHost":    goplugin.WithOutliveHost(),
		"WithSocketGroup":    goplugin.WithSocketGroup("0"),
		"set SysProcAttr":    goplugin.WithCommand(func(cmd *exec.Cmd) error { cmd.SysProcAttr.Chroot = "/"; return nil }),
	} {
		_, err := tryLaunch(t, executable(t), option, confined(t, sandbox.Policy{}))
		expectError(t, err, want)
	}
}

// fatalRecorder keeps the failure that would have ended a test, and ends only the goroutine.
type fatalRecorder struct {
	testing.TB
	failure error
}

func (r *fatalRecorder) Fatalf(format string, args ...any) {
	r.failure = fmt.Errorf(format, args...)
	runtime.Goexit()
}

func TestInProcessPluginIsRefused(t *testing.T) {
	try := func(opts ...goplugin.LaunchOption) error {
		recorder := &fatalRecorder{TB: t}
		var launching sync.WaitGroup
		launching.Go(func() {
			goplugintest.Launch(recorder, probev1plugin.ProbeSpec, goplugintest.InProcess(probev1plugin.BindProbe(probe{})), opts...)
		})
		launching.Wait()
		return recorder.failure
	}
	expectError(t, try(sandbox.With(sandbox.Policy{})), "cannot confine a plugin that runs in the test's own process; use goplugintest.Subprocess")
	expectError(t, try(sandbox.With(sandbox.Policy{BestEffort: true})), "cannot confine a plugin that runs in the test's own process")
	must(t, try())
}

// expectUnsupported checks that both Check and a launch name what is missing.
func expectUnsupported(t *testing.T, policy sandbox.Policy, want string) {
	t.Helper()
	_, launchErr := tryLaunch(t, executable(t), sandbox.With(policy))
	for _, err := range []error{launchErr, sandbox.Check(policy)} {
		if expectError(t, err, want); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("the error is %v, want ErrUnsupported", err)
		}
	}
}

func TestLimitsNeedACgroup(t *testing.T) {
	sandboxtest.Require(t)
	expectUnsupported(t, sandbox.Policy{CPU: 1, Threads: 50}, `CPU limit \(it needs a delegated cgroup.*; thread limit`)
	expectUnsupported(t, sandbox.Policy{Memory: 1 << 30, Cgroup: t.TempDir()}, `hard memory limit \(.* is not a cgroup v2 directory`)
	launch(t, sandbox.With(sandbox.Policy{CPU: 1, BestEffort: true})).expectLogged(t, `without a guarantee.* guarantee="CPU limit"`)
}

// filterHost puts every thread of a test's own process under a filter.
func filterHost(t *testing.T, rules []unix.SockFilter, flags uintptr) {
	t.Helper()
	must(t, applyFilter(rules, unix.SECCOMP_FILTER_FLAG_TSYNC|unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH|flags))
}

// TestNamespacesThatFailLate covers a system that lets them be made and then denies their use, as
// Ubuntu 24.04 does, and a unit of systemd's whose filter kills.
func TestNamespacesThatFailLate(t *testing.T) {
	for name, rule := range map[string][]unix.SockFilter{
		"in init":       refusing(notPermitted, unix.SYS_MOUNT),
		"in the plugin": refusing(notPermitted, unix.SYS_UNSHARE),
		"at the end":    refusing(notPermitted, unix.SYS_UMOUNT2),
		"by a kill":     refusing(unix.SECCOMP_RET_KILL_PROCESS, unix.SYS_PIVOT_ROOT),
	} {
		t.Run(name, func(t *testing.T) {
			if !inOwnProcess(t) {
				return
			}
			filterHost(t, rule, 0)
			dir := shortDir(t)
			secret := writeFile(t, dir, "secret")
			r := launch(t, sandbox.With(sandbox.Policy{}))
			r.expect(t, "stat", secret, "")
			r.expectDenied(t, "read", secret, 0)
			expectUnsupported(t, sandbox.Policy{Write: []string{dir}, Read: []string{secret}}, "Read within Write .*a seccomp filter around the host")
		})
	}
}

func TestReadWithinWriteNeedsNamespaces(t *testing.T) {
	if hasNamespaces(t) {
		t.Skip("TestReadDeepWithinWrite covers this system")
	}
	dir := shortDir(t)
	nested := writeFile(t, dir, "nested")
	policy := sandbox.Policy{Write: []string{dir}, Read: []string{nested}}
	expectUnsupported(t, policy, `cannot enforce: Read within Write \(only namespaces can keep .*/nested read-only within .*; set BestEffort`)
	if imitates(maskedProc) {
		expectUnsupported(t, policy, "parts of /proc are masked")
	}
	must(t, sandbox.Check(sandbox.Policy{Write: []string{dir}, Read: []string{dir}}))
	policy.BestEffort = true
	r := launch(t, sandbox.With(policy))
	r.expect(t, "write", nested, "")
	r.expectDenied(t, "read", writeFile(t, shortDir(t), "secret"), 0)
	r.expectLogged(t, `without a guarantee.* guarantee="Read within Write"`)
}

func TestWithoutASupervisor(t *testing.T) {
	for name, c := range map[string]struct {
		rule  []unix.SockFilter
		flags uintptr
		want  string
	}{
		"another listener": {nil, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, "already have a supervisor.*WSL2"},
		"no reading":       {refusing(notPermitted, unix.SYS_PROCESS_VM_READV), 0, "cannot read the plugin's memory.*process_vm_readv"},
	} {
		t.Run(name, func(t *testing.T) {
			if !inOwnProcess(t) {
				return
			}
			filterHost(t, c.rule, c.flags)
			expectUnsupported(t, sandbox.Policy{}, "network, Unix sockets.*"+c.want)
			tcp, _ := echo(t, "tcp", "127.0.0.1:0")
			r := launch(t, sandbox.With(sandbox.Policy{BestEffort: true}))
			r.expectDenied(t, "read", writeFile(t, shortDir(t), "secret"), 0)
			r.expectDenied(t, "dial", "tcp "+tcp, 0)
			r.expectDenied(t, "run", "exit", 0)
			r.expectLogged(t, "without a guarantee.*network, Unix sockets")
			launch(t, sandbox.With(sandbox.Policy{Connect: []string{tcp}, BestEffort: true})).expect(t, "dial", "tcp "+tcp, "ping")
		})
	}
}

func TestStartThatIsGivenUpPrintsNothing(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	must(t, unix.Close(pair[0]))
	control := os.NewFile(uintptr(pair[1]), "control")
	defer func() { must(t, control.Close()) }()
	cmd := exec.Command(executable(t))
	cmd.Stdin, cmd.Env = control, []string{"GOPLUGIN_SANDBOX_CONTROL=0", roleVariable + "=exit"}
	if out, err := cmd.CombinedOutput(); err == nil || len(out) > 0 {
		t.Errorf("the trampoline printed %q (%v), want a silent failure", out, err)
	}
}

// TestSetIDHost checks that a program with a privilege runs nobody's image.
func TestSetIDHost(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make a program run with another group")
	} else if imitates(container) {
		t.Skip("the imitation has set no_new_privs")
	}
	path := copyOfSelf(t, shortDir(t))
	must(t, errors.Join(os.Chown(path, -1, 65534), os.Chmod(path, 0o750|os.ModeSetgid)))
	for program, want := range map[string]string{path: "set-group-ID", executable(t): "no host sent a sandbox"} {
		cmd := exec.Command(program)
		cmd.Env = []string{"GOPLUGIN_SANDBOX_CONTROL=0", roleVariable + "=exit"}
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s printed %q (%v), want a refusal with %q", program, out, err, want)
		}
	}
}
