package discovery_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/dirhash"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// format2 returns a finder for the stored lock, and the directory of its package "store".
func format2(t *testing.T) (_ discovery.Finder, dir string) {
	t.Helper()
	finder, _ := newFinder(t.TempDir())
	var err error
	finder.Lock, err = discovery.ReadLock("testdata/format2.lock")
	must(t, err)
	dir = filepath.Join(finder.Dirs[0], "example.com/acme/store/1.2.0", platform)
	write(t, filepath.Join(dir, "acme-store"), "store")
	write(t, filepath.Join(dir, "lib/dependency"), "needed")
	return finder, dir
}

func textOf(t *testing.T, lock *discovery.Lock) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "goplugin.lock")
	must(t, lock.Write(path))
	return read(t, path)
}

func TestFormat2(t *testing.T) {
	finder, dir := format2(t)
	want := []discovery.LockEntry{
		{Name: "example.com/acme/audit", Version: "0.3.0-rc.1", Platform: platform, SHA256: sum("audit")},
		{Name: "example.com/acme/store", Version: "1.2.0", Platform: "darwin_arm64"},
		{Name: "example.com/acme/store", Version: "1.2.0", Platform: platform},
		{Name: "notify", Platform: platform, SHA256: sum("notify")},
	}
	if got := finder.Lock.Entries(); !slices.Equal(got, want) {
		t.Errorf("Entries = %v\nwant %v", got, want)
	}
	if got, stored := textOf(t, finder.Lock), read(t, "testdata/format2.lock"); got != stored {
		t.Errorf("rewritten as:\n%s\nwant:\n%s", got, stored)
	}
	hash, err := dirhash.HashDir(dir, "", dirhash.Hash1)
	must(t, err)
	if found, err := finder.Find("store", ""); err != nil || found.SHA256 != sum("store") || found.PackageHash != hash {
		t.Errorf("Find = %#v, %v, want the program's sum and the hash %s", found, err, hash)
	}
	_, err = finder.Find("audit", "")
	wantError(t, err, discovery.ErrNotFound, "run goplugin install")
	_, err = finder.Find("store", "^2")
	wantError(t, err, discovery.ErrNotLocked, "goplugin install 'example.com/acme/store@^2'")

	finder.Platform = "darwin_arm64"
	write(t, filepath.Join(dir, "../darwin_arm64/acme-store"), "store")
	_, err = finder.Find("store", "")
	wantError(t, err, discovery.ErrChecksum, ".darwin_arm64.zip is missing")
	write(t, filepath.Join(dir, "../.darwin_arm64.zip"), "another archive")
	_, err = finder.Find("store", "")
	wantError(t, err, discovery.ErrChecksum, "zh:"+sum("darwin archive"))
}

func TestBrokenFormat2NamesTheLine(t *testing.T) {
	for lines, want := range map[string]string{
		"a 1.0.0 source":                                 "f:2: want NAME",
		"a 1.0.0 source \"open":                          "f:2: the source starts with a quotation mark",
		"a 1.0.0 signer ABCD":                            `f:2: "ABCD" is not a signer`,
		"a 1.0.0 constraint newest":                      `f:2: "newest" is not a version constraint`,
		"a 1.0.0 linux_amd64 h1:short":                   `f:2: "h1:short" is not a checksum`,
		"a 1.0.0 source x\na 1.0.0 source y":             "f:3: a has another source above",
		"a 1.0.0 source x\na 2.0.0 signer none":          "f:3: a has version 2.0.0 here",
		"a - a_b zh:" + sum("a") + " zh:" + sum("b"):     "f:2: a has another checksum",
		"a - signer none\na - signer " + sum("a signer"): "f:3: a has another signer above",
	} {
		_, err := discovery.ParseLock("f", []byte("goplugin-lock 2\n"+lines))
		wantError(t, err, nil, want)
	}
	_, err := discovery.ParseLock("f", []byte("goplugin-lock 1\na - a_b zh:"+sum("a")))
	wantError(t, err, nil, "is not a checksum")
}

func TestFindChecksTheWholePackage(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, dependency string){
		"changed": func(t *testing.T, dependency string) { write(t, dependency, "changed") },
		"added":   func(t *testing.T, dependency string) { write(t, filepath.Join(dependency, "../.hidden"), "") },
		"removed": func(t *testing.T, dependency string) { must(t, os.Remove(dependency)) },
		"renamed": func(t *testing.T, dependency string) { must(t, os.Rename(dependency, dependency+"2")) },
		"replaced by a link that has its text": func(t *testing.T, dependency string) {
			needUnix(t)
			must(t, errors.Join(os.Remove(dependency), os.Symlink("needed", dependency)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			finder, dir := format2(t)
			change(t, filepath.Join(dir, "lib/dependency"))
			_, err := finder.Find("store", "")
			wantError(t, err, discovery.ErrChecksum, dir, "goplugin install")
			_, err = finder.Record("store", "")
			wantError(t, err, discovery.ErrChecksum)
		})
	}
}

func TestRecordAndUpgradeKeepWhatFormat2Holds(t *testing.T) {
	finder, dir := format2(t)
	stored := read(t, "testdata/format2.lock")
	write(t, filepath.Join(finder.Dirs[0], "acme-zoo"), "zoo")
	write(t, filepath.Join(dir, "../../2.0.0", platform, "acme-store"), "too new")
	for _, name := range []string{"store", "zoo"} {
		_, recordErr := finder.Record(name, "")
		_, err := finder.Upgrade(name, "")
		must(t, errors.Join(recordErr, err))
	}
	if got, want := textOf(t, finder.Lock), stored+"zoo - linux_amd64 sha256:"+sum("zoo")+"\n"; got != want {
		t.Errorf("the lock has:\n%s\nwant:\n%s", got, want)
	}

	write(t, filepath.Join(dir, "../../1.3.0", platform, "acme-store"), "newer")
	for constraint, lines := range map[string]string{"": "1.3.0 source registry|1.3.0 constraint >= 1.2, < 2|1.3.0 signer none", "^2": "2.0.0 source registry|2.0.0 signer none"} {
		lock, err := discovery.ParseLock("f", []byte(stored))
		must(t, err)
		finder.Lock = lock
		found, err := finder.Upgrade("store", constraint)
		must(t, err)
		got := textOf(t, lock)
		for line := range strings.SplitSeq(lines+"|1.2.0 source registry|"+found.Version+" "+platform+" "+found.PackageHash+" sha256:", "|") {
			if !strings.Contains(got, line) {
				t.Errorf("after an upgrade within %q, the lock lacks %q:\n%s", constraint, line, got)
			}
		}
		if again, err := finder.Find("store", ""); err != nil || again != found {
			t.Errorf("Find after the upgrade = %#v, %v, want %#v", again, err, found)
		}
	}
}

func TestPinChecksThePackageAtEachStart(t *testing.T) {
	needUnix(t)
	finder, _ := newFinder(t.TempDir())
	find := func(version string) (_ discovery.Plugin, dependency string) {
		dir := filepath.Join(finder.Dirs[0], "example.com/acme/greeter", version, platform)
		write(t, filepath.Join(dir, "acme-greeter"), "#!/bin/sh\n[ \"$PYTHONDONTWRITEBYTECODE\" ] || touch \"$0.pyc\"\n. \"${0%/*}/dependency\"\n")
		write(t, filepath.Join(dir, "dependency"), "exec '"+goplugintest.Executable(t, greeterFile)+"'\n")
		hash, err := dirhash.HashDir(dir, "", dirhash.Hash1)
		must(t, err)
		finder.Lock, err = discovery.ParseLock("f", []byte("goplugin-lock 2\nexample.com/acme/greeter "+version+" "+platform+" "+hash))
		must(t, err)
		found, err := finder.Find("greeter", "")
		must(t, err)
		return found, filepath.Join(dir, "dependency")
	}
	old, dependency := find("1.0.0")
	_, plugin, err := greetv1plugin.LaunchGreeter(t.Context(), old.Path, old.Pin())
	must(t, err)
	defer plugin.Close()
	must(t, plugin.Reload(t.Context(), old.Path))

	// The program is refused when it has changed, even where a true copy of it is what would run.
	script, copied := read(t, old.Path), filepath.Join(t.TempDir(), "acme-greeter")
	write(t, copied, script)
	write(t, old.Path, script+"# changed\n")
	for _, path := range []string{old.Path, copied} {
		_, _, err = greetv1plugin.LaunchGreeter(t.Context(), path, old.Pin())
		wantError(t, err, goplugin.ErrChecksum, "changed, added or removed")
	}
	write(t, old.Path, script)

	write(t, dependency, read(t, dependency)+"# changed\n")
	wantError(t, plugin.Reload(t.Context(), old.Path), goplugin.ErrChecksum, "changed, added or removed")
	_, _, err = greetv1plugin.LaunchGreeter(t.Context(), old.Path, old.Pin())
	wantError(t, err, goplugin.ErrChecksum)

	// A new pin takes the place of the old one, whose package is still damaged, and can itself be dropped.
	newer, _ := find("1.1.0")
	must(t, plugin.Reload(t.Context(), newer.Path, newer.Pin()))
	must(t, os.RemoveAll(filepath.Dir(newer.Path)))
	must(t, plugin.Reload(t.Context(), old.Path, goplugin.WithoutSHA256()))
}

func TestDiscoveryLinksNoInstaller(t *testing.T) {
	needUnix(t)
	linked := testtool.Run(t, "", "go", "list", "-deps", ".", "../install")
	own := testtool.Run(t, "", "go", "list", "-deps", ".")
	for _, library := range []string{"oras.land/", "ProtonMail/", "go-retryablehttp"} {
		if strings.Contains(own, library) || !strings.Contains(linked, library) {
			t.Errorf("want package install to link %s, and package discovery not to", library)
		}
	}
}
