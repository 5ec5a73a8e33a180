package main

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestHostHasFewerThan80Lines(t *testing.T) {
	source, err := os.ReadFile("main.go")
	if lines := strings.Count(string(source), "\n"); err != nil || lines >= 80 {
		t.Errorf("main.go has %d lines, want fewer than 80: %v", lines, err)
	}
}

func TestThreeLanguagesAndAnUpgrade(t *testing.T) {
	sandboxtest.Require(t)
	root, bin, mirror := testtool.Root(t), t.TempDir(), t.TempDir()
	examples := filepath.Join(root, "examples")
	protos := filepath.Join(examples, "proto")
	// A sandbox takes an interpreter from its host's PATH.
	t.Setenv("PATH", filepath.Dir(testtool.Python(t))+string(os.PathListSeparator)+os.Getenv("PATH"))
	programs := map[string]string{
		"go":         filepath.Join(t.TempDir(), "plugin"),
		"typescript": testtool.TypeScriptPlugin(t, t.TempDir(), protos, filepath.Join(examples, "typescript", "greeter.ts")),
		"python":     testtool.PythonPlugin(t, t.TempDir(), protos, filepath.Join(examples, "python", "greeter", "greeter.py")),
	}
	testtool.Run(t, root, "go", "build", "-o", bin, "./cmd/goplugin", "./examples/polyglot", "./examples/greeter/plugin")
	if err := os.Rename(filepath.Join(bin, "plugin"), programs["go"]); err != nil {
		t.Fatal(err)
	}
	publish := func(name, version string) {
		testtool.Run(t, root, filepath.Join(bin, "goplugin"), "publish", "--to", mirror, "--prefix", "greeter-",
			"--platform", runtime.GOOS+"_"+runtime.GOARCH, "example.com/demo/"+name+"@"+version, filepath.Dir(programs[name]))
	}
	for name, program := range programs {
		if err := os.Rename(program, filepath.Join(filepath.Dir(program), "greeter-"+name+filepath.Ext(program))); err != nil {
			t.Fatal(err)
		}
		publish(name, "1.0.0")
	}
	publish("go", "1.1.0")

	got := testtool.Run(t, root, filepath.Join(bin, "polyglot"), mirror, filepath.Join(t.TempDir(), "plugins"))
	want := `example.com/demo/go Hello, Ada! <nil>
example.com/demo/python Hello from Python, Ada! <nil>
example.com/demo/typescript Hello from TypeScript, Ada! <nil>
now at 1\.1\.0 after \d\d+ calls
`
	if !regexp.MustCompile(want).MatchString(got) {
		t.Errorf("the host printed:\n%s\nwant a match for:\n%s", got, want)
	}
}
