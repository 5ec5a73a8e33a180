package cli_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"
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
