//go:build !goplugin_portable

package blackbox_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func init() {
	programs["pid-1"] = func() {
		closeAPluginWithAChild()
		if pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); err == nil {
			panic(fmt.Sprintf("the host still has a child: wait4 returned %d", pid))
		}
	}
}

func TestPluginOutlivesTheThreadThatLaunchedIt(t *testing.T) {
	r := newRig(t)
	var client probev1plugin.Probe
	var thread int
	r.ok(r.background(func() error {
		runtime.LockOSThread() // Never unlocked, so the thread ends with the goroutine.
		thread = syscall.Gettid()
		client, _ = r.launch("")
		return nil
	})())
	r.eventually("the thread has ended", func() error {
		if thread != os.Getpid() && errOf(os.Stat(fmt.Sprint("/proc/self/task/", thread))) == nil {
			return errors.New("it has not")
		}
		return nil
	})
	r.do(client, &message{})
	equal(r, r.logs.count("cleaned up"), 0)
}

func TestHostIsPID1(t *testing.T) {
	r := newRig(t)
	host := exec.CommandContext(r.ctx, self())
	host.Env = append(os.Environ(), modeVariable+"=pid-1")
	host.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	output, err := host.CombinedOutput()
	if host.Process == nil {
		t.Skipf("cannot make a PID namespace: %v", err)
	}
	if err != nil {
		t.Fatalf("the host ended with %v, want a clean Close that leaves no zombie:\n%s", err, output)
	}
}
