package testtool

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// pythonProbe succeeds in an interpreter that can run the Python runtime.
const pythonProbe = "import sys, grpc, google.protobuf, cryptography; sys.exit(sys.version_info < (3, 11))"

// pythons holds a func() bool for each interpreter that has been probed.
var pythons sync.Map

// Python returns the path of an interpreter that has grpcio, protobuf and cryptography.
// It prefers the one that .ci/install-python installs.
func Python(t TB) string {
	t.Helper()
	for _, candidate := range []string{pinnedPythonTool(t, "python3"), "python3", "/usr/bin/python3"} {
		path, err := exec.LookPath(candidate)
		if err != nil {
			continue
		}
		suitable, _ := pythons.LoadOrStore(path, sync.OnceValue(func() bool {
			_, err := run("", path, "-c", pythonProbe)
			return err == nil
		}))
		if suitable.(func() bool)() {
			return path
		}
	}
	const missing = "no Python 3.11 or later has grpcio, protobuf and cryptography: run .ci/install-python"
	if os.Getenv("CI") == "true" {
		t.Fatalf(missing)
	}
	t.Skipf(missing)
	return ""
}

// PythonProtoc returns the path of the protoc that was installed with [Python], or else of the one on PATH.
// Python's protobuf refuses code from a protoc that is newer than itself.
func PythonProtoc(t TB) string {
	t.Helper()
	return pythonTool(t, "protoc")
}

// Mypy returns the path of mypy.
func Mypy(t TB) string {
	t.Helper()
	return pythonTool(t, "mypy")
}

// Ruff returns the path of ruff.
func Ruff(t TB) string {
	t.Helper()
	return pythonTool(t, "ruff")
}

// PythonRuntime returns the directory that holds this checkout's Python package, goplugin.
func PythonRuntime(t TB) string {
	t.Helper()
	return filepath.Join(Root(t), "sdk", "python", "src")
}

// PythonEnv returns the variables under which python3 is [Python], and imports from dirs and from [PythonRuntime].
func PythonEnv(t TB, dirs ...string) []string {
	t.Helper()
	const separator = string(os.PathListSeparator)
	return []string{
		"PATH=" + filepath.Dir(Python(t)) + separator + os.Getenv("PATH"),
		"PYTHONPATH=" + strings.Join(append(dirs[:len(dirs):len(dirs)], PythonRuntime(t)), separator),
	}
}

func pinnedPythonTool(t TB, program string) string {
	t.Helper()
	return filepath.Join(Root(t), ".bin", "python", "bin", program)
}

// pythonTool looks for a program beside the interpreter, and then on PATH.
func pythonTool(t TB, program string) string {
	t.Helper()
	if path, err := exec.LookPath(filepath.Join(filepath.Dir(Python(t)), program)); err == nil {
		return path
	}
	return Require(t, program)
}
