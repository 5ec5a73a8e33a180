package install_test

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/dirhash"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/release"
)

func TestOneLockServesATeam(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		for _, version := range []string{"1.0.0", "1.1.0+b1", "1.2.0-rc.1", "2.0.0"} {
			s.publish(store, version)
		}
		got := p.install("installed 1.1.0+b1", "Example.com/ACME/store@^1")[0]
		found := p.runs("store", "1.1.0+b1")
		hash, err := dirhash.HashDir(filepath.Dir(found.Path), "", dirhash.Hash1)
		must(t, err)
		equal(t, "the result", got, install.Result{
			Address: store, Version: "1.1.0+b1", Platform: linux, Path: found.Path, Source: cmp.Or(filepath.ToSlash(p.From), "registry"),
			Signer: s.signer.fingerprint, Hash: hash, Status: install.Installed,
		})
		lock := read(t, p.LockFile)
		contains(t, lock, "goplugin-lock 2\n", " source "+got.Source+"\n", " constraint ^1\n", " signer "+got.Signer+"\n", linux+" "+hash+" zh:", mac)
		equal(t, "the warnings", p.log.String(), "")
		if requests := strings.Join(s.seen(), "\n"); strings.Contains(requests, mac+".zip") {
			t.Errorf("another platform's archive was downloaded:\n%s", requests)
		}

		s.publish(store, "1.3.0")
		teammate := p.clone(mac)
		teammate.install("installed 1.1.0+b1")
		dependency := filepath.Join(filepath.Dir(teammate.runs("store", "1.1.0+b1").Path), "lib", "dependency")
		equal(t, "the teammate's lock", read(t, teammate.LockFile), lock)
		pristine := teammate.state()

		write(t, dependency, "changed")
		_, err = teammate.find("store")
		wantError(t, err, discovery.ErrChecksum, "goplugin install")
		aside := teammate.install("repaired 1.1.0+b1")[0].SetAside
		must(t, os.RemoveAll(filepath.Join(aside, "..", "..")))
		equal(t, "the files after a repair", teammate.state(), pristine)

		must(t, os.RemoveAll(s.dir))
		s.seen()
		teammate.install("unchanged 1.1.0+b1")
		p.install("unchanged 1.1.0+b1", "store")
		equal(t, "the requests for what is there", len(s.seen()), 0)
	})
}

func TestUpgradeListAndRemove(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		list := func(want string) {
			t.Helper()
			listings, err := p.List(t.Context())
			must(t, err)
			var got string
			for _, l := range listings {
				got += fmt.Sprintf("%s %v locked %s newer %s latest %s %v;", l.Address, l.Installed, l.Locked, l.Newer, l.Latest, l.Err)
			}
			equal(t, "the list", got, want)
		}
		s.publish(store, "1.0.0")
		old := p.install("installed 1.0.0", store+"@^1")[0]
		p.From = "" // The lock has it now.
		s.publish(store, "1.1.0")
		s.publish(store, "2.0.0")
		p.install("unchanged 1.0.0", store)
		list(store + " [1.0.0] locked 1.0.0 newer 1.1.0 latest 2.0.0 <nil>;")

		equal(t, "the version before", p.want("installed 1.1.0")(p.Upgrade(t.Context()))[0].Previous, "1.0.0")
		p.runs("store", "1.1.0")
		equal(t, "the program that a host may still be running", read(t, old.Path), "1.0.0 for "+linux)
		p.want("unchanged 1.1.0")(p.Upgrade(t.Context(), "store"))
		p.install("installed 2.0.0", "store@>= 2")
		list(store + " [2.0.0 1.1.0 1.0.0] locked 2.0.0 newer  latest  <nil>;")

		p.refused(removing, []string{"store@1.0.0", "store@2.0.0"}, nil, "is the locked version")
		p.refused(removing, []string{"store@9.0.0"}, install.ErrNotFound)
		p.want("removed 1.0.0")(p.Remove(t.Context(), "store@1.0.0"))
		p.runs("store", "2.0.0")
		p.want("removed 1.1.0, removed 2.0.0")(p.Remove(t.Context(), "store", store))
		list("")
		equal(t, "the lock", read(t, p.LockFile), "goplugin-lock 1\n")
		equal(t, "the number of files and directories left", strings.Count(p.state(), "\n"), 2)
	})
}

func TestWhatASourceLacks(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		s.publish(store, "1.0.0")
		p.refused(installing, []string{store, notify}, install.ErrNotFound, "plugin "+notify)
		p.refused(installing, []string{store + "@^2", notify}, install.ErrNotFound, `"^2"`, "the source has 1.0.0", "plugin "+notify)
		p.Platform = "plan9_arm"
		p.refused(installing, []string{store}, install.ErrNotFound, "a build for plan9_arm", mac+", "+linux)
		p.Platform = linux
		p.install("installed 1.0.0", store)
		p.clone("plan9_arm").refused(installing, nil, install.ErrNotFound, "in the lock file, which has "+mac)

		must(t, os.RemoveAll(s.path(store, "")))
		p.clone(linux).refused(installing, nil, install.ErrNotFound)
		listings, err := p.List(t.Context())
		must(t, err)
		wantError(t, listings[0].Err, install.ErrNotFound)
	})
}

func TestUpgradeNeverGoesDown(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	m.publish(store, "1.1.0")
	p := newProject(t, m.dir)
	p.install("installed 1.1.0", store)
	m.writeJSON(store, release.IndexFile, release.MirrorIndex{Versions: map[string]struct{}{"1.0.0": {}}})
	p.want("unchanged 1.1.0")(p.Upgrade(t.Context()))
	p.install("installed 1.0.0", store+"@1.0.0")
}

func TestBadArguments(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	m.publish("example.com/other/store", "1.0.0")
	p := newProject(t, m.dir)
	p.refused(installing, nil, fs.ErrNotExist, "name a plugin")
	p.install("installed 1.0.0, installed 1.0.0", store, "example.com/other/store", store)
	for arg, want := range map[string]string{
		"store": "ambiguous", "acme/notify": "HOST/NAMESPACE/NAME", "": "HOST/NAMESPACE/NAME", "example.com/../store": "letters and digits",
		"../acme/store": "not a host", store + "@newest": "not a version constraint", "https://user:pw@example.com/a/b": "a URL is not an address",
	} {
		p.refused(installing, []string{arg}, install.ErrArgument, want)
	}
	p.refused(installing, []string{store + "@^1", "acme/store@^2"}, install.ErrArgument, "named twice")
	p.refused(removing, nil, install.ErrArgument)
	for want, change := range map[string]func(*project){
		"name the directory": func(p *project) { p.Dir = "" },
		"has a slash":        func(p *project) { p.Prefix = "../" },
		"not a platform":     func(p *project) { p.Platform = "linux/amd64" },
		"OpenPGP public key": func(p *project) { p.Keys = []byte{} },
		"loopback only":      func(p *project) { p.From = "http://mirror.example.com" },
		"ftp://":             func(p *project) { p.From = "ftp://mirror.example.com" },
		"no tag":             func(p *project) { p.From = "oci://oci.example.com/store:1.0.0" },
		"TF_TOKEN_":          func(p *project) { p.From = "https://user:secret@mirror.example.com" },
		"query":              func(p *project) { p.From = "https://mirror.example.com?token=secret" },
		"https:// or oci://": func(p *project) { p.From = "user:secret@mirror.example.com" },
		"docker login":       func(p *project) { p.From = "oci://user:secret@oci.example.com/store" },
	} {
		changed := *p
		change(&changed)
		noSecret(t, changed.refused(installing, []string{store}, install.ErrArgument, want))
	}
	p.From = mirrorURL
	p.refused(upgrading, nil, nil, "offline")
}

func TestRelativeDirectoryMovesWithTheProject(t *testing.T) {
	p := newProject(t, filepath.Join("..", "my mirror #1"))
	(&mirror{t: t, dir: filepath.Join(p.root, "my mirror #1")}).publish(store, "1.0.0")
	t.Chdir(filepath.Join(p.root, "my mirror #1"))
	equal(t, "the source", p.install("installed 1.0.0", store)[0].Source, "./my mirror #1")
	t.Chdir(t.TempDir())
	teammate := p.clone(mac)
	must(t, os.Rename(filepath.Join(p.root, "my mirror #1"), filepath.Join(teammate.root, "my mirror #1")))
	teammate.install("installed 1.0.0")
}

func TestSourcesWithNoHashes(t *testing.T) {
	for _, layout := range []string{"packed", "JSON"} {
		t.Run(layout, func(t *testing.T) {
			m := &mirror{t: t, dir: t.TempDir()}
			m.publish(store, "1.0.0")
			must(t, os.Remove(m.path(store, nameOf(store, "1.0.0").Sums())))
			m.edit(func(archives map[string]release.MirrorArchive) {
				for platform, archive := range archives {
					archives[platform] = release.MirrorArchive{URL: archive.URL}
				}
			})
			if layout == "packed" {
				must(t, errors.Join(os.Remove(m.path(store, "1.0.0.json")), os.Remove(m.path(store, release.IndexFile))))
			}
			p := newProject(t, m.dir)
			p.install("installed 1.0.0", store)
			p.runs("store", "1.0.0")
			teammate := p.clone(mac)
			teammate.install("installed 1.0.0")
			teammate.runs("store", "1.0.0")

			for _, platform := range []string{linux, mac} {
				write(t, m.path(store, nameOf(store, "1.0.0").Archive(platform)), zipOf(t, entry{"acme-store", "other", 0o755}))
				p.clone(platform).refused(installing, nil, install.ErrChecksum, "changed since it was locked")
			}
		})
	}
}

// Terraform's hash of such an archive counts the directory, and so is not the hash of the unpacked files.
func TestArchiveWithEntriesForDirectories(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0", entry{name: "docs/", mode: fs.ModeDir}, entry{name: "./docs/readme"})
	p := newProject(t, m.dir)
	p.install("installed 1.0.0", store)
	teammate := p.clone(mac)
	teammate.install("installed 1.0.0")
	for _, p := range []*project{p, teammate} {
		found := p.runs("store", "1.0.0")
		p.want("unchanged 1.0.0")(p.Upgrade(t.Context()))
		write(t, filepath.Join(filepath.Dir(found.Path), "docs", "readme"), "changed")
		_, err := p.find("store")
		wantError(t, err, discovery.ErrChecksum)
	}
}

func TestTheProgramInAnArchive(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	p := newProject(t, m.dir)
	archive := m.path(store, nameOf(store, "1.0.0").Archive(linux))
	write(t, archive, zipOf(t, entry{"bin/acme-store", "nested", 0o755}, entry{name: "LICENSE"}))
	m.index(store, "1.0.0")
	p.refused(installing, []string{store}, install.ErrArchive, "named acme-store", "LICENSE, bin")

	write(t, archive, zipOf(t, entry{"acme-store", "x", 0o755}, entry{name: "../../../../../../../escaped"}))
	m.index(store, "1.0.0")
	p.refused(installing, []string{store}, install.ErrArchive, "leads outside")

	write(t, archive, zipOf(t, entry{name: "acme-store", content: "1.0.0 for " + linux})) // It is not executable.
	m.index(store, "1.0.0")
	p.install("installed 1.0.0", store)
	p.runs("store", "1.0.0")
}

func TestLockOfFormat1(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	m.publish(store, "1.1.0")
	p := newProject(t, m.dir)
	line := func(name, version, content string) string {
		return fmt.Sprintf("%s %s %s sha256:%x\n", name, version, linux, sha256.Sum256([]byte(content)))
	}
	write(t, p.LockFile, "goplugin-lock 1\n"+line(store, "1.0.0", "another program"))
	p.refused(installing, nil, install.ErrChecksum, "changed since it was locked")

	local := "# Built here.\n" + line("local", "-", "local")
	lock := "goplugin-lock 1\n" + line(store, "1.0.0", "1.0.0 for "+linux) + local
	write(t, p.LockFile, lock)
	p.refused(installing, nil, install.ErrNotFound, "plugin local", "has no address")
	write(t, filepath.Join(p.Dir, "acme-local"), "local")
	p.install("installed 1.0.0, unchanged ")
	p.runs("store", "1.0.0")
	equal(t, "the lock", read(t, p.LockFile), lock)
	p.refused(removing, []string{"local"}, nil, "a plain file")

	p.install("unchanged 1.0.0", "store")
	contains(t, read(t, p.LockFile), "goplugin-lock 2\n", local, mac+" h1:")
	p.want("installed 1.1.0")(p.Upgrade(t.Context()))
	p.want("removed 1.0.0, removed 1.1.0")(p.Remove(t.Context(), "store"))
	equal(t, "the lock", read(t, p.LockFile), "goplugin-lock 1\n"+local)
}

func TestAMissingProgramIsARepair(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	p := newProject(t, m.dir)
	must(t, os.Remove(p.install("installed 1.0.0", store)[0].Path))
	p.install("repaired 1.0.0")
	p.runs("store", "1.0.0")
}

func TestRemoveWarnsOfADirectoryThatLacksThePlugin(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	p := newProject(t, m.dir)
	p.install("installed 1.0.0", store)
	p.Dir += "-misspelled"
	p.want("removed 1.0.0")(p.Remove(t.Context(), "store"))
	contains(t, p.log.String(), "no file is deleted", "plugins-misspelled")
}
