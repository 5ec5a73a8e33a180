//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/sandbox"
)

func init() {
	attempts["read-a-byte"] = func(path string, _ int) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(second(file.Read(make([]byte, 1))), file.Close())
	}
	questions["glob"] = func(_ context.Context, req *probev1.Message) (string, error) {
		paths, err := filepath.Glob(req.GetText())
		return strings.Join(paths, " "), err
	}
	// A seeker exits with status 3 if the file in its arguments does not exist for it.
	roles["seeker"] = func() {
		if _, err := os.ReadFile(os.Args[1]); errors.Is(err, fs.ErrNotExist) {
			os.Exit(3)
		}
	}
}

func TestWhatIsAlwaysThere(t *testing.T) {
	dir := shortDir(t)
	writeFile(t, dir, "file")
	t.Chdir(dir)
	r := launch(t, confined(t, sandbox.Policy{}))
	for _, path := range []string{"/dev/zero", "/dev/random", "/dev/urandom", "/etc/localtime", "/usr/share/zoneinfo/UTC", "/etc/ld.so.cache"} {
		if _, err := os.Stat(path); err == nil { // A small system may lack the file.
			r.expect(t, "read-a-byte", path, "")
		}
	}
	r.expectDenied(t, "write", "/dev/zero", 0)
	r.expect(t, "glob", "*", "")
	launch(t, confined(t, sandbox.Policy{Read: []string{dir}})).expect(t, "glob", "*", "file")

	control := launch(t)
	control.expect(t, "write", "/dev/zero", "")
	control.expect(t, "glob", "*", "file")
}

func TestChildrenAreConfinedAlike(t *testing.T) {
	secret := writeFile(t, t.TempDir(), "secret")
	seek := func(opts ...goplugin.LaunchOption) error {
		return second(launch(t, append(opts, goplugin.WithArgs(secret))...).do("run", "seeker", 0))
	}
	expectError(t, seek(confined(t, sandbox.Policy{Subprocesses: true})), "exit status 3")
	must(t, seek(confined(t, sandbox.Policy{Subprocesses: true, Read: []string{secret}})))
	must(t, seek())
}

func TestSubprocessesGrantsTheSystemsTools(t *testing.T) {
	const tool = "/bin/true"
	if _, err := os.Stat(tool); err != nil {
		t.Skipf("this machine lacks the tool: %v", err)
	}
	launch(t, confined(t, sandbox.Policy{})).expectDenied(t, "read-a-byte", tool, 0)
	_, err := launch(t, confined(t, sandbox.Policy{Subprocesses: true})).do("replace", tool, 0)
	expectError(t, err, "crashed: exit status 0")
}
