//go:build linux

package blackbox_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestPinnedShimRunsThePluginBesideIt(t *testing.T) {
	r := newRig(t)
	shim := r.script(`exec "$(dirname "$0")/real"`)
	r.ok(os.Symlink(self(), filepath.Join(filepath.Dir(shim), "real")))
	content, err := os.ReadFile(shim)
	r.ok(err)
	client, _ := r.launchPath(shim, "", pinned(content))
	r.do(client, &message{})
}

func TestPinnedPluginKeepsItsProcessName(t *testing.T) {
	r := newRig(t)
	path := filepath.Join(t.TempDir(), "greeter")
	r.ok(os.Symlink(self(), path))
	content, err := os.ReadFile(path)
	r.ok(err)
	_, plugin := r.launchPath(path, "", pinned(content))
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", plugin.PID()))
	r.ok(err)
	equal(r, string(name), "greeter\n")
}
