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
	"syscall"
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

// inOwnNamespaces reports whether the test runs in user and network namespaces that it has made. If not, it runs the test again there.
func inOwnNamespaces(t *testing.T) bool {
	t.Helper()
	const variable = "SANDBOX_TEST_OUTER_NAMESPACE"
	namespace, err := os.Readlink("/proc/self/ns/user")
	if outer := os.Getenv(variable); err != nil || outer == "" || outer == namespace {
		sandboxtest.Require(t)
		cmd := exec.Command(executable(t), "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"="+namespace)
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		rerun(t, cmd, t.Name())
		return false
	}
	configureInterface(t, "lo", unix.SIOCSIFFLAGS, func(request *unix.Ifreq) { request.SetUint16(unix.IFF_UP) })
	return true
}

func configureInterface(t *testing.T, name string, operation uint, fill func(*unix.Ifreq)) {
	t.Helper()
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	request, err := unix.NewIfreq(name)
	must(t, err)
	fill(request)
	must(t, errors.Join(unix.IoctlIfreq(socket, operation, request), unix.Close(socket)))
}

func TestWithoutNamespaces(t *testing.T) {
	if !inOwnNamespaces(t) {
		return
	}
	// The limit belongs to the test's own user namespace.
	must(t, os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0))
	expectUnsupported(t, sandbox.Policy{}, `cannot enforce: files, network, other processes \(unprivileged user namespaces are not available`)

	readable := shortDir(t)
	tcp, _ := echo(t, "tcp", "127.0.0.1:0")
	r := launch(t, sandbox.With(sandbox.Policy{Read: []string{readable}, BestEffort: true}))
	r.expect(t, "read", writeFile(t, readable, "file"), "content")
	r.expectDenied(t, "write", readable+"/file", 0)
	r.expectDenied(t, "read", writeFile(t, shortDir(t), "secret"), 0)
	r.expectDenied(t, "dial", "tcp "+tcp, 0)
	r.expectDenied(t, "run", "exit", 0)
	r.expectDenied(t, "limit", "", bystander(t))
	// The manual lists these as open.
	elsewhere := writeFile(t, shortDir(t), "elsewhere")
	r.expect(t, "stat", elsewhere, "")
	r.expect(t, "touch", elsewhere, "")
	must(t, second(r.do("chmod", elsewhere, 0o400)))
	nested := writeFile(t, readable, "nested/file")
	launch(t, sandbox.With(sandbox.Policy{Write: []string{readable}, Read: []string{nested}, BestEffort: true})).expect(t, "write", nested, "")
	r.expectLogged(t, `without a guarantee.* guarantee="files, network, other processes"`)

	parent := launch(t, sandbox.With(sandbox.Policy{Subprocesses: true, Memory: memoryLimit, BestEffort: true}))
	parent.expectDenied(t, "daemon", "", 0)
	expectOutgrown(t, parent, "run", "greedy")
}

// TestSetIDHost checks that a program with a privilege runs nobody's image.
func TestSetIDHost(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make a program run with another group")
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
