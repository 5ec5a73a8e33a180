//go:build unix

package inuse_test

import (
	"archive/zip"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/discovery"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/pluginset"
)

// The address ends in the program's whole name, as a repository's does.
const address = "example.com/acme/acme-store"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newMirror returns a directory that has a release of the Python plugin in testdata.
func newMirror(t *testing.T) string {
	source, mirror := t.TempDir(), t.TempDir()
	script := testtool.PythonPlugin(t, source, filepath.Join(testtool.Root(t), "examples", "proto"), "testdata/acme-store.py")
	must(t, os.Rename(script, filepath.Join(source, "acme-store")))
	must(t, os.WriteFile(filepath.Join(source, "late.py"), []byte("GREETING = 'Hello'"), 0o644))
	must(t, os.MkdirAll(filepath.Join(mirror, address), 0o755))
	file, err := os.Create(filepath.Join(mirror, address, "acme-acme-store_1.0.0_"+runtime.GOOS+"_"+runtime.GOARCH+".zip"))
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(source)), archive.Close(), file.Close()))
	return mirror
}

func TestACallThatImportsLateOutlastsARemoval(t *testing.T) {
	ctx, root := t.Context(), t.TempDir()
	installer := install.Installer{
		Dir: filepath.Join(root, "plugins"), LockFile: filepath.Join(root, "goplugin.lock"), Prefix: "acme-",
		From: newMirror(t), Offline: true, Logger: slog.New(slog.DiscardHandler),
	}
	installed, err := installer.Install(ctx, address)
	must(t, err)
	set, err := pluginset.Open(ctx, pluginset.Config[greetv1plugin.Greeter]{
		Finder:   discovery.Finder{Prefix: installer.Prefix, Dirs: []string{installer.Dir}},
		LockFile: installer.LockFile, Launch: greetv1plugin.LaunchGreeter, Watch: true,
	})
	must(t, err)
	defer func() { must(t, set.Close()) }()
	greeter, err := set.Get(ctx, "store")
	must(t, err)

	path := filepath.Join(root, "pipe")
	must(t, unix.Mkfifo(path, 0o600))
	greeting := make(chan string, 1)
	go func() {
		response, err := greeter.Greet(ctx, &greetv1.GreetRequest{Name: path})
		greeting <- cmp.Or(response.GetGreeting(), fmt.Sprint(err))
	}()
	pipe, err := os.OpenFile(path, os.O_WRONLY, 0) // This waits until the call has begun.
	must(t, err)
	_, err = installer.Remove(ctx, "store")
	must(t, errors.Join(err, pipe.Close()))
	if got := <-greeting; got != "Hello" {
		t.Errorf("the call ended with %q, want Hello", got)
	}
	if _, _, err := greetv1plugin.LaunchGreeter(ctx, installed[0].Path); !strings.Contains(fmt.Sprint(err), "has been removed") {
		t.Errorf("launching the removed plugin returned %v, want a refusal", err)
	}

	must(t, set.Close())
	_, err = installer.Install(ctx)
	must(t, err)
	if _, err := os.Stat(filepath.Join(installer.Dir, "example.com")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the plugin's files outlast both its process and the next install: %v", err)
	}
}
