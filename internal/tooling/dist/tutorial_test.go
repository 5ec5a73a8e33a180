//go:build unix

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func followTutorial(t *testing.T, sh *shell) {
	t.Helper()
	sh.dir = filepath.Join(t.TempDir(), "with space")
	must(t, os.Mkdir(sh.dir, 0o777))
	var output string
	for _, b := range readPage(t, "tutorial.md") {
		switch {
		case b.language == "sh":
			output = sh.run(b.text)
		case b.language == "text" && !strings.HasSuffix(output, b.text):
			t.Fatalf("the tutorial shows:\n%s\nbut its commands print:\n%s", b.text, output)
		case b.language == "proto":
			path := filepath.Join(sh.dir, "proto/greet/v1/greet.proto")
			write(t, path, regexp.MustCompile(`(?s)service Greeter \{.*?\}\n`).ReplaceAllLiteralString(read(t, path), b.text))
		case b.language == "go" && strings.HasPrefix(b.text, "package main"):
			write(t, filepath.Join(sh.dir, "cmd/greeter/countdown.go"), b.text)
		}
	}
	if got := sh.run("go mod tidy -diff; gofmt -l .; '" + testtool.Buf(t) + "' lint"); got != "" {
		t.Errorf("the project is untidy:\n%s", got)
	}
	if mod := read(t, filepath.Join(sh.dir, "go.mod")); strings.Contains(mod, "bufbuild") || strings.Contains(mod, "cobra") {
		t.Errorf("the project requires a tool's dependencies:\n%s", mod)
	}
}
