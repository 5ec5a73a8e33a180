//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/sandbox"
)

// cgroupVariable names a cgroup that is delegated to the user of the tests, which run in a group below it.
const cgroupVariable = "SANDBOX_TEST_CGROUP"

const memoryLimit = 200 << 20

func expectOutgrown(t *testing.T, r *running, op, text string) {
	t.Helper()
	_, err := r.do(op, text, 400)
	if err == nil { // The host may look only after the call has returned.
		_, err = r.do("block", "", 0)
	}
	if crash, ok := errors.AsType[*goplugin.CrashError](err); !ok || crash.Reason != "it outgrew its sandbox's memory limit of 200 MiB, and was killed" {
		t.Errorf("the error is %v, want a crash for the memory limit", err)
	}
}

func TestMemory(t *testing.T) {
	r := launch(t, confined(t, sandbox.Policy{Memory: memoryLimit}))
	must(t, second(r.do("allocate", "", 8)))
	expectOutgrown(t, r, "allocate", "")

	expectOutgrown(t, launch(t, confined(t, sandbox.Policy{Memory: memoryLimit, Subprocesses: true})), "run", "greedy")

	_, err := tryLaunch(t, executable(t), as("greedy"), confined(t, sandbox.Policy{Memory: memoryLimit}))
	expectError(t, err, "outgrew its sandbox's memory limit")

	must(t, second(launch(t).do("allocate", "", memoryLimit>>20+10)))
}

func init() {
	// The plugin sends its host so many empty handles. Each is two bytes on the wire, and far more once it is decoded.
	questions["send-empty-handles"] = func(ctx context.Context, req *probev1.Message) (string, error) {
		const readersField, lengthDelimited = 6, 2
		call := &probev1.Message{Op: "env"}
		call.ProtoReflect().SetUnknown(bytes.Repeat([]byte{readersField<<3 | lengthDelimited, 0}, int(req.GetNumber())))
		return "", goplugin.Host(ctx).Invoke(ctx, probeDoMethod, call, new(probev1.Message))
	}
}

func TestConfinedPluginHasTheDefaultBudget(t *testing.T) {
	r := launch(t, confined(t, sandbox.Policy{}), goplugin.WithHostServices(probev1plugin.BindProbe(probe{})))
	must(t, second(r.do("send-empty-handles", "", 1<<10)))
	// Under emulation this can take longer than any other call may.
	_, err := r.client.Do(t.Context(), &probev1.Message{Op: "send-empty-handles", Number: 16 << 20})
	expectError(t, err, "memory budget of 1024 MiB")
}

func groups() []string {
	found, _ := filepath.Glob(filepath.Join(os.Getenv(cgroupVariable), "goplugin*"))
	return found
}

func expectNoGroups(t *testing.T) {
	t.Helper()
	if left := groups(); os.Getenv(cgroupVariable) != "" && len(left) > 0 {
		t.Errorf("cgroups are left: %q", left)
	}
}

func TestCgroup(t *testing.T) {
	cgroup := os.Getenv(cgroupVariable)
	if cgroup == "" {
		t.Skipf("%s names no delegated cgroup; make interop runs this test in a virtual machine", cgroupVariable)
	}
	t.Run("memory", func(t *testing.T) {
		r := launch(t, confined(t, sandbox.Policy{Cgroup: cgroup, Memory: memoryLimit}))
		if swap, err := os.ReadFile(groups()[0] + "/memory.swap.max"); err != nil || string(swap) != "0\n" {
			t.Errorf("the limit on swap is %q (%v), want 0", swap, err)
		}
		expectOutgrown(t, r, "hoard", "")
		must(t, second(launch(t).do("hoard", "", memoryLimit>>20+10)))
	})
	t.Run("threads", func(t *testing.T) {
		r := launch(t, confined(t, sandbox.Policy{Cgroup: cgroup, Threads: 24}))
		_, err := r.do("threads", "", 24)
		expectError(t, err, "crashed") // The Go runtime aborts when it cannot make a thread.
		must(t, second(launch(t).do("threads", "", 24)))
	})
	t.Run("CPU", func(t *testing.T) {
		r := launch(t, confined(t, sandbox.Policy{Cgroup: cgroup, CPU: 0.2}))
		must(t, second(r.do("spin", "", 1000)))
		quota, _ := os.ReadFile(groups()[0] + "/cpu.max")
		stat, _ := os.ReadFile(groups()[0] + "/cpu.stat")
		if got := fmt.Sprintf("%s%s", quota, stat); !regexp.MustCompile(`(?s)^20000 100000\n.*nr_throttled [1-9]`).MatchString(got) {
			t.Errorf("the kernel did not hold the plugin to a fifth of a core:\n%s", got)
		}
	})
	expectError(t, sandbox.Check(sandbox.Policy{Cgroup: cgroup, Write: []string{cgroup}}), "could change the limits of its own Cgroup")
	expectNoGroups(t)
}
