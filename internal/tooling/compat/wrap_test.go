//go:build linux

package compat

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// TestWrappedPeers mixes the two builds of the wrapped example. Find has only strings and numbers,
// and must work. Index takes a slice, to which the release would lose writes, and must fail.
func TestWrappedPeers(t *testing.T) {
	example := func(source string) programs {
		bin := t.TempDir()
		testtool.Run(t, source, "go", "build", "-o", bin, "./examples/wrap/...")
		return programs{host: filepath.Join(bin, "host"), plugin: filepath.Join(bin, "plugin")}
	}
	released, current := example(releasedSource(t)), example(testtool.Root(t))
	found, _, _ := strings.Cut(testtool.Run(t, "", released.host, released.plugin), "\n")
	for name, pair := range map[string]programs{
		"released host, current plugin": {host: released.host, plugin: current.plugin},
		"current host, released plugin": {host: current.host, plugin: released.plugin},
	} {
		output, err := exec.CommandContext(t.Context(), pair.host, pair.plugin).CombinedOutput()
		first, rest, _ := strings.Cut(string(output), "\n")
		if first != found || err == nil || !strings.Contains(rest, "run goplugin wrap again") {
			t.Errorf("%s ended with %v, and printed:\n%s\nwant %q, and then a failure with its fix", name, err, output, found)
		}
	}
}
