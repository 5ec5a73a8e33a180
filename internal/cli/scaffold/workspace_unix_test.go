//go:build unix

package scaffold

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBlockingWorkspace(t *testing.T) {
	t.Setenv("GOWORK", "")
	for work, want := range map[string]struct{ blocks, listed bool }{
		"go 1.22\nuse ./hello\n": {false, false},
		"go 1.22\n":              {true, false},
		"go 1.21\nuse ./hello\n": {true, true},
	} {
		root := t.TempDir()
		project := Project{Dir: filepath.Join(root, "hello")}
		if err := os.Mkdir(project.Dir, 0o700); err != nil {
			t.Fatal(err)
		}
		for name, content := range map[string]string{"go.work": work, "hello/go.mod": "module hello\ngo 1.22\n", "hello/a.go": "package hello\n"} {
			if err := os.WriteFile(filepath.Join(root, name), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		got := project.BlockingWorkspace(t.Context())
		if (got.Path != "") != want.blocks || got.Listed != want.listed || want.listed && !strings.Contains(got.Refusal, "1.21") {
			t.Errorf("under %q: got %+v, want %+v", work, got, want)
		}
	}
}
