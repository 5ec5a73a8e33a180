package cli_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/cli"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
		t.Fatal(err)
	}
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s has:\n%s%v\nwant:\n%s", path, got, err, want)
	}
}

func TestLock(t *testing.T) {
	t.Chdir(t.TempDir())
	lock := func(args ...string) result {
		return run(t, "", append([]string{"lock", "--dir", "a", "--dir", "b", "--prefix", "acme-", "--platform", "linux_amd64"}, args...)...)
	}
	entry := func(plugin, content string) string {
		return fmt.Sprintf("%s linux_amd64 sha256:%x\n", plugin, sha256.Sum256([]byte(content)))
	}
	write(t, "b/example.com/acme/dns/1.0.0/linux_amd64/acme-dns-v1.0.0", "")
	lock().want(t, 1, "no executable in a, b is named acme-NAME", "passed over", "it has acme-dns-v1.0.0")
	write(t, "a/acme-store_v1.0.0", "one")
	write(t, "b/acme-store_v1.0.0", "hidden")
	lock("--verify").want(t, 1, "create the lock file with goplugin lock")
	lock().want(t, 0, "locked    "+entry("store 1.0.0", "one"), "shadowed")
	first := "goplugin-lock 1\n" + entry("store 1.0.0", "one")
	wantFile(t, "goplugin.lock", first)

	write(t, "b/acme-store_v1.1.0", "two")
	lock().wantStdout(t, "verified  "+entry("store 1.0.0", "one"))
	write(t, "a/acme-mail", "mail")
	lock("--verify").want(t, 1, "FAILED    plugin mail: not in the lock file", "verified  store")
	lock("--verify", "store").want(t, 0)

	write(t, "a/acme-store_v1.0.0", "changed")
	lock().want(t, 1, "checksum mismatch", "1 of 2 plugins failed; goplugin.lock was not changed")
	got := decode[struct {
		OK      bool
		Plugins []map[string]string
	}](t, lock("--json", "--verify", "store").want(t, 1).stdout)
	if got.OK || len(got.Plugins) != 1 || got.Plugins[0]["status"] != "failed" || got.Plugins[0]["error"] == "" {
		t.Errorf("JSON: %+v, want one plugin that failed, with its error", got)
	}
	wantFile(t, "goplugin.lock", first)

	lock("--upgrade", "store@~1.0").want(t, 0, entry("store 1.0.0", "changed"))
	lock("store@^1.1", "mail").want(t, 0)
	wantFile(t, "goplugin.lock", "goplugin-lock 1\n"+entry("mail -", "mail")+entry("store 1.1.0", "two"))

	if err := os.Remove("a/acme-mail"); err != nil {
		t.Fatal(err)
	}
	lock("--verify").want(t, 1, "plugin mail", "not installed")

	write(t, "goplugin.lock", first+"=======\n")
	lock("--upgrade").want(t, 1, "goplugin.lock:3: this is a merge conflict")
	wantFile(t, "goplugin.lock", first+"=======\n")
}

func TestLockTellsBuildsApart(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "bin/store_v1.2.0+b1", "b1")
	write(t, "bin/store_v1.2.0+b2", "b2")
	for _, build := range []string{"b2", "b1"} {
		run(t, "", "lock", "--dir", "bin", "--platform", "linux_amd64", "store@1.2.0+"+build).want(t, 0)
		wantFile(t, "goplugin.lock", fmt.Sprintf("goplugin-lock 1\nstore 1.2.0+%s linux_amd64 sha256:%x\n", build, sha256.Sum256([]byte(build))))
	}
	run(t, "", "lock", "--dir", "bin", "--platform", "linux_amd64", "--verify", "store@1.2.0+b2").want(t, 1, "which has version 1.2.0+b1")
}

// lockIn installs files in a new working directory, and returns a function that locks them.
func lockIn(t *testing.T, files ...string) func(args ...string) result {
	t.Helper()
	t.Chdir(t.TempDir())
	for _, file := range files {
		write(t, "bin/"+file, file)
	}
	return func(args ...string) result {
		return run(t, "", append([]string{"lock", "--dir", "bin", "--platform", "linux_amd64"}, args...)...)
	}
}

func TestInterruptedLockWritesNothing(t *testing.T) {
	lockIn(t, "s_v1.0.0")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	status := cli.Run(ctx, []string{"lock", "--dir", "bin", "--platform", "linux_amd64"}, nil, io.Discard, io.Discard)
	if _, err := os.Stat("goplugin.lock"); status != 130 || err == nil {
		t.Errorf("exit status %d, and the lock file's Stat gave %v; want 130 and no file", status, err)
	}
}

func TestLockWarnsOfLikelyMistakes(t *testing.T) {
	lock := lockIn(t, "a-s_v1.0.0", "a-s_v2.0.0.exe", "a-t_v1.x", "a-u_v1.0.0_linux_amd64", "a-fine")
	lock("--prefix", "a-").want(t, 0, "a-s_v2.0.0.exe is not for linux_amd64", "a-t_v1.x does not end in a version", "named u_v1.0.0_linux_amd64, with no version")
	lock("--prefix", "a-", "s").want(t, 0, "a-s_v2.0.0.exe is not for linux_amd64")
	if got := lock("--prefix", "a-", "fine").want(t, 0); got.stderr != "" {
		t.Errorf("got warnings about other plugins, want none:\n%s", got.stderr)
	}
	lock("--prefix", "a", "--file", "other.lock").want(t, 0, "named -s; the prefix should probably be a-")
	lock("--prefix", "a-", "--dir", "nope").want(t, 0, "the directory nope does not exist")
	lock("--platform", "linux/amd64").want(t, 2, "such as linux_amd64")
}

func TestLockConstraints(t *testing.T) {
	lock := lockIn(t, "s_v1.1.0", "s_v1.2.9", "s_v1.4.0", "x.io/a/m/1.0.0/linux_amd64/m", "x.io/a/m/2.0.0/linux_amd64/m")
	lock("--upgrade", "s@<1.3", "s@>=1.2").want(t, 0, "s 1.2.9")
	lock("--upgrade", "s@1.4 || 1.1", "s@<1.3", "s").want(t, 0, "s 1.1.0")
	lock("s@<1.2", "s@>=1.3").want(t, 1, `meets "<1.2, >=1.3" is not installed`)
	if got := lock("--upgrade", "m@<2", "a/m@>=1").want(t, 0, "x.io/a/m 1.0.0"); strings.Contains(got.stdout, "m 2.0.0") {
		t.Errorf("two names of one plugin gave:\n%swant only 1.0.0", got.stdout)
	}
	lock("s@1.2-1.4").want(t, 0, "s 1.2.9", "a range needs spaces, as in '1.2 - 1.4'")
	lock("s@1.2.0-1.4.0").want(t, 1, "a range needs spaces, as in '1.2.0 - 1.4.0'")
	if got := lock("--upgrade", "s@1.2 - 1.4").want(t, 0, "s 1.4.0"); got.stderr != "" {
		t.Errorf("a proper range gave a warning, want none:\n%s", got.stderr)
	}
}
