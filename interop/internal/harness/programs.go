package harness

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// Self returns the test binary, which TestMain turns into a plugin or a host when asked.
func Self(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	Must(t, err)
	return path
}

// Peer returns a program of interop/peers. It is built once, and kept in the Go build cache.
func Peer(t *testing.T, name string) string {
	t.Helper()
	return strings.TrimSpace(testtool.Run(t, filepath.Join(testtool.Root(t), "interop"), "go", "tool", "-n", name))
}

// Installed returns a program that .ci/install-interop links into .bin, or else the program of that name on PATH.
func Installed(t *testing.T, name string) string {
	t.Helper()
	if path, err := exec.LookPath(filepath.Join(testtool.Root(t), ".bin", name)); err == nil {
		return path
	}
	return testtool.Require(t, name)
}

// Python returns an interpreter that has the packages of examples/python.
func Python(t *testing.T) string {
	t.Helper()
	// Debian installs them for its own interpreter, which may not be the first on PATH.
	for _, name := range []string{cmp.Or(os.Getenv("PYTHON"), "python3"), "/usr/bin/python3"} {
		if path, err := exec.LookPath(name); err == nil && exec.Command(path, "-c", "import grpc, google.protobuf, cryptography").Run() == nil {
			return path
		}
	}
	const missing = "no Python has grpcio, protobuf and cryptography; install them, or set PYTHON"
	if os.Getenv("CI") == "true" {
		t.Fatal(missing)
	}
	t.Skip(missing)
	return ""
}
