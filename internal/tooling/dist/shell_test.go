//go:build unix

package main

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, []byte(content), 0o666))
}

// snapshot commits the working tree to a new repository, as a tagged release.
func snapshot(t *testing.T) string {
	t.Helper()
	git, root, repo := testtool.Require(t, "git"), testtool.Root(t), t.TempDir()
	if _, err := os.Stat(filepath.Join(root, ".git")); err != nil {
		t.Skipf("a release is built from a git checkout: %v", err)
	}
	names := testtool.Run(t, root, git, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	for name := range strings.SplitSeq(strings.TrimSuffix(names, "\x00"), "\x00") {
		content, err := os.ReadFile(filepath.Join(root, name))
		if !errors.Is(err, fs.ErrNotExist) {
			must(t, err)
			write(t, filepath.Join(repo, name), string(content))
		}
	}
	newShell(t, repo, "GIT_CONFIG_GLOBAL="+os.DevNull).run(`
		git init -q
		git add .
		git -c user.name=test -c user.email=test@example.com commit -q -m test
		git tag ` + version)
	// When the go command stamps a version, it notes that version's date in the cache.
	cache := strings.TrimSpace(testtool.Run(t, "", "go", "env", "GOMODCACHE"))
	t.Cleanup(func() {
		must(t, os.RemoveAll(filepath.Join(cache, "cache/download", modulePath, "@v", version+".info")))
	})
	return repo
}

type block struct{ language, text string }

// readPage returns the fenced blocks of a page in docs.
func readPage(t *testing.T, name string) (blocks []block) {
	t.Helper()
	page := read(t, filepath.Join(testtool.Root(t), "docs", name))
	for _, match := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, block{match[1], match[2]})
	}
	return blocks
}

// shell is a user's terminal. Its directory and $RUNTIME last from one script to the next.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func newShell(t *testing.T, dir string, env ...string) *shell {
	t.Helper()
	bin := t.TempDir()
	return &shell{t, dir, append(env, "BIN="+bin, "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"), "GOWORK=off", "MAKEFLAGS=", "MAKELEVEL=")}
}

// run returns the script's stdout.
func (s *shell) run(script string) string {
	s.t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(s.t.Context(), "sh", "-ec", script+"\n"+`printf '\0%s\0%s' "$PWD" "$RUNTIME"`)
	cmd.Dir, cmd.Stderr = s.dir, &stderr
	cmd.Env = append(cmd.Environ(), s.env...)
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s\n%v\n%s%s", script, err, out, &stderr)
	}
	parts := strings.Split(string(out), "\x00")
	s.dir, s.env = parts[1], append(s.env, "RUNTIME="+parts[2])
	return parts[0]
}
