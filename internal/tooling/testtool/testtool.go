// Package testtool finds the programs that tests run. Those written in Go are
// built at their pinned versions on first use, and kept in the Go build cache.
package testtool

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

const module = "github.com/goplugin/goplugin"

// TB is the part of testing.TB that this package uses.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Root returns the directory of the goplugin module. It works from any module
// that requires it.
func Root(t TB) string {
	t.Helper()
	return ask(t, "", "list", "-m", "-f", "{{.Dir}}", module)
}

// Generator returns the path of protoc-gen-goplugin, built from this checkout.
func Generator(t TB) string {
	t.Helper()
	return tool(t, ".", "protoc-gen-goplugin")
}

// ProtocGenGo returns the path of protoc-gen-go.
func ProtocGenGo(t TB) string {
	t.Helper()
	return tool(t, ".", "protoc-gen-go")
}

// ProtocGenGoGRPC returns the path of protoc-gen-go-grpc.
func ProtocGenGoGRPC(t TB) string {
	t.Helper()
	return tool(t, "tools/grpc", "protoc-gen-go-grpc")
}

// Buf returns the path of buf. Its first build takes a few minutes.
func Buf(t TB) string {
	t.Helper()
	return tool(t, "tools/buf", "buf")
}

// Staticcheck returns the path of staticcheck.
func Staticcheck(t TB) string {
	t.Helper()
	return tool(t, "tools/lint", "staticcheck")
}

// APIDiff returns the path of apidiff.
func APIDiff(t TB) string {
	t.Helper()
	return tool(t, "tools/apidiff", "apidiff")
}

// Require returns the path of a program on PATH. Without it the test is
// skipped, unless CI=true: there a missing program must not pass unnoticed.
func Require(t TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	switch {
	case err == nil:
	case os.Getenv("CI") == "true":
		t.Fatalf("CI must install %s: %v", program, err)
	default:
		t.Skipf("install %s to run this test: %v", program, err)
	}
	return path
}

// Run runs a program in dir and returns its standard output. If the program
// fails, so does the test, with all that it printed.
func Run(t TB, dir, program string, args ...string) string {
	t.Helper()
	out, err := run(dir, program, args...)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return out
}

func run(dir, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s%s", filepath.Base(program), strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), nil
}

// tool builds a tool of the module in moduleDir, which is relative to Root.
func tool(t TB, moduleDir, name string) string {
	t.Helper()
	return ask(t, filepath.Join(Root(t), moduleDir), "tool", "-n", name)
}

// answers holds a func() (string, error) for each question put to ask.
var answers sync.Map

// ask runs the go command once for the life of the process.
func ask(t TB, dir string, args ...string) string {
	t.Helper()
	answer, _ := answers.LoadOrStore(fmt.Sprint(dir, args), sync.OnceValues(func() (string, error) {
		return run(dir, "go", args...)
	}))
	out, err := answer.(func() (string, error))()
	if err != nil {
		t.Fatalf("%v", err)
	}
	return strings.TrimSpace(out)
}
