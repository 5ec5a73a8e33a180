//go:build linux

package compat

import (
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// TestWrappedPeers mixes the two builds of the wrapped example, which passes readers, a map, a
// string that is not UTF-8, and a sentinel.
func TestWrappedPeers(t *testing.T) {
	example := func(source string) programs {
		bin := t.TempDir()
		testtool.Run(t, source, "go", "build", "-o", bin, "./examples/wrap/...")
		return programs{host: filepath.Join(bin, "host"), plugin: filepath.Join(bin, "plugin")}
	}
	released, current := example(releasedSource(t)), example(testtool.Root(t))
	want := testtool.Run(t, "", released.host, released.plugin)
	for name, pair := range map[string]programs{
		"released host, current plugin": {host: released.host, plugin: current.plugin},
		"current host, released plugin": {host: current.host, plugin: released.plugin},
	} {
		if got := testtool.Run(t, "", pair.host, pair.plugin); got != want || got == "" {
			t.Errorf("%s printed:\n%s\nwant:\n%s", name, got, want)
		}
	}
}
