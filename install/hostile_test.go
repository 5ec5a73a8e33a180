package install_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/release"
)

// installWithOnlyH1 installs from a mirror like Terraform's, which gives no hash of the zip files.
func installWithOnlyH1(t *testing.T) (*mirror, *project) {
	t.Helper()
	m := &mirror{t: t, dir: t.TempDir()}
	m.publish(store, "1.0.0")
	must(t, os.Remove(m.path(store, nameOf(store, "1.0.0").Sums())))
	m.edit(func(archives map[string]release.MirrorArchive) {
		for platform, archive := range archives {
			archives[platform] = release.MirrorArchive{URL: archive.URL, Hashes: archive.Hashes[:1]}
		}
	})
	p := newProject(t, m.dir)
	p.install("installed 1.0.0", store)
	return m, p
}

// The "h1:" hash of a zip file ignores modes, so these archives have the locked hash and would unpack to other files.
func TestAFileCannotPassForADirectory(t *testing.T) {
	m, p := installWithOnlyH1(t)
	program, disguised := entry{nameOf(store, "1.0.0").Program(linux), "1.0.0 for " + linux, 0o755}, entry{"lib/dependency", "needed", fs.ModeDir}
	dir := filepath.Dir(p.runs("store", "1.0.0").Path)
	dependency := filepath.Join(dir, "lib", "dependency")
	write(t, dependency, "hacked")
	write(t, lockfile.KeptArchive(dir), zipOf(t, program, entry{name: "lib/dependency", content: "hacked"}, disguised))
	_, err := p.find("store")
	wantError(t, err, discovery.ErrChecksum)

	must(t, os.Remove(dependency))
	write(t, lockfile.KeptArchive(dir), zipOf(t, program, disguised))
	_, err = p.find("store")
	wantError(t, err, discovery.ErrChecksum)

	p.install("repaired 1.0.0")
	p.runs("store", "1.0.0")
	write(t, m.path(store, nameOf(store, "1.0.0").Archive(linux)), zipOf(t, program, disguised))
	p.clone(linux).refused(installing, nil, install.ErrArchive, "lib/dependency", "marked as a directory")
}

func TestARegistryCannotPassOffAnOldRelease(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	s.publish(store, "1.1.0")
	p := s.project("")
	p.install("installed 1.1.0", store)
	s.publish(store, "1.2.0")
	s.on(func(_ http.ResponseWriter, r *http.Request) bool {
		r.URL.Path = strings.Replace(r.URL.Path, "/1.2.0/download/", "/1.0.0/download/", 1)
		return false
	})
	p.refused(upgrading, nil, nil, "asked for version 1.2.0", "acme-store_1.0.0_linux_amd64.zip")
}

func TestModesCannotChooseAnotherProgram(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no mode that marks a program")
	}
	m := newMirror(t)
	for _, platform := range []string{linux, mac} {
		write(t, m.path(store, nameOf(store, "1.0.0").Archive(platform)), zipOf(t, entry{"acme-store", "plugin", 0o755}, entry{"acme-store_reset", "tool", 0o755}))
	}
	m.index(store, "1.0.0")
	p := newProject(t, m.dir)
	p.install("installed 1.0.0", store)
	teammate := p.clone(mac)
	teammate.install("installed 1.0.0")
	for _, p := range []*project{p, teammate} {
		found, err := p.find("store")
		must(t, err)
		must(t, os.Chmod(found.Path, 0o644))
		_, err = p.find("store")
		wantError(t, err, discovery.ErrChecksum, "acme-store_reset")
		p.install("repaired 1.0.0")
		again, err := p.find("store")
		must(t, err)
		equal(t, "the plugin after a repair", again, found)
	}
}

func TestAFirstSignerDoesNotVouchForUnsignedPlatforms(t *testing.T) {
	genuine := newMirror(t)
	genuine.publish(store, "1.0.0")
	copied := &mirror{t: t, dir: t.TempDir()}
	copied.publish(store, "1.0.0")
	copied.edit(func(archives map[string]release.MirrorArchive) { archives["plan9_arm"] = archives[mac] })
	p := newProject(t, copied.dir)
	must(t, os.Remove(copied.path(store, nameOf(store, "1.0.0").Sums())))
	p.install("installed 1.0.0", store)
	contains(t, read(t, p.LockFile), "plan9_arm")

	p.From, p.Keys = genuine.dir, genuine.signer.public
	p.refused(installing, []string{store}, install.ErrSignature, "plan9_arm", "delete its line")
	before, _, _ := strings.Cut(read(t, p.LockFile), store+" 1.0.0 plan9_arm")
	write(t, p.LockFile, before)
	p.install("unchanged 1.0.0", store)
	contains(t, read(t, p.LockFile), genuine.signer.fingerprint, mac)
}

func TestTooManyPlatforms(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		s.signer = nil
		s.publish(store, "1.0.0")
		sums := s.path(store, nameOf(store, "1.0.0").Sums())
		lines := read(t, sums)
		s.edit(func(archives map[string]release.MirrorArchive) {
			for i := range 200 {
				platform := fmt.Sprint("os_", i)
				archives[platform] = archives[mac]
				lines += strings.TrimPrefix(archives[mac].Hashes[1], "zh:") + "  " + nameOf(store, "1.0.0").Archive(platform) + "\n"
			}
		})
		write(t, sums, lines)
		p.refused(installing, []string{store}, nil, "more platforms than the limit of 200")
		if requests := len(s.seen()); requests > 10 {
			t.Errorf("the refusal took %d requests, want at most 10", requests)
		}
	})
}
