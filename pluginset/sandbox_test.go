//go:build linux

package pluginset_test

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

func TestSandboxedPlugins(t *testing.T) {
	sandboxtest.Require(t)
	r := newRig(t)
	self, err := os.Executable()
	r.ok(err)
	r.ok(os.MkdirAll(r.dir, 0o755))
	const plugins = 5
	for i := range plugins + 1 {
		r.ok(os.Symlink(self, r.path(fmt.Sprint("p", i), "1.0.0")))
	}
	secret := r.dir + "/secret"
	r.write(secret, "")
	r.open(config{MaxLive: plugins}, goplugin.WithEnv(identityVariable+"=confined"),
		sandbox.With(sandbox.Policy{Memory: 4 << 30, Connect: []string{"127.0.0.1:9"}}))
	first := r.get("p0")
	isConfined := func() {
		r.Helper()
		r.says(errOf(first.Do(r.ctx, &message{Op: "open", Text: secret})), "no such file")
	}
	isConfined()

	const growth = 64 << 20
	before := r.stats("p0").Memory
	r.ok(errOf(first.Do(r.ctx, &message{Op: "grow", Number: growth})))
	if after := r.stats("p0").Memory; after < before+growth/2 {
		t.Errorf("the memory went from %d to %d, want the plugin's own growth of %d", before, after, growth)
	}

	for i := range plugins {
		r.get(fmt.Sprint("p", i+1))
	}
	// A goroutine holds a thread if it is locked to one, or is in a system call. One is the thread that forks.
	holdsAThread := regexp.MustCompile(`(?m)^goroutine \d+ \[(syscall|.*locked to thread)`)
	stacks := make([]byte, 4<<20)
	r.eventually("the sandboxes hold one thread in all", func() bool {
		return len(holdsAThread.FindAll(stacks[:runtime.Stack(stacks, true)], -1)) <= 1
	})

	r.awaitEnd("p0", goplugin.ReasonEvicted)
	isConfined()
	r.ok(os.Symlink(self, r.path("p0", "1.1.0")))
	r.ok(r.set.Refresh(r.ctx))
	equal(r, "the version and the starts", fmt.Sprint(r.stats("p0").Version, " ", r.stats("p0").Starts), "1.1.0 3")
	isConfined()
}
