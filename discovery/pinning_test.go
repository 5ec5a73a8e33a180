package discovery_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
)

const storeBuild = "example.com/acme/store/1.2.0/linux_amd64/"

func TestLeftoversAreNotPlugins(t *testing.T) {
	var names []string
	for _, ending := range []string{
		".bak", "~", ".~1~", ".BAK", ".bak2", ".bak-2024-01-31", ".old", ".orig", ".swp", ".tmp", ".new", ".save",
		".dpkg-old", ".dpkg-new", ".ucf-dist", ".rpmsave", ".rpmnew", ".pacnew", ";65a1b2c3", ".part", " (1)", " copy",
	} {
		names = append(names, "acme-mail"+ending, "acme-mail_v2.0.0-rc.1"+ending, storeBuild+"acme-store_v1.2.0"+ending)
	}
	finder, _ := newFinder(install(t, append(names,
		"acme-mail", "acme-backup", "acme-copy", "acme-old_v1.0.0", "acme-tool.py", "acme-win - Copy.exe",
		storeBuild+"acme-store_v1.2.0.mine", storeBuild+"acme-store_v1.2.0_x5",
		"example.com/acme/store/1.3.0-rc.1.bak/linux_amd64/acme-store",
		"example.com.bak/acme/store/1.2.0/linux_amd64/acme-store",
		"example.new/acme/dns/1.0.0/linux_amd64/acme-dns",
	)...))
	const want = "[backup copy example.com/acme/store 1.2.0 example.new/acme/dns 1.0.0 mail old 1.0.0 tool.py]"
	if got, err := finder.List(); err != nil || fmt.Sprint(got) != want {
		t.Errorf("List = %v, %v\nwant %s", got, err, want)
	}
	if found, err := finder.Find("store", ""); err != nil || filepath.Base(found.Path) != "acme-store_v1.2.0_x5" {
		t.Errorf("Find = %q, %v, want the file that ends in _x5", found.Path, err)
	}
	finder.Platform = "windows_amd64"
	if got, err := finder.List(); err != nil || len(got) > 0 {
		t.Errorf("on Windows, List = %v, %v, want nothing", got, err)
	}
	finder, _ = newFinder(install(t, "acme-mail~"))
	_, err := finder.Find("mail", "")
	wantError(t, err, discovery.ErrNotFound, "acme-mail~ is named like a backup")
}

func TestLinksDoNotMultiplyTheSearch(t *testing.T) {
	needUnix(t)
	allocations := func(links int) float64 {
		dir := install(t, "acme-mail", storeBuild+"acme-store", "a/file", "b/file", "c/file", "d/file")
		must(t, os.Symlink("example.com", filepath.Join(dir, "example.org")))
		for i := range links {
			for from, to := range map[string]string{".": ".", "a": "../b", "b": "../c", "c": "../d"} {
				must(t, os.Symlink(to, filepath.Join(dir, from, fmt.Sprint("link", i))))
			}
		}
		finder, _ := newFinder(dir)
		return testing.AllocsPerRun(1, func() {
			got, err := finder.List()
			if err != nil || fmt.Sprint(got) != "[example.com/acme/store 1.2.0 example.org/acme/store 1.2.0 mail]" {
				t.Errorf("List = %v, %v, want store under both hosts, and mail", got, err)
			}
		})
	}
	if few, many := allocations(6), allocations(24); many > 4*few {
		t.Errorf("four times the links took %.0f allocations in place of %.0f", many, few)
	}
}

func TestAPackageIsLockedWhole(t *testing.T) {
	for name, before := range map[string]string{
		"in a new lock":            "goplugin-lock 1\n",
		"after only its program's": "goplugin-lock 1\nexample.com/acme/store 1.2.0 linux_amd64 sha256:" + sum(storeBuild+"acme-store"),
	} {
		t.Run(name, func(t *testing.T) {
			dir := install(t, storeBuild+"acme-store", storeBuild+"module.py")
			finder, log := newFinder(dir)
			var err error
			finder.Lock, err = discovery.ParseLock("f", []byte(before))
			must(t, err)
			if _, err := finder.Find("store", ""); err == nil && !strings.Contains(log.String(), "covers only the program") {
				t.Errorf("Find logged %q, want a warning that the module is not covered", log)
			}
			_, err = finder.Record("store", "")
			must(t, err)
			write(t, filepath.Join(dir, storeBuild, "module.py"), "changed")
			_, err = finder.Find("store", "")
			wantError(t, err, discovery.ErrChecksum, "changed, added or removed")
		})
	}
}

func TestLinksOutOfAPackage(t *testing.T) {
	needUnix(t)
	dir, elsewhere := t.TempDir(), install(t, "program")
	must(t, os.MkdirAll(filepath.Join(dir, storeBuild), 0o755))
	must(t, os.Symlink(filepath.Join(elsewhere, "program"), filepath.Join(dir, storeBuild, "acme-store")))
	finder, _ := newFinder(dir)
	finder.Lock = lockAll(t, finder, "store")
	write(t, filepath.Join(dir, storeBuild, "module.py"), "")
	_, err := finder.Record("store", "")
	wantError(t, err, nil, "cannot be locked whole", "acme-store is a link")
}

func TestPinNeedsNoLock(t *testing.T) {
	needUnix(t)
	script := "#!/bin/sh\nexec '" + goplugintest.Executable(t, greeterFile) + "'\n"
	const build = "example.com/acme/greeter/1.0.0/linux_amd64/"
	for name, test := range map[string]struct {
		program, changed string
		listed           bool
	}{
		"the file":        {program: "acme-greeter", changed: "acme-greeter"},
		"a listed file":   {program: "acme-greeter", changed: "acme-greeter", listed: true},
		"a script's file": {program: build + "acme-greeter", changed: build + "module"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			write(t, filepath.Join(dir, test.program), script)
			finder, _ := newFinder(dir)
			found, err := finder.Find("greeter", "")
			must(t, err)
			if test.listed {
				all, err := finder.List()
				must(t, err)
				found = all[0]
			}
			pin := found.Pin()
			_, plugin, err := greetv1plugin.LaunchGreeter(t.Context(), found.Path, pin)
			must(t, err)
			must(t, plugin.Close())
			write(t, filepath.Join(dir, test.changed), script+"# swapped\n")
			_, _, err = greetv1plugin.LaunchGreeter(t.Context(), found.Path, pin)
			wantError(t, err, goplugin.ErrChecksum)
		})
	}
}

func TestNamesOfFilesStayText(t *testing.T) {
	needUnix(t)
	finder, _ := newFinder(install(t, "acme-x;>pwned", "acme-y_v1\nforged\x1b[2J", "acme-z\u009b"))
	if got, err := finder.List(); err != nil || fmt.Sprint(got) != "[x;>pwned]" {
		t.Errorf("List = %q, %v, want no name with a control character", got, err)
	}
	_, err := finder.Find("y", "")
	wantError(t, err, discovery.ErrNotFound, `acme-y_v1\nforged\x1b[2J`)
	finder.Lock = new(discovery.Lock)
	_, err = finder.Find("x;>pwned", "")
	wantError(t, err, discovery.ErrNotLocked, "run goplugin lock 'x;>pwned'")
}
