//go:build unix

package cli_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/sandbox"
)

// project is a new project in the test's working directory, which is outside the checkout.
type project struct{ t *testing.T }

func initProject(t *testing.T, language string) project {
	t.Helper()
	if testing.Short() {
		t.Skip("builds buf, and installs the plugin's libraries")
	}
	testtool.Require(t, "make")
	testtool.Require(t, "git")
	root, dir := testtool.Root(t), filepath.Join(t.TempDir(), "with space")
	if err := os.Mkdir(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	for key, value := range map[string]string{"MAKEFLAGS": "", "MAKELEVEL": "", "GIT_CONFIG_GLOBAL": os.DevNull} {
		t.Setenv(key, value)
	}
	write(t, ".gitignore", "*.log") // A new repository often has one.
	got := run(t, "", "init", "--json", "--lang", language, "--runtime", root, "example.com/hello").want(t, 0)
	for _, name := range decode[struct{ Files []string }](t, got.stdout).Files {
		if _, err := os.Stat(name); err != nil {
			t.Errorf("init reported a file that it did not write: %v", err)
		}
	}
	return project{t}
}

// sh runs a script, and checks its exit status and parts of its output. make's status is 2 for any failure.
func (p project) sh(script string, status int, parts ...string) result {
	p.t.Helper()
	cmd := exec.CommandContext(p.t.Context(), "sh", "-ec", script)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		p.t.Fatal(err)
	}
	return result{status: cmd.ProcessState.ExitCode(), stdout: string(out), stderr: "\nfrom: " + script}.want(p.t, status, parts...)
}

func (p project) edit(name, old, replacement string) {
	p.t.Helper()
	text := string(must(os.ReadFile(name)))
	if !strings.Contains(text, old) {
		p.t.Fatalf("%s lacks %q:\n%s", name, old, text)
	}
	write(p.t, name, strings.Replace(text, old, replacement, 1))
}

const (
	commit    = "git add . && git -c user.name=test -c user.email=test@example.com commit -q -m test"
	protoFile = "proto/greet/v1/greet.proto"
)

// work does what a user does with a plugin in any language. source is the plugin's file, and generated is one of its generated files.
func (p project) work(source, generated string) {
	p.t.Helper()
	p.sh("make run", 0, "\nHello, Ada!\n")
	p.sh("make test", 0, "ok  \texample.com/hello/cmd/host")
	p.sh("git init -q && "+commit+" && go mod tidy -diff && make breaking", 0)
	tracked := p.sh("git ls-files", 0, source, generated).stdout
	if regexp.MustCompile(`node_modules|__pycache__|plugin/goplugin/|\.tgz|dist/|bin/`).MatchString(tracked) {
		p.t.Errorf("git tracks what make has built:\n%s", tracked)
	}

	p.edit(protoFile, "string name = 1;", "string name = 1;\n  string title = 2;")
	p.edit(source, "Hello, ", "Howdy, ")
	p.sh("make test", 2, `Howdy, Ada!`, "--- FAIL: TestGreet")
	p.sh("grep -q title "+generated, 0)

	p.useHandles()

	// Whoever clones the project never runs init, so make has the same advice.
	p.sh(`make=$(command -v make); PATH=/nonexistent "$make" tools`, 2, "go is not on PATH. Install Go from")
}

// useHandles imports one of goplugin's own files, and runs the project with only what a clone of it would have.
func (p project) useHandles() {
	p.t.Helper()
	p.edit(protoFile, "package greet.v1;", "package greet.v1;\n\nimport \"goplugin/v1/handles.proto\";")
	p.edit(protoFile, "string name = 1;", "string name = 1;\n  goplugin.v1.ReaderHandle photo = 3;")
	p.sh("go tool protoc-gen-goplugin --write-protos proto && git clean -qfdX && make run && test ! -e gen/goplugin", 0, ", Ada!\n")
}

func TestInitTypeScript(t *testing.T) {
	testtool.TSC(t)
	p := initProject(t, "typescript")
	p.work("plugin/greeter.ts", "plugin/gen/greet/v1/greet_pb.ts")
	p.sh("make publish VERSION=1.0.0", 0, "published example.com/hello/greeter 1.0.0")
	p.edit("plugin/greeter.ts", "{ name }", "{ nickname: name }")
	p.sh("make run", 2, "Property 'nickname' does not exist")
}

func TestInitPython(t *testing.T) {
	python := testtool.Python(t)
	t.Setenv("PATH", strings.Join([]string{filepath.Dir(python), filepath.Dir(testtool.PythonProtoc(t)), os.Getenv("PATH")}, ":"))
	p := initProject(t, "python")
	p.work("plugin/greeter.py", "plugin/greet/v1/greet_pb2.pyi")
	if sandbox.Check(sandbox.Policy{}) == nil {
		run(t, "", "call", "--allow-read", "plugin", "bin/greeter", "Greet", `{"name": "Ada"}`).want(t, 0, "Howdy, Ada!")
	}

	// No interpreter has the libraries now. pip has no index to ask, so it fails unless it finds them installed.
	t.Setenv("PIP_NO_INDEX", "1")
	t.Setenv("PYTHONS", ".venv/bin/python3")
	p.sh("make run", 2, "pip could not install", "apt install python3-grpcio")
	libraries := testtool.Run(t, "", python, "-c", "import grpc; print(grpc.__path__[0] + '/..', end='')")
	p.sh("PYTHONPATH='"+libraries+"' make bin/greeter && cat bin/greeter", 0, "with space/.venv/bin/python3")
}

func TestMakeBreaking(t *testing.T) {
	p := initProject(t, "go")
	wantFile(t, ".gitignore", "*.log\n/bin/\n")
	p.sh("make breaking", 2, "no commit HEAD", "Commit it first")
	p.sh("git init -q .. && "+commit, 0) // The project need not be at the top of its repository.
	p.edit(protoFile, "string name = 1;", "string name = 1;\n  string title = 2;")
	p.sh("make breaking && "+commit+" && git tag v1.0.0", 0)

	p.edit(protoFile, "string name = 1;", "string name = 3;")
	p.sh(commit+" && make breaking", 2, protoFile, `field "1" with name "name"`)
	p.sh("make breaking AGAINST=HEAD", 0)
	p.sh("make breaking AGAINST=v9", 2, "no commit v9")
}

func TestInitSaysHowToInstallATool(t *testing.T) {
	root := testtool.Root(t)
	for _, test := range []struct {
		language string
		// programs has the exit status of each program that is on PATH.
		programs map[string]int
		want     []string
	}{
		{"go", nil, []string{"go is not on PATH", "https://go.dev/dl"}},
		{"typescript", map[string]int{"go": 0}, []string{"make is not on PATH", "node is not on PATH", "https://nodejs.org", "apt install npm"}},
		{"typescript", map[string]int{"go": 0, "make": 0, "node": 1, "npm": 0}, []string{"node is too old", "Node 20 or later"}},
		{"python", map[string]int{"go": 0, "make": 0}, []string{"python3 is not on PATH", "Python 3.11 or later", "apt install protobuf-compiler"}},
		{"python", map[string]int{"go": 0, "make": 0, "python3": 1, "protoc": 0}, []string{"python3 is too old"}},
	} {
		t.Run(test.want[0], func(t *testing.T) {
			bin := t.TempDir()
			for program, status := range test.programs {
				if err := os.WriteFile(filepath.Join(bin, program), fmt.Appendf(nil, "#!/bin/sh\nexit %d\n", status), 0o777); err != nil {
					t.Fatal(err)
				}
			}
			t.Setenv("PATH", bin)
			t.Chdir(t.TempDir())
			run(t, "", "init", "--lang", test.language, "--runtime", root, "example.com/a").want(t, 1, test.want...)
			if left := must(os.ReadDir(".")); len(left) > 0 {
				t.Errorf("a refused init left %v", left)
			}
		})
	}
}

func TestInitRefusesALanguageThatItLacks(t *testing.T) {
	t.Chdir(t.TempDir())
	run(t, "", "init", "--lang", "ts", "example.com/a").want(t, 2, "--lang ts: want one of go, typescript, python")
	write(t, "old/go.mod", "module github.com/goplugin/goplugin\n")
	run(t, "", "init", "--lang", "python", "--runtime", "old", "example.com/a").want(t, 2, "it has no sdk/python")
}
