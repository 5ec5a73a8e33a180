//go:build linux

package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// TestAPI compares every package outside internal with its released form. That
// includes examples/gen, and so the declarations that the generator writes.
func TestAPI(t *testing.T) {
	source := releasedSource(t)
	released := exportAPI(t, source)
	if changes := breakingChanges(t, released, exportAPI(t, testtool.Root(t))); changes != "" {
		t.Errorf("these changes break programs that were written against %.7s:\n%s", releasedCommit, changes)
	}

	// apidiff exits with status 0 whatever it finds, so make sure that it reports a break in the way that this test reads.
	t.Run("a removal is reported", func(t *testing.T) {
		must(t, os.WriteFile(filepath.Join(source, "discovery", "extra.go"), []byte("package discovery\n\nfunc Extra() {}\n"), 0o600))
		if got, want := breakingChanges(t, exportAPI(t, source), released), "Extra: removed"; !strings.Contains(got, want) {
			t.Errorf("apidiff reported %q, want %q", got, want)
		}
	})
}

// exportAPI returns a file that describes the API of the module in dir.
func exportAPI(t *testing.T, dir string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "api")
	testtool.Run(t, dir, testtool.APIDiff(t), "-m", "-w", file, modulePath)
	return file
}

func breakingChanges(t *testing.T, before, after string) string {
	t.Helper()
	return testtool.Run(t, "", testtool.APIDiff(t), "-m", "-incompatible", before, after)
}
