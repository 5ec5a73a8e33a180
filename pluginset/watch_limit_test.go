//go:build linux

package pluginset_test

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
)

func TestChangesAreFoundWithNoInotifyWatch(t *testing.T) {
	// The test runs again in a user namespace, which has a limit on watches of its own.
	const inNamespace = "PLUGINSET_TEST_NAMESPACE"
	if os.Getenv(inNamespace) == "" {
		sandboxtest.Require(t)
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), inNamespace+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	r := newRig(t)
	r.ok(os.WriteFile("/proc/sys/user/max_inotify_watches", []byte("0"), 0))
	r.put("a", "1.0.0")
	r.open(config{Watch: true})
	a := r.get("a")
	equal(r, "the number of warnings", r.logged("cannot be watched"), 1)
	for _, version := range []string{"2.0.0", "3.0.0"} {
		r.put("a", version)
		r.comesToAnswer(a, "a "+version)
	}
}
