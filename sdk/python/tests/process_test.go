//go:build unix

package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
)

func (p *session) testProcess(t *testing.T) {
	t.Run("a child does not inherit the launch", func(t *testing.T) {
		names := string(p.do(t, &message{Op: "run_child"}).GetData())
		launch := regexp.MustCompile(`PLUGIN_(CLIENT_CERT|LIFELINE|COOKIE|INHERITED)`)
		if !strings.Contains(names, "PATH") || launch.MatchString(names) {
			t.Errorf("the child's variables are %s; want PATH, and none of the launch's", names)
		}
	})
	for _, method := range []string{"fork", "spawn", "forkserver"} {
		t.Run("a pool of processes/"+method, func(t *testing.T) {
			equal(t, "the worker's result", p.do(t, &message{Op: "use_pool", Text: method, Number: 21}).GetNumber(), 42)
		})
	}
	t.Run("gRPC crashes no fork", func(t *testing.T) {
		equal(t, "the forks that failed", p.do(t, &message{Op: "fork_often"}).GetNumber(), 0)
	})
	t.Run("multiprocessing can end a fork", func(t *testing.T) {
		equal(t, "the fork's exit code", p.do(t, &message{Op: "terminate_fork"}).GetNumber(), -int64(syscall.SIGTERM))
	})
}

func testLife(t *testing.T, path string) {
	t.Run("C code prints", func(t *testing.T) {
		p := launch(t, path)
		p.output.await(t, "1|1|C prints before the handshake")
		p.do(t, &message{Op: "print_in_c"})
		p.output.await(t, "C prints while serving")
	})
	t.Run("it runs its own file, before and while it serves", func(t *testing.T) {
		reply := launch(t, path, goplugin.WithEnv("PROBE_EARLY_CHILD=1")).do(t, &message{Op: "run_own_file"})
		for _, ending := range []string{string(reply.GetData()), reply.GetText()} {
			if !strings.HasPrefix(ending, "1 This binary is a plugin") {
				t.Errorf("the child's status and stderr are %q; want a refusal to serve", ending)
			}
		}
	})
	t.Run("records outlast sys.stderr", func(t *testing.T) {
		p := launch(t, path)
		p.do(t, &message{Op: "wrap_stderr_again"})
		p.output.await(t, `"@message": "after the wrapping"`)
		p.output.await(t, `"@message": "after the closing"`)
		must(t, p.Close())
	})
	t.Run("a thread does not prevent a clean exit", func(t *testing.T) {
		p := launch(t, path, goplugin.WithGracePeriod(5*time.Second))
		p.do(t, &message{Op: "leave_thread"})
		must(t, p.Close())
	})
	t.Run("the host's socket is removed before the first call to it", func(t *testing.T) {
		if runtime.GOOS != "linux" {
			t.Skip("only Linux can reach a socket that has no name")
		}
		p := launch(t, path)
		p.do(t, &message{Op: "remove_sockets"})
		equal(t, "the host's reply", p.do(t, &message{Op: "call_from_thread", Text: "found"}).GetText(), "found")
	})
	t.Run("it outlives a host, and serves the next", func(t *testing.T) {
		first := launch(t, path, goplugin.WithOutliveHost())
		first.do(t, &message{Op: "call_with_kept_client"})
		details, err := first.AttachDetails()
		must(t, err)
		must(t, first.Detach())
		second := launch(t, path, goplugin.WithAttach(details))
		second.do(t, &message{Op: "print_much"})
		equal(t, "the new host's reply", second.do(t, &message{Op: "call_with_kept_client", Text: "again"}).GetText(), "again")
		must(t, second.Close())
	})
	t.Run("a host attaches to it in a debugger", func(t *testing.T) { testDebug(t, path) })
}

func testDebug(t *testing.T, path string) {
	printed := newOutput()
	cmd := exec.CommandContext(bounded(t), path)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "GOPLUGIN_DEBUG="+filepath.Base(path)), printed, os.Stderr
	must(t, cmd.Start())
	_, file, _ := strings.Cut(printed.await(t, "GOPLUGIN_ATTACH="), "=")
	t.Setenv("GOPLUGIN_ATTACH", strings.Trim(file, "'"))
	for range 2 {
		p := launch(t, path, goplugin.WithAttachFromEnv())
		equal(t, "the pid", p.PID(), cmd.Process.Pid)
		equal(t, "the host's reply", p.do(t, &message{Op: "call_from_thread", Text: "attached"}).GetText(), "attached")
		must(t, p.Close())
	}
	must(t, cmd.Process.Signal(os.Interrupt))
	must(t, cmd.Wait())
	if _, err := os.Stat(filepath.Dir(os.Getenv("GOPLUGIN_ATTACH"))); !os.IsNotExist(err) {
		t.Errorf("looking for the directory of the keys: got %v, want it gone", err)
	}
}
