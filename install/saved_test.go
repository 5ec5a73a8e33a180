package install_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/install"
)

func TestASignerVouchesOnlyForWhatItSigned(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		s.publish(store, "1.0.0")
		write(t, p.install("installed 1.0.0", store)[0].Path, "edited")
		signed := read(t, p.LockFile)
		lock, err := discovery.ReadLock(p.LockFile)
		must(t, err)
		finder := discovery.Finder{Prefix: p.Prefix, Dirs: []string{p.Dir}, Platform: p.Platform, Lock: lock, Logger: p.Logger}
		edited, err := finder.Upgrade(store, "")
		must(t, errors.Join(err, lock.Write(p.LockFile)))
		equal(t, "the signer of the edited files", p.install("unchanged 1.0.0")[0].Signer, "")
		p.Keys = s.signer.public
		p.refused(installing, nil, install.ErrChecksum, "changed since it was locked")

		// The hash of the signed archive, beside that of other files, proves nothing about those files.
		signed = regexp.MustCompile(linux+` h1:\S+`).ReplaceAllLiteralString(signed, linux+" "+edited.PackageHash)
		write(t, p.LockFile, strings.Replace(signed, s.signer.fingerprint, "none", 1))
		p.refused(installing, []string{store}, install.ErrChecksum, "changed since it was locked")
	})
}

func TestAFirstSignerKeepsWhatTeammatesLocked(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		s.publish(store, "1.0.0")
		p.install("installed 1.0.0", store)
		teammate := p.clone(mac)
		files := teammate.install("installed 1.0.0")[0].Hash
		// lockUnsigned leaves the lock as it would be had the version been locked before it was signed.
		signed := read(t, p.LockFile)
		lockUnsigned := func(hashes string) {
			text := regexp.MustCompile(mac+" .*").ReplaceAllLiteralString(signed, mac+" "+hashes)
			write(t, p.LockFile, strings.Replace(text, s.signer.fingerprint, "none", 1))
		}
		p.Keys = s.signer.public

		lockUnsigned("h1:" + strings.Repeat("A", 43) + "=")
		p.refused(installing, []string{store}, install.ErrChecksum, mac, "changed since it was locked")

		lockUnsigned(files)
		equal(t, "the signer", p.install("unchanged 1.0.0", store)[0].Signer, s.signer.fingerprint)
		contains(t, read(t, p.LockFile), mac+" "+files+" zh:")
	})
}

// bare returns a mirror that has only the archives of store 1.0.0, under a spelling of that version.
func bare(t *testing.T, spelling string) *mirror {
	m := &mirror{t: t, dir: t.TempDir()}
	for _, platform := range []string{linux, mac} {
		archive := zipOf(t, entry{"acme-store", "1.0.0 for " + platform, 0o755})
		write(t, m.path(store, nameOf(store, spelling).Archive(platform)), archive)
	}
	return m
}

func inUTF16(t *testing.T, text string) string {
	t.Helper()
	text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	must(t, err)
	return text
}

func TestSumsAsToolsWriteThem(t *testing.T) {
	for name, form := range map[string]string{
		"with a directory":   "SUM  dist/NAME\n",
		"from Windows":       `\SUM *C:\\dist\\NAME` + "\r\n",
		"with --tag":         "SHA256 (dist/NAME) = SUM\n",
		"from openssl":       "SHA2-256(NAME)= SUM\n",
		"with comments":      "# Release 1.0.0\n\nSUM  ./NAME\n  # The end\n",
		"with a mark":        "\ufeffSUM  NAME",
		"in UTF-16":          "SUM  NAME\n",
		"for version v1.0.0": "SUM  NAME\n",
	} {
		t.Run(name, func(t *testing.T) {
			spelling := "1.0.0"
			if strings.HasSuffix(name, "v1.0.0") {
				spelling = "v1.0.0"
			}
			m, files := bare(t, spelling), nameOf(store, spelling)
			archive := m.path(store, files.Archive(linux))
			sum := fmt.Sprintf("%x", sha256.Sum256([]byte(read(t, archive))))
			text := strings.NewReplacer("SUM", sum, "NAME", files.Archive(linux)).Replace(form)
			if name == "in UTF-16" {
				text = inUTF16(t, text)
			}
			write(t, m.path(store, files.Sums()), text)
			p := newProject(t, m.dir)
			p.install("installed 1.0.0", store)
			equal(t, "the lines for a platform that the sums lack", strings.Count(read(t, p.LockFile), mac), 0)

			unlisted := newProject(t, m.dir)
			unlisted.Platform = mac
			unlisted.refused(installing, []string{store}, install.ErrChecksum, "does not list")
			write(t, archive, zipOf(t, entry{"acme-store", "swapped", 0o755}))
			newProject(t, m.dir).refused(installing, []string{store}, install.ErrChecksum, "not what the source describes")
		})
	}
}

func TestAMirrorAndAKeyAsPeopleSaveThem(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.1.0")
	write(t, s.path(store, "index.json"), "\ufeff"+`{"versions": {"v1.1.0": {}}}`)
	write(t, s.path(store, "1.1.0.json"), inUTF16(t, read(t, s.path(store, "1.1.0.json"))))
	for range 2 {
		for _, p := range []*project{newProject(t, s.dir), s.project(mirrorURL)} {
			p.Keys = []byte(inUTF16(t, string(s.signer.public)))
			equal(t, "the signer", p.install("installed 1.1.0", store)[0].Signer, s.signer.fingerprint)
			p.clone(mac).install("installed 1.1.0")
		}
		if _, err := os.Stat(s.path(store, "1.1.0.json")); err == nil {
			must(t, os.Rename(s.path(store, "1.1.0.json"), s.path(store, "v1.1.0.json")))
		}
	}
}
