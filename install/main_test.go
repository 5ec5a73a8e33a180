package install_test

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"golang.org/x/mod/sumdb/dirhash"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/release"
)

const (
	store  = "example.com/acme/store"
	notify = "example.com/acme/notify"
	linux  = "linux_amd64"
	mac    = "darwin_arm64"
)

// children are what the test binary does in place of its tests, by the value of INSTALL_TEST_CHILD.
var children = map[string]func(){}

// TestMain hides the credentials and the proxies of whoever runs the tests.
func TestMain(m *testing.M) {
	if child := children[os.Getenv("INSTALL_TEST_CHILD")]; child != nil {
		child()
		return
	}
	home, err := os.MkdirTemp("", "home")
	for _, name := range []string{"HOME", "APPDATA", "DOCKER_CONFIG", "XDG_CONFIG_HOME"} {
		err = errors.Join(err, os.Setenv(name, home))
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, "TF_TOKEN_") || strings.HasPrefix(name, "GITHUB_") || strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := os.RemoveAll(home); err != nil {
		log.Fatal(err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o755))
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func wantError(t *testing.T, err, target error, parts ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Fatalf("got the error %v, want one that is %v and says %q", err, target, parts)
	}
	contains(t, err.Error(), parts...)
}

// signer is a publisher's key.
type signer struct {
	entity      *openpgp.Entity
	public      []byte
	fingerprint string
}

func newSigner(t *testing.T) *signer {
	t.Helper()
	entity, err := openpgp.NewEntity("Test", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	must(t, err)
	return signerOf(t, entity)
}

func signerOf(t *testing.T, entity *openpgp.Entity) *signer {
	t.Helper()
	var public bytes.Buffer
	armored, err := armor.Encode(&public, openpgp.PublicKeyType, nil)
	must(t, err)
	must(t, errors.Join(entity.Serialize(armored), armored.Close()))
	return &signer{entity, public.Bytes(), fmt.Sprintf("%X", entity.PrimaryKey.Fingerprint)}
}

// entry is part of an archive.
type entry struct {
	name, content string
	mode          fs.FileMode
}

func zipOf(t *testing.T, entries ...entry) string {
	t.Helper()
	var out bytes.Buffer
	writer := zip.NewWriter(&out)
	for _, e := range entries {
		header := &zip.FileHeader{Name: e.name}
		header.SetMode(e.mode | 0o644)
		file, err := writer.CreateHeader(header)
		must(t, err)
		_, err = file.Write([]byte(e.content))
		must(t, err)
	}
	must(t, writer.Close())
	return out.String()
}

// mirror is a directory of published plugins.
type mirror struct {
	t   *testing.T
	dir string
	// signer may be nil.
	signer *signer
}

func newMirror(t *testing.T) *mirror { return &mirror{t, t.TempDir(), newSigner(t)} }

func nameOf(address, version string) release.Name {
	return release.Name{Prefix: "acme-", Type: filepath.Base(address), Version: version}
}

func (m *mirror) path(address, file string) string { return filepath.Join(m.dir, address, file) }

// publish adds a version for two platforms, each with a program, a dependency and any extra entries.
func (m *mirror) publish(address, version string, extra ...entry) {
	m.t.Helper()
	name := nameOf(address, version)
	for _, platform := range []string{linux, mac} {
		entries := []entry{{name.Program(platform), version + " for " + platform, 0o755}, {name: "lib/dependency", content: "needed"}}
		write(m.t, m.path(address, name.Archive(platform)), zipOf(m.t, append(entries, extra...)...))
	}
	m.index(address, version)
}

// index writes the JSON, the sums and the signature for the archives that a version has.
func (m *mirror) index(address, version string) {
	t, name := m.t, nameOf(address, version)
	t.Helper()
	listed, sums := release.MirrorVersion{Archives: map[string]release.MirrorArchive{}}, release.Sums{}
	for _, platform := range []string{linux, mac} {
		file := name.Archive(platform)
		hash, err := dirhash.HashZip(m.path(address, file), dirhash.Hash1)
		must(t, err)
		sums[file] = fmt.Sprintf("%x", sha256.Sum256([]byte(read(t, m.path(address, file)))))
		listed.Archives[platform] = release.MirrorArchive{URL: file, Hashes: []string{hash, "zh:" + sums[file], "h9:from-the-future"}}
	}
	m.writeJSON(address, version+".json", listed)
	write(t, m.path(address, name.Sums()), string(sums.Format()))
	must(t, errors.Join(os.RemoveAll(m.path(address, name.Signature())), os.RemoveAll(m.path(address, name.Key()))))
	if m.signer != nil {
		var signature strings.Builder
		must(t, openpgp.DetachSign(&signature, m.signer.entity, bytes.NewReader(sums.Format()), nil))
		write(t, m.path(address, name.Signature()), signature.String())
		write(t, m.path(address, name.Key()), string(m.signer.public))
	}
	index := release.MirrorIndex{Versions: map[string]struct{}{version: {}}}
	m.readJSON(address, release.IndexFile, &index)
	m.writeJSON(address, release.IndexFile, index)
}

func (m *mirror) writeJSON(address, file string, value any) {
	data, err := json.Marshal(value)
	must(m.t, err)
	write(m.t, m.path(address, file), string(data))
}

func (m *mirror) readJSON(address, file string, into any) (found bool) {
	data, err := os.ReadFile(m.path(address, file))
	return err == nil && json.Unmarshal(data, into) == nil
}

// edit changes the JSON of store 1.0.0.
func (m *mirror) edit(change func(map[string]release.MirrorArchive)) {
	var listed release.MirrorVersion
	m.readJSON(store, "1.0.0.json", &listed)
	change(listed.Archives)
	m.writeJSON(store, "1.0.0.json", listed)
}

// project is a checkout that has a lock file and a directory of plugins.
type project struct {
	install.Installer
	t    *testing.T
	root string
	log  *bytes.Buffer
}

// newProject can reach no server. See [server.project].
func newProject(t *testing.T, from string) *project {
	root, log := t.TempDir(), new(bytes.Buffer)
	return &project{t: t, root: root, log: log, Installer: install.Installer{
		Dir: filepath.Join(root, "plugins"), LockFile: filepath.Join(root, "goplugin.lock"), Prefix: "acme-", Platform: linux,
		From: from, Offline: true, Logger: slog.New(slog.NewTextHandler(log, nil)),
	}}
}

// clone is a teammate's checkout, which has only the lock file.
func (p *project) clone(platform string) *project {
	other := newProject(p.t, "")
	other.Platform, other.Offline, other.Transport = platform, p.Offline, p.Transport
	write(p.t, other.LockFile, read(p.t, p.LockFile))
	return other
}

// want returns a function that checks the outcome of a method, as in "installed 1.0.0, unchanged 2.0.0".
func (p *project) want(outcome string) func([]install.Result, error) []install.Result {
	return func(results []install.Result, err error) []install.Result {
		p.t.Helper()
		must(p.t, err)
		var got []string
		for _, result := range results {
			got = append(got, fmt.Sprint(result.Status, " ", result.Version))
		}
		equal(p.t, "the outcome", strings.Join(got, ", "), outcome)
		return results
	}
}

func (p *project) install(outcome string, plugins ...string) []install.Result {
	p.t.Helper()
	return p.want(outcome)(p.Install(p.t.Context(), plugins...))
}

// refused checks that a method fails, and changes nothing.
func (p *project) refused(call method, plugins []string, target error, parts ...string) (message string) {
	p.t.Helper()
	before := p.state()
	results, err := call(p.Installer, p.t.Context(), plugins...)
	wantError(p.t, err, target, parts...)
	equal(p.t, "the number of results of a failure", len(results), 0)
	equal(p.t, "the files after a failure", p.state(), before)
	return err.Error()
}

type method func(install.Installer, context.Context, ...string) ([]install.Result, error)

var (
	installing method = install.Installer.Install
	upgrading  method = install.Installer.Upgrade
	removing   method = install.Installer.Remove
)

// state lists every file and directory of the project, hidden ones included.
func (p *project) state() string {
	p.t.Helper()
	files := map[string]bool{}
	must(p.t, fs.WalkDir(os.DirFS(p.root), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			name += fmt.Sprintf(" %.4x", sha256.Sum256([]byte(read(p.t, filepath.Join(p.root, name)))))
		}
		files[name] = true
		return err
	}))
	return strings.Join(slices.Sorted(maps.Keys(files)), "\n")
}

// find does what a host does before a launch.
func (p *project) find(name string) (discovery.Plugin, error) {
	lock, err := discovery.ReadLock(p.LockFile)
	if err != nil {
		return discovery.Plugin{}, err
	}
	return discovery.Finder{Prefix: p.Prefix, Dirs: []string{p.Dir}, Platform: p.Platform, Lock: lock}.Find(name, "")
}

// runs checks which version of a plugin a host would run.
func (p *project) runs(name, version string) discovery.Plugin {
	p.t.Helper()
	found, err := p.find(name)
	must(p.t, err)
	equal(p.t, "the program that a host finds", read(p.t, found.Path), version+" for "+p.Platform)
	return found
}
