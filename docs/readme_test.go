//go:build unix

package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// TestReadmeCanBePasted saves the README's files in an empty directory, and runs the README's commands there.
func TestReadmeCanBePasted(t *testing.T) {
	testtool.Require(t, "protoc")
	readme, dir := read(t, "../README.md"), t.TempDir()
	for _, file := range regexp.MustCompile("(?s)<!-- from: docs/testdata/readme/(\\S+) -->\n```\\w+\n(.*?)```").FindAllStringSubmatch(readme, -1) {
		path := filepath.Join(dir, file[1])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(file[2]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	commands := regexp.MustCompile("(?s)```sh\n(go mod init .*?)```").FindStringSubmatch(readme)
	if commands == nil {
		t.Fatal("the README has no block of commands that starts with go mod init")
	}
	t.Setenv("RUNTIME", testtool.Root(t))
	t.Setenv("PATH", strings.Join([]string{filepath.Dir(testtool.Generator(t)), filepath.Dir(testtool.ProtocGenGo(t)), os.Getenv("PATH")}, ":"))
	if got, want := testtool.Run(t, dir, "sh", "-ec", commands[1]), "Hello, Ada!\n"; got != want {
		t.Errorf("the README's commands printed %q, want %q", got, want)
	}
}
