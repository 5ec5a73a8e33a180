package behaviour

import (
	"path/filepath"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// Language is one implementation of the suite's plugin.
type Language struct {
	Name string
	// Build returns the plugin's executable, whose directory has all that the plugin needs. It may use
	// dir, which is empty. Without the language's toolchain it skips the test, or fails it when CI=true.
	Build func(t testtool.TB, dir string) string
	// GuardsStdout means that the runtime takes over stdout when it is imported, so that even
	// what a program prints before it serves cannot break the handshake. Go has no such moment.
	GuardsStdout bool
	// LanesNeedLinux means that every call takes gRPC on other systems.
	LanesNeedLinux bool
}

// Languages lists every implementation.
var Languages = []Language{
	{Name: "go", Build: buildReference},
	{Name: "typescript", Build: buildTypeScript, GuardsStdout: true},
	{Name: "python", Build: buildPython("plain_plugin.py"), GuardsStdout: true, LanesNeedLinux: true},
	{Name: "python-async", Build: buildPython("async_plugin.py"), GuardsStdout: true, LanesNeedLinux: true},
}

func buildReference(t testtool.TB, dir string) string {
	t.Helper()
	path := filepath.Join(dir, "reference")
	testtool.Run(t, testtool.Root(t), "go", "build", "-o", path, "./internal/behaviour/reference")
	return path
}

func buildTypeScript(t testtool.TB, dir string) string {
	t.Helper()
	root := testtool.Root(t)
	return testtool.TypeScriptPlugin(t, dir, filepath.Join(root, "internal/behaviour/proto"), filepath.Join(root, "sdk/typescript/test/behaviour/plugin.ts"))
}

func buildPython(script string) func(testtool.TB, string) string {
	return func(t testtool.TB, dir string) string {
		t.Helper()
		root := testtool.Root(t)
		return testtool.PythonPlugin(t, dir, filepath.Join(root, "internal/behaviour/proto"), filepath.Join(root, "sdk/python/tests/behaviour", script))
	}
}
