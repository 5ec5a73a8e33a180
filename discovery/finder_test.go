package discovery_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
)

const platform = "linux_amd64"

// install makes a directory of executables, each holding its own name.
func install(t *testing.T, names ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range names {
		write(t, filepath.Join(dir, name), name)
	}
	return dir
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o755))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needUnix(t *testing.T) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("needs Unix permissions and links")
	}
}

func wantError(t *testing.T, err, target error, parts ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Fatalf("got %v, want an error that is %v", err, target)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}

func newFinder(dirs ...string) (discovery.Finder, *bytes.Buffer) {
	log := new(bytes.Buffer)
	return discovery.Finder{Prefix: "acme-", Dirs: dirs, Platform: platform, Logger: slog.New(slog.NewJSONHandler(log, nil))}, log
}

func lockAll(t *testing.T, finder discovery.Finder, names ...string) *discovery.Lock {
	t.Helper()
	finder.Lock = new(discovery.Lock)
	for _, name := range names {
		_, err := finder.Record(name, "")
		must(t, err)
	}
	return finder.Lock
}

func TestList(t *testing.T) {
	finder, _ := newFinder(install(t,
		"acme-store", "acme-store_v1.9.0", "acme-store_v1.10.0", "acme-store_v2.0.0-rc.1", "acme-store_v3.0.0.exe",
		"acme-store_v1.9.0.sha256", "acme-my_vault_v0.3_x5", "acme-", "other-store", "acme-dir/file", "sub/acme-deep",
		"example.com/acme/dns/1.0.0/linux_amd64/acme-dns_v1.0.0_x5", "example.com/acme/dns/1.0.0/linux_amd64/LICENSE",
		"example.com/acme/dns/1.1.0/linux_amd64/acme-dns", "example.com/acme/dns/2.0.0/darwin_arm64/acme-dns",
		"example.com/acme/dns/latest/linux_amd64/acme-dns", "example.com/acme/dns/index.json",
	), filepath.Join(t.TempDir(), "missing"))
	for platform, want := range map[string]string{
		"linux_amd64":   "[example.com/acme/dns 1.1.0 example.com/acme/dns 1.0.0 my_vault 0.3.0 store 1.10.0 store 1.9.0 store 2.0.0-rc.1 store]",
		"windows_amd64": "[store 3.0.0]",
	} {
		finder.Platform = platform
		if got, err := finder.List(); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: List = %v, %v\nwant %s", platform, got, err, want)
		}
	}
}

func TestConstraints(t *testing.T) {
	finder, _ := newFinder(
		install(t, "acme-store", "acme-store_v0.4.0", "acme-store_v0.9.0", "acme-store_v1.2.0", "acme-store_v1.2.7"),
		install(t, "acme-store_v1.10.0", "acme-store_v2.0.0", "acme-store_v3.0.0-rc.1"),
	)
	for constraint, want := range map[string]string{
		"": "2.0.0", "*": "2.0.0", "1.2.0": "1.2.0", "v1.2.0": "1.2.0", "^1.2": "1.10.0", "~1.2": "1.2.7", ">= 1, < 1.5": "1.2.7",
		">= 3.0.0-0": "3.0.0-rc.1", "~> 1.2": "1.10.0", "~>0.4": "0.9.0", "~> 1.2.0": "1.2.7", "~> 1.2, != 1.10.0": "1.2.7",
	} {
		if got, err := finder.Find("store", constraint); err != nil || got.Version != want {
			t.Errorf("Find(%q) = %v, %v, want %s", constraint, got, err, want)
		}
	}
	_, err := finder.Find("store", "^4")
	wantError(t, err, discovery.ErrNotFound, `plugin store: a version that meets "^4" is not installed`, "acme-store_v2.0.0 has version 2.0.0")
	_, err = finder.Find("store", "newest")
	wantError(t, err, nil, `"newest" is not a version constraint`)
}

func TestShortNames(t *testing.T) {
	finder, _ := newFinder(install(t,
		"example.com/acme/dns/1.0.0/linux_amd64/acme-dns", "example.com/other/dns/2.0.0/linux_amd64/acme-dns",
		"example.com/acme/mail/1.0.0/linux_amd64/acme-mail",
	))
	for name, want := range map[string]string{"mail": "example.com/acme/mail", "other/dns": "example.com/other/dns"} {
		if got, err := finder.Find(name, ""); err != nil || got.Name != want {
			t.Errorf("Find(%q) = %v, %v, want %s", name, got, err, want)
		}
	}
	_, err := finder.Find("dns", "")
	wantError(t, err, nil, "ambiguous; use example.com/acme/dns or example.com/other/dns")
	_, err = finder.Find("ail", "")
	wantError(t, err, discovery.ErrNotFound)
}

func TestNearMissesAreExplained(t *testing.T) {
	needUnix(t)
	dir := install(t, "acme-plain", "acme-typo_v1.2.3.4", "acme-win.exe",
		"example.com/acme/mac/1.0.0/darwin_arm64/acme-mac", "example.com/acme/zip/acme-zip_1.0.0_linux_amd64.zip")
	must(t, os.Chmod(filepath.Join(dir, "acme-plain"), 0o644))
	must(t, os.Symlink("gone", filepath.Join(dir, "acme-link")))
	finder, _ := newFinder(dir)
	for name, want := range map[string]string{
		"plain": "chmod +x", "typo": "does not end in a version", "win": "is not for linux_amd64", "link": "no such file",
		"mac": "no build for linux_amd64", "zip": "unpack it", "absent": "install it as acme-absent_vX.Y.Z",
	} {
		_, err := finder.Find(name, "")
		wantError(t, err, discovery.ErrNotFound, want)
	}
}

func TestLinksAreFollowed(t *testing.T) {
	needUnix(t)
	cache, dir := install(t, "acme/dns/1.0.0/linux_amd64/acme-dns", "program"), t.TempDir()
	must(t, os.Symlink(cache, filepath.Join(dir, "example.com")))
	must(t, os.Symlink(filepath.Join(cache, "program"), filepath.Join(dir, "acme-store")))
	must(t, os.Symlink(".", filepath.Join(dir, "loop")))
	finder, _ := newFinder(dir)
	if got, err := finder.List(); err != nil || fmt.Sprint(got) != "[example.com/acme/dns 1.0.0 store]" {
		t.Errorf("List = %v, %v", got, err)
	}
	finder.Dirs = []string{filepath.Join(dir, "acme-store")}
	_, err := finder.List()
	wantError(t, err, nil, "not a directory")
}

func TestWorkingDirectoryIsSearchedOnlyIfAsked(t *testing.T) {
	t.Chdir(install(t, "acme-store"))
	for _, dirs := range [][]string{nil, {""}} {
		finder, _ := newFinder(dirs...)
		_, err := finder.Find("store", "")
		wantError(t, err, discovery.ErrNotFound, "no directory to search")
	}
	finder, _ := newFinder(".")
	if p, err := finder.Find("store", ""); err != nil || !filepath.IsAbs(p.Path) {
		t.Errorf("Find = %q, %v, want an absolute path", p.Path, err)
	}
}

func TestNothingIsRun(t *testing.T) {
	needUnix(t)
	dir := t.TempDir()
	write(t, filepath.Join(dir, "acme-store"), "#!/bin/sh\ntouch \"$0.ran\"\n")
	finder, _ := newFinder(dir)
	finder.Lock = lockAll(t, finder, "store")
	_, err := finder.Find("store", "")
	must(t, err)
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the plugin was run: %v", entries)
	}
}

func TestShadowing(t *testing.T) {
	first, second := install(t, "acme-store_v1.0.0"), install(t, "acme-store_v1.0.0", "acme-store_v0.9.0")
	finder, log := newFinder(first, second, first)
	winner := filepath.Join(first, "acme-store_v1.0.0")
	list, err := finder.List()
	must(t, err)
	var by []string
	for _, p := range list {
		by = append(by, p.ShadowedBy)
	}
	if want := []string{"", winner, ""}; !slices.Equal(by, want) {
		t.Errorf("shadowed by %q, want %q", by, want)
	}
	if p, err := finder.Find("store", ""); err != nil || p.Path != winner || strings.Count(log.String(), "shadowed") != 1 {
		t.Errorf("Find = %q, %v, and logged %q", p.Path, err, log)
	}
}

func TestLockedFind(t *testing.T) {
	dir := install(t, "acme-store_v1.0.0", "acme-extra")
	finder, _ := newFinder(dir)
	finder.Lock = lockAll(t, finder, "store")
	write(t, filepath.Join(dir, "acme-store_v1.1.0"), "newer")
	if p, err := finder.Find("store", "^1"); err != nil || p.Version != "1.0.0" || p.SHA256 != sum("acme-store_v1.0.0") {
		t.Errorf("Find = %#v, %v, want the locked version and its sum", p, err)
	}
	_, err := finder.Find("store", "^1.1")
	wantError(t, err, discovery.ErrNotLocked, "has version 1.0.0", "goplugin lock 'store@^1.1'")
	_, err = finder.Find("extra", "")
	wantError(t, err, discovery.ErrNotLocked, "goplugin lock extra")

	mac := finder
	mac.Platform = "darwin_arm64"
	_, err = mac.Find("store", "")
	wantError(t, err, discovery.ErrNotLocked, "--platform darwin_arm64")

	write(t, filepath.Join(dir, "acme-store_v1.0.0"), "changed")
	_, err = finder.Find("store", "")
	wantError(t, err, discovery.ErrChecksum, sum("changed"), "--upgrade store")

	must(t, os.Remove(filepath.Join(dir, "acme-store_v1.0.0")))
	_, err = finder.Find("store", "")
	wantError(t, err, discovery.ErrNotFound, "with version 1.0.0")
}

func TestOverrideBeatsTheLock(t *testing.T) {
	finder, log := newFinder(install(t, "example.com/acme/dns/1.0.0/linux_amd64/acme-dns"))
	finder.Lock = lockAll(t, finder, "dns")
	build := filepath.Join(install(t, "build"), "build")

	finder.Overrides = map[string]string{"dns": ""}
	if p, err := finder.Find("dns", ""); err != nil || p.Override || log.Len() > 0 {
		t.Errorf("with an empty override, Find = %#v, %v, and logged %q", p, err, log)
	}
	finder.Overrides["dns"] = build
	p, err := finder.Find("example.com/acme/dns", "^9")
	if err != nil || p.Path != build || !p.Override || p.SHA256 != "" || !strings.Contains(log.String(), `"WARN","msg":"using a development override`) {
		t.Errorf("Find = %#v, %v, and logged %q", p, err, log)
	}
	if p, err := finder.Upgrade("dns", ""); err != nil || p.Path == build {
		t.Errorf("Upgrade = %#v, %v, want the installed file", p, err)
	}
	if list, err := finder.List(); err != nil || len(list) != 2 || list[1].ShadowedBy != build {
		t.Errorf("List = %#v, %v", list, err)
	}
	must(t, os.Remove(build))
	_, err = finder.Find("dns", "")
	wantError(t, err, discovery.ErrNotFound, "its override")
}

func TestPinIsCheckedAtLaunch(t *testing.T) {
	needUnix(t)
	path := goplugintest.Executable(t, greeterFile)
	finder, _ := newFinder(filepath.Dir(path))
	for _, lock := range []*discovery.Lock{nil, lockAll(t, finder, "greeter")} {
		finder.Lock = lock
		found, err := finder.Find("greeter", "")
		must(t, err)
		client, _ := goplugintest.Launch(t, greetv1plugin.GreeterSpec, goplugintest.Subprocess(greeterFile), found.Pin())
		_, err = client.Greet(t.Context(), new(greetv1.GreetRequest))
		must(t, err)
	}
	found, err := finder.Find("greeter", "")
	must(t, err)
	must(t, os.Remove(path))
	write(t, path, "#!/bin/sh\n")
	_, err = goplugin.Launch(t.Context(), found.Path, goplugin.Accept(greetv1plugin.GreeterSpec), found.Pin())
	wantError(t, err, nil, "checksum mismatch")
}
