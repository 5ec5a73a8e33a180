package testtool

import (
	"bytes"
	"errors"
	"io/fs"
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
// That is the one in GOPLUGIN_TEST_PYTHON, or else by preference the one that .ci/install-python installs.
func Python(t TB) string {
	t.Helper()
	candidates := []string{pinnedPythonTool(t, "python3"), "python3", "/usr/bin/python3"}
	if chosen := os.Getenv("GOPLUGIN_TEST_PYTHON"); chosen != "" {
		candidates = []string{chosen}
	}
	for _, candidate := range candidates {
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

// PythonPlugin makes the empty directory dir hold all that a plugin needs but its interpreter: the script at source and
// the scripts beside it, the code for every .proto file under protoDir, and the runtime. It returns the executable.
func PythonPlugin(t TB, dir, protoDir, source string) string {
	t.Helper()
	python := Python(t)
	args := []string{
		"-I", protoDir, "-I", filepath.Join(Root(t), "proto"), "--plugin=protoc-gen-goplugin=" + Generator(t),
		"--python_out=" + dir, "--pyi_out=" + dir, "--goplugin_out=" + dir, "--goplugin_opt=lang=python",
	}
	walkErr := fs.WalkDir(os.DirFS(protoDir), ".", func(name string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(name, ".proto") {
			args = append(args, name)
		}
		return err
	})
	if err := errors.Join(walkErr, os.CopyFS(dir, os.DirFS(PythonRuntime(t))), copyScripts(filepath.Dir(source), dir, python)); err != nil {
		t.Fatalf("prepare the Python plugin %s: %v", source, err)
	}
	Run(t, "", PythonProtoc(t), args...)
	// An installer compiles a package too. A plugin in a sandbox could not store what it compiled.
	Run(t, "", python, "-m", "compileall", "-q", dir)
	return filepath.Join(dir, filepath.Base(source))
}

// copyScripts copies the Python files of a directory, and makes each one name the interpreter in its first line.
func copyScripts(from, to, python string) error {
	scripts, err := fs.Glob(os.DirFS(from), "*.py")
	if err != nil {
		return err
	}
	for _, name := range scripts {
		text, err := os.ReadFile(filepath.Join(from, name))
		if err != nil {
			return err
		}
		if bytes.HasPrefix(text, []byte("#!")) {
			_, text, _ = bytes.Cut(text, []byte("\n"))
		}
		if err := os.WriteFile(filepath.Join(to, name), append([]byte("#!"+python+"\n"), text...), 0o777); err != nil {
			return err
		}
	}
	return nil
}

// pinnedPythonTool follows the links to the environment, which a sandbox would not hold.
func pinnedPythonTool(t TB, program string) string {
	t.Helper()
	prefix := filepath.Join(Root(t), ".bin", "python")
	if resolved, err := filepath.EvalSymlinks(prefix); err == nil {
		prefix = resolved
	}
	return filepath.Join(prefix, "bin", program)
}

// pythonTool looks for a program beside the interpreter, and then on PATH.
func pythonTool(t TB, program string) string {
	t.Helper()
	if path, err := exec.LookPath(filepath.Join(filepath.Dir(Python(t)), program)); err == nil {
		return path
	}
	return Require(t, program)
}
