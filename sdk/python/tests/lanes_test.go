//go:build unix

package tests

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/sandbox"
)

// openLanes makes calls until lanes have carried some in both directions.
func (p *session) openLanes(t *testing.T) {
	t.Helper()
	for ctx := bounded(t); ctx.Err() == nil; {
		p.do(t, &message{Op: "call_with_kept_client"})
		_, carried := bridge.PeerOf(p.Plugin).Latest().Lanes().Stats()
		if carried > 0 && p.host.onLanes.Load() > 0 {
			return
		}
	}
	t.Fatal("the calls did not take lanes in both directions")
}

func testLanes(t *testing.T, path string) {
	if runtime.GOOS != "linux" {
		t.Skip("the runtime has lanes only on Linux")
	}
	t.Run("in the sandbox", func(t *testing.T) {
		sandboxtest.Require(t)
		t.Setenv("PATH", filepath.Dir(testtool.Python(t))+":"+os.Getenv("PATH"))
		p := launch(t, path, sandbox.With(sandbox.Policy{Read: []string{filepath.Dir(path)}}))
		p.openLanes(t)
		must(t, p.Close())
	})
	t.Run("a call with no time left is not sent", func(t *testing.T) {
		p := launch(t, path)
		p.openLanes(t)
		before := p.host.onLanes.Load()
		_, err := p.probe.Do(bounded(t), &message{Op: "call_too_late"})
		equal(t, "the code", status.Code(err), codes.DeadlineExceeded)
		p.do(t, &message{Op: "call_with_kept_client"})
		equal(t, "the calls that the lane has carried since", p.host.onLanes.Load()-before, 1)
	})
	t.Run("idle lanes to the host close", func(t *testing.T) {
		p := launch(t, path)
		equal(t, "the next reply", p.do(t, &message{Op: "idle_until_lanes_close", Text: "on"}).GetText(), "on")
	})
	t.Run("a call that outlasts the grace period does not cost the shutdown hook", func(t *testing.T) {
		p := launch(t, path, goplugin.WithEnv("PROBE_GRACE=1.5"))
		p.openLanes(t)
		ended := make(chan error, 1)
		go func() {
			req := &message{Op: "hang", Number: int64(300 * time.Millisecond)}
			ended <- p.probe.Down(bounded(t), req, func(*message) error { return nil })
		}()
		p.output.await(t, "hanging")
		must(t, syscall.Kill(p.PID(), syscall.SIGTERM))
		equal(t, "whether the call failed", <-ended != nil, true)
		<-p.Done()
		if crash, ok := errors.AsType[*goplugin.CrashError](p.Err()); !ok || crash.ExitCode != 0 {
			t.Fatalf("the plugin ended with %v, want the exit status 0", p.Err())
		}
		p.output.await(t, "the hook ran")
	})
}
