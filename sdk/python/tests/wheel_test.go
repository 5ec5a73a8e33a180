//go:build unix

package tests

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// TestWheel installs the wheel and numpy in empty environments, with the newest libraries from PyPI.
func TestWheel(t *testing.T) {
	if os.Getenv("GOPLUGIN_TEST_PYPI") == "" {
		t.Skip("it needs PyPI: run make -C sdk/python test-wheel")
	}
	python, dist := testtool.Python(t), t.TempDir()
	testtool.Run(t, "..", "make", "wheel", "OUT="+dist, "PYTHON="+python)
	wheel := filepath.Join(dist, "goplugin-0.0.0-py3-none-any.whl")
	testtool.Run(t, dist, python, "-m", "pip", "install", "--target", "uv", "uv")
	uv := filepath.Join(dist, "uv", "bin", "uv")

	for name, commands := range map[string][][]string{
		"pip": {{python, "-m", "venv", "venv"}, {"venv/bin/python3", "-m", "pip", "install", wheel, "numpy"}},
		"uv":  {{uv, "venv", "--python", python, "venv"}, {uv, "pip", "install", "--python", "venv", wheel, "numpy"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for _, command := range commands {
				testtool.Run(t, dir, command[0], command[1:]...)
			}
			script := testtool.PythonPlugin(t, t.TempDir(), protoDir, "probe/probe_plugin.py")
			// Only the installed runtime may be found.
			must(t, os.RemoveAll(filepath.Join(filepath.Dir(script), "goplugin")))
			p := launch(t, filepath.Join(dir, "venv", "bin", "python3"), goplugin.WithArgs(script))
			equal(t, "numpy's sum", p.do(t, &message{Op: "sum_natively", Number: 100}).GetNumber(), 4950)
			t.Run("streams", p.testStreams)
			t.Run("handles", p.testHandles)
			t.Run("process", p.testProcess)
			must(t, p.Close())
		})
	}
}
