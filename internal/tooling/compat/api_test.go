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
	changelog, err := os.ReadFile(filepath.Join(testtool.Root(t), "CHANGELOG.md"))
	must(t, err)
	changes := breakingChanges(t, released, exportAPI(t, testtool.Root(t)))
	if unnamed := unannounced(changes, string(changelog)); len(unnamed) > 0 {
		t.Errorf("these changes break programs that were written against %.7s; undo each, or name it under %q "+
			"in CHANGELOG.md with its upgrade step:\n%s", releasedCommit, apiHeading, strings.Join(unnamed, ""))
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

// apiHeading starts the part of the changelog that may excuse a break. Only the first such part
// counts, and only if it is unreleased.
const apiHeading = "### Go API"

// unannounced returns the lines of apidiff's report whose names the changelog does not have in code
// font. The report writes a name as "./wrap.Client" or "(*Plugin).Close", and the changelog as
// "wrap.Client" or "Plugin.Close".
func unannounced(report, changelog string) []string {
	_, unreleased, _ := strings.Cut(changelog, "\n## Unreleased\n")
	unreleased, _, _ = strings.Cut(unreleased, "\n## ")
	_, section, _ := strings.Cut(unreleased, apiHeading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	plain := strings.NewReplacer("- ", "", "./", "", "(", "", "*", "", ")", "")
	var lines []string
	for line := range strings.Lines(report) {
		name, _, _ := strings.Cut(line, ":")
		if !strings.Contains(section, "`"+plain.Replace(name)+"`") {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestOnlyABreakThatTheChangelogNamesIsAccepted(t *testing.T) {
	const changelog = "# Changelog\n\n## Unreleased\n\n### Hosts\n\n`Launch` is faster.\n\n" +
		apiHeading + "\n\n`templates.FS` and `Plugin.Close` are gone.\n\n## 1.0\n\n" + apiHeading + "\n\n`Old` is gone.\n"
	report := "- ./templates.FS: removed\n- (*Plugin).Close: removed\n- Launch: removed\n- Old: removed\n- Plugin: removed\n"
	got := strings.Join(unannounced(report, changelog), "")
	if want := "- Launch: removed\n- Old: removed\n- Plugin: removed\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
