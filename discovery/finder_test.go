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

func TestConstraintsAtTheEdges(t *testing.T) {
	finder, _ := newFinder(
		install(t, "acme-store_v0.0.3", "acme-store_v0.1.0", "acme-store_v1.2.0+b1", "acme-store_v1.2.0+b2", "acme-store_v1.2.5", "acme-store_v1.9.0+b1"),
		install(t, "acme-store_v1.9.0", "acme-store_v2.1.0"),
	)
	for constraint, want := range map[string]string{
		"~> 0.0.0": "0.0.3", "~0.0.0": "0.0.3", "~>v0.0.0-rc1": "0.0.3", "~> 0.0": "0.1.0", "~> 0": "0.1.0", "~> 0.0.x": "0.0.3",
		"~> 1.2-beta1": "1.9.0", "~> 1.2+b1": "1.9.0", "~> 1.2.0-beta1": "1.2.5", "~1.2-beta1": "1.2.5", "~> 1.2\r\n": "1.9.0",
		"~> 0.0.0 || ~> 7.0": "0.0.3", "~> 1.2 != 1.9.0": "1.2.5",
		"1.2.0+b2": "1.2.0+b2", "= v1.2.0+b1": "1.2.0+b1", "1.2.0": "1.2.0+b1", "1.9.0": "1.9.0", "1.9.0+b1": "1.9.0+b1",
		"1.2.0, != 1.2.0+b1": "1.2.0+b2", "1.2.0+b3 || 1.2.0+b2": "1.2.0+b2", "1.2.0+b1 - 1.2.9+b1": "1.2.5", ">= 1.2.0+b2, < 1.3": "1.2.5",
	} {
		if got, err := finder.Find("store", constraint); err != nil || got.Version != want {
			t.Errorf("Find(%q) = %v, %v, want %s", constraint, got, err, want)
		}
	}
	_, err := finder.Find("store", "1.2.0+b3")
	wantError(t, err, discovery.ErrNotFound, "has version 1.2.0+b2")
}

func TestProgramsInAMirror(t *testing.T) {
	const build = "example.com/acme/x/1.0.0/linux_amd64/"
	for want, others := range map[string][]string{
		"acme-x_1.0.0":              {"acme-x_1.0.0.sig", "acme-x.zip"},
		"acme-x_v1.0.0_linux_amd64": {"acme-x-helper", "acme-xy"},
		"acme-x.py":                 {"LICENSE"},
		"acme-x_v1.0.0":             {"acme-x.sh", "acme-x_helper"},
	} {
		dir := install(t, build+want)
		for _, other := range others {
			write(t, filepath.Join(dir, build, other), other)
		}
		finder, _ := newFinder(dir)
		if got, err := finder.List(); err != nil || len(got) != 1 || filepath.Base(got[0].Path) != want {
			t.Errorf("beside %q, List = %#v, %v, want only %s", others, got, err, want)
		}
	}
}

func TestAddressesIgnoreCase(t *testing.T) {
	finder, _ := newFinder(install(t, "Example.com/Acme/DNS/1.0.0/linux_amd64/acme-dns"))
	lock := lockAll(t, finder, "dns")
	finder.Dirs = append(finder.Dirs, install(t, "example.com/acme/dns/2.0.0/linux_amd64/acme-dns"))
	for _, name := range []string{"dns", "Acme/dns", "example.com/acme/dns", "Example.com/Acme/DNS"} {
		for want, lock := range map[string]*discovery.Lock{"2.0.0": nil, "1.0.0": lock} {
			finder.Lock = lock
			if got, err := finder.Find(name, ""); err != nil || got.Version != want {
				t.Errorf("Find(%q) = %v, %v, want version %s", name, got, err, want)
			}
		}
	}
	finder.Lock = lock
	_, err := finder.Upgrade("example.com/acme/dns", "")
	must(t, err)
	if got := lock.Entries(); len(got) != 1 || got[0].Version != "2.0.0" {
		t.Errorf("after an upgrade the lock has %v, want only version 2.0.0", got)
	}
}

func TestMisnamedFilesAreExplained(t *testing.T) {
	const flat, misplaced = "is not named acme-x or acme-x_vX.Y.Z", "is neither directly in a searched directory nor in HOST/NAMESPACE/x/VERSION/linux_amd64"
	for file, want := range map[string]string{
		"acme-x_1.0.0": flat, "acme-x-v1.2.0": flat, "acme-x_v1.0.0_linux_amd64": flat, "acme-x-linux-amd64": flat,
		"acme-X": flat, "ACME-x_v1.0.0": flat, "acme_x": flat, "x_v1.0.0": flat, "acme-x.py": flat, "acme-x (1)": "named like a backup",
		"acme-x_1.0.0_linux_amd64.tar.gz":                   "is packed",
		"linux_amd64/acme-x_v1.0.0":                         misplaced,
		"acme/x/1.0.0/linux_amd64/acme-x":                   misplaced,
		"example.com/acme/x/acme-x":                         misplaced,
		"example.com/acme/x/ACME-X_1.0.0_LINUX_AMD64.ZIP":   "is packed",
		"example.com/acme/x/latest/linux_amd64/acme-x":      "latest is not named for a version",
		"example.com/acme/x/1.0.0/acme-x":                   "no build for linux_amd64; it has acme-x",
		"example.com/acme/x/1.0.0/linux-amd64/acme-x":       "no build for linux_amd64; it has linux-amd64",
		"example.com/acme/x/1.0.0/linux_amd64/acme-x-v1.0":  "no program named acme-x or acme-x_*; it has acme-x-v1.0",
		"example.com/acme/x/1.0.0/linux_amd64/acme-X":       "it has acme-X",
		"example.com/acme/x/1.0.0/linux_amd64/bin/acme-x":   "it has bin",
		"example.com/acme/x/1.0.0/linux_amd64/acme-x_1.zip": "it has acme-x_1.zip",
	} {
		t.Run(file, func(t *testing.T) {
			finder, _ := newFinder(install(t, file, "acme-x-ray", "acme-xy_v1.0.0"))
			_, err := finder.Find("x", "")
			wantError(t, err, discovery.ErrNotFound, want)
			if lines := strings.Split(err.Error(), "\n"); len(lines) != 2 {
				t.Errorf("the error names %d files, want only the near miss:\n%v", len(lines)-1, err)
			}
		})
	}
	finder, _ := newFinder(install(t, "example.org/acme/x/1.0.0/linux_amd64/acme-x"))
	_, err := finder.Find("example.com/acme/x", "")
	wantError(t, err, discovery.ErrNotFound, "acme-x is the plugin example.org/acme/x")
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
		t.Errorf("List = %v, %v, want dns 1.0.0 and store", got, err)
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
		t.Errorf("Find = %q, %v, and logged %q, want the first directory's file and one warning", p.Path, err, log)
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
		t.Errorf("with an empty override, Find = %#v, %v, and logged %q, want the installed file and no warning", p, err, log)
	}
	finder.Overrides["dns"] = build
	p, err := finder.Find("example.com/acme/dns", "^9")
	if err != nil || p.Path != build || !p.Override || p.SHA256 != "" || !strings.Contains(log.String(), `"WARN","msg":"using a development override`) {
		t.Errorf("Find = %#v, %v, and logged %q, want the override, unpinned, and a warning", p, err, log)
	}
	if p, err := finder.Upgrade("dns", ""); err != nil || p.Path == build {
		t.Errorf("Upgrade = %#v, %v, want the installed file", p, err)
	}
	if list, err := finder.List(); err != nil || len(list) != 2 || list[1].ShadowedBy != build {
		t.Errorf("List = %#v, %v, want the override, and the installed file shadowed by it", list, err)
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
