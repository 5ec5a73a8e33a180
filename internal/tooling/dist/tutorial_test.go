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

// followTutorial runs the commands of docs/tutorial.md, writes its files, and compares the output with what it shows.
func followTutorial(t *testing.T, sh *shell) {
	t.Helper()
	root := filepath.Join(t.TempDir(), "with space")
	must(t, os.Mkdir(root, 0o777))
	sh.dir = root
	// Each whole Go file is introduced by a sentence that names it.
	goFiles := regexp.MustCompile("Put this in `(.+)`:").FindAllStringSubmatch(read(t, filepath.Join(testtool.Root(t), "docs", "tutorial.md")), -1)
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
			write(t, filepath.Join(sh.dir, goFiles[0][1]), b.text)
			goFiles = goFiles[1:]
		}
	}
	checkPinned(t, sh)

	sh.dir = filepath.Join(root, "hello")
	if got := sh.run("go mod tidy -diff; gofmt -l . ../app; '" + testtool.Buf(t) + "' lint"); got != "" {
		t.Errorf("the project is untidy:\n%s", got)
	}
	for _, project := range []string{"hello", "app"} {
		if mod := read(t, filepath.Join(root, project, "go.mod")); regexp.MustCompile(`bufbuild|cobra|oras|ProtonMail`).MatchString(mod) {
			t.Errorf("%s requires a tool's dependencies:\n%s", project, mod)
		}
	}
}

// checkPinned changes the plugin that the tutorial's second project has installed.
func checkPinned(t *testing.T, sh *shell) {
	t.Helper()
	got := sh.run(`for program in plugins/example.com/hello/greeter/1.1.0/*/hello-greeter*; do echo >>"$program"; done
		go run . 2>&1 || echo refused`)
	if !strings.Contains(got, "checksum") || !strings.HasSuffix(got, "refused\n") {
		t.Errorf("with a changed plugin, want the host to fail on its checksum; got:\n%s", got)
	}
	got = sh.run("goplugin install --dir plugins --prefix hello-; go run .")
	if !strings.HasPrefix(got, "repaired") || !strings.HasSuffix(got, "Hello, Grace!\n") {
		t.Errorf("want install to repair the plugin, and the host to run it; got:\n%s", got)
	}
}
