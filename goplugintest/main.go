package goplugintest

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// registered is set by Main before any test runs.
var registered map[string]func()

// Main lets the test binary act as plugins. Call it from TestMain, with each plugin's
// main function under the file name that it is to have:
//
//	func TestMain(m *testing.M) {
//		goplugintest.Main(m, map[string]func(){"greeter": main})
//	}
//
// When the binary is started under one of those names, Main runs that function and
// exits. Otherwise Main runs the tests and returns, and TestMain should then return too.
func Main(m *testing.M, plugins map[string]func()) {
	name := strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe")
	if main, ok := plugins[name]; ok {
		main()
		os.Exit(0)
	}
	// If a host started this process as a plugin, running the tests would launch more copies, without end.
	if os.Getenv(handshake.EnvHost)+os.Getenv(handshake.EnvVersions)+os.Getenv(handshake.EnvDescribe) != "" {
		fmt.Fprintf(os.Stderr, "goplugintest: the test binary was launched as a plugin named %q, but Main has only %q; launch the path from goplugintest.Executable\n",
			name, slices.Sorted(maps.Keys(plugins)))
		os.Exit(1)
	}
	// A program that is built with the race detector otherwise sleeps for a second as it exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE")) // Setenv fails only for an invalid name.
	registered = maps.Clone(plugins)
	m.Run()
}

// Executable returns the path of a program that runs the plugin that was given to
// [Main] under a name. The file has that name, and is alone in a directory that is
// removed when the test ends.
func Executable(tb testing.TB, name string) string {
	tb.Helper()
	if _, ok := registered[name]; !ok {
		tb.Fatalf("goplugintest: no plugin is named %q; call goplugintest.Main(m, map[string]func(){%[1]q: main}) from TestMain", name)
	}
	path, err := install(filepath.Join(tb.TempDir(), name))
	if err != nil {
		tb.Fatalf("goplugintest: %v", err)
	}
	return path
}

func install(path string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if runtime.GOOS != "windows" {
		return path, os.Symlink(self, path)
	}
	// Windows gets a copy: a symbolic link needs a privilege there, and a hard link to a running program cannot be removed.
	path += ".exe"
	return path, copyFile(path, self)
}

func copyFile(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }() // The file was only read, so closing it cannot lose data.
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
