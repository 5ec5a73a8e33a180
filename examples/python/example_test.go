// Package python holds plugins in Python, and their tests.
package python

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	secretsv1 "github.com/goplugin/goplugin/examples/gen/secrets/v1"
	"github.com/goplugin/goplugin/examples/gen/secrets/v1/secretsv1plugin"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestGreeterHasFewerThan15Lines(t *testing.T) {
	if lines := strings.Count(read(t, "greeter/greeter.py"), "\n"); lines >= 15 {
		t.Errorf("greeter.py has %d lines", lines)
	}
}

// TestReadme runs the README's commands, and so the greeter and the store under their real hosts.
func TestReadme(t *testing.T) {
	commands := regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(read(t, "README.md"))[1]
	shell := exec.Command(testtool.Require(t, "sh"), "-ec", commands+`echo "$dir"`)
	testtool.PythonProtoc(t)
	shell.Dir = testtool.Root(t)
	shell.Env = append(os.Environ(), "TMPDIR="+t.TempDir(), "PATH="+filepath.Dir(testtool.Python(t))+":"+os.Getenv("PATH"))
	output, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	for _, want := range []string{"Hello from Python, Grace!", "protocol version 2\n", "\n  db-tuesday\n", "stored a backup"} {
		if !strings.Contains(string(output), want) {
			t.Errorf("the output lacks %q:\n%s", want, output)
		}
	}

	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	data, signature := []byte("the data of logs"), hmac.New(sha256.New, []byte("correct horse"))
	signature.Write(data)
	if got, want := read(t, filepath.Join(lines[len(lines)-1], "backups", "logs.backup")), string(signature.Sum(data)); got != want {
		t.Errorf("the backup holds %q, want the data and its signature, %q", got, want)
	}
}

type passwords map[string]string

func (p passwords) Get(_ context.Context, req *secretsv1.GetRequest) (*secretsv1.GetResponse, error) {
	return &secretsv1.GetResponse{Value: p[req.GetName()]}, nil
}

func TestAsyncGreeter(t *testing.T) {
	dir := t.TempDir()
	path := testtool.PythonPlugin(t, dir, "../proto", "greeter/async_greeter.py")
	testtool.Run(t, "", testtool.PythonProtoc(t), "--plugin=protoc-gen-goplugin="+testtool.Generator(t),
		"--python_out="+dir, "--goplugin_out=lang=python:"+dir, "-I", "../proto/secrets/v1", "secrets.proto")
	greeter, plugin, err := greetv1plugin.LaunchGreeter(t.Context(), path,
		goplugin.WithHostServices(secretsv1plugin.BindSecrets(passwords{"password": "swordfish"})))
	if err != nil {
		t.Fatal(err)
	}
	reply, err := greeter.Greet(t.Context(), &greetv1.GreetRequest{Name: "Ada"})
	if want := "Hello, Ada! The password is swordfish."; err != nil || reply.GetGreeting() != want {
		t.Errorf("Greet = %q, %v; want %q", reply.GetGreeting(), err, want)
	}
	if err := plugin.Close(); err != nil {
		t.Errorf("Close: %v", err)
	}
}
