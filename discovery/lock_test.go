package discovery_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/goplugin/goplugin/discovery"
)

func sum(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func TestFormat1(t *testing.T) {
	stored := read(t, "testdata/format1.lock")
	want := []discovery.LockEntry{
		{Name: "notify", Platform: "linux_amd64", SHA256: sum("notify")},
		{Name: "registry.terraform.io/hashicorp/random", Version: "3.9.0", Platform: "linux_amd64", SHA256: sum("random")},
		{Name: "store", Version: "1.2.0-rc.1+build.5", Platform: "darwin_arm64", SHA256: sum("darwin")},
		{Name: "store", Version: "1.2.0-rc.1+build.5", Platform: "linux_amd64", SHA256: sum("linux")},
	}
	crlf := strings.ReplaceAll(stored, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	must(t, err)
	for name, text := range map[string]string{
		"as stored": stored, "BOM": "\ufeff" + stored, "CRLF": crlf, "CR": strings.ReplaceAll(stored, "\n", "\r"), "UTF-16": utf16,
		"no last newline": strings.TrimSpace(stored), "spaced": strings.ReplaceAll(stored, "\n", " \n\n\t"),
		"typed by hand": strings.NewReplacer(" 3.9.0 ", "\tv3.9  ", sum("linux"), strings.ToUpper(sum("linux"))).Replace(stored),
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "goplugin.lock")
			write(t, path, text)
			lock, err := discovery.ReadLock(path)
			must(t, err)
			if got := lock.Entries(); !slices.Equal(got, want) {
				t.Errorf("Entries = %v\nwant %v", got, want)
			}
			must(t, lock.Write(path))
			if got := read(t, path); got != stored {
				t.Errorf("rewritten as:\n%s\nwant:\n%s", got, stored)
			}
		})
	}
}

func TestBrokenLockNamesTheLine(t *testing.T) {
	const header = "goplugin-lock 1\n"
	checksum := " sha256:" + sum("a")
	good := "store 1.0.0 linux_amd64" + checksum + "\n"
	for _, test := range []struct{ text, want string }{
		{"", "f:1: the file is empty"},
		{good, `f:1: a lock file starts with its format, as in "goplugin-lock 1"`},
		{"# new\ngoplugin-lock 4\nanything", "f:2: the file has format 4, and this program reads up to format 3; upgrade"},
		{header + "\r\n<<<<<<< HEAD\r\n", "f:3: this is a merge conflict"},
		{header + "store 1.0.0" + checksum, "f:2: want NAME VERSION PLATFORM sha256:SUM"},
		{header + "store latest linux_amd64" + checksum, `f:2: "latest" is not a version`},
		{header + "store 1.0.0 linux/amd64" + checksum, `f:2: "linux/amd64" is not a platform`},
		{header + "\u200b" + good, "f:2: the name"},
		{header + good[:len(good)-2], "is not a checksum"},
		{header + good + "store 2.0.0 darwin_arm64" + checksum, "f:3: store has version 2.0.0 here and version 1.0.0 above"},
		{header + good + "store 1.0.0 linux_amd64 sha256:" + sum("b"), "f:3: store has another checksum"},
	} {
		_, err := discovery.ParseLock("f", []byte(test.text))
		wantError(t, err, nil, test.want)
	}
	_, err := discovery.ReadLock(filepath.Join(t.TempDir(), "none"))
	wantError(t, err, fs.ErrNotExist, "goplugin lock")
}

func TestRecordAndUpgrade(t *testing.T) {
	dir := install(t, "acme-store_v1.0.0", "acme-store_v1.1.0", "acme-store_v2.0.0", "acme-my store")
	linux, _ := newFinder(dir)
	_, err := linux.Record("store", "")
	wantError(t, err, nil, "set Finder.Lock")

	linux.Lock = new(discovery.Lock)
	mac := linux
	mac.Platform = "darwin_arm64"
	for i, step := range []struct {
		do               func(name, constraint string) (discovery.Plugin, error)
		constraint, want string
	}{
		{linux.Record, "1.0.0", "1.0.0 linux_amd64,"},
		{linux.Record, "", "1.0.0 linux_amd64,"},
		{mac.Record, "^2 || ^1", "1.0.0 darwin_arm64,1.0.0 linux_amd64,"},
		{linux.Upgrade, "~1.0", "1.0.0 darwin_arm64,1.0.0 linux_amd64,"},
		{linux.Record, "^1.1", "1.1.0 linux_amd64,"},
		{linux.Upgrade, "", "2.0.0 linux_amd64,"},
	} {
		_, err := step.do("store", step.constraint)
		var got strings.Builder
		for _, e := range linux.Lock.Entries() {
			fmt.Fprintf(&got, "%s %s,", e.Version, e.Platform)
		}
		if err != nil || got.String() != step.want {
			t.Fatalf("step %d: the lock has %q, %v, want %q", i, &got, err, step.want)
		}
	}
	write(t, filepath.Join(dir, "acme-store_v2.0.0"), "rebuilt")
	_, err = linux.Record("store", "")
	wantError(t, err, discovery.ErrChecksum)
	if p, err := linux.Upgrade("store", ""); err != nil || p.SHA256 != sum("rebuilt") {
		t.Errorf("Upgrade = %#v, %v, want the rebuilt file's checksum", p, err)
	}
	_, err = linux.Record("my store", "")
	wantError(t, err, nil, "rename the file")
}

func TestWriteReplacesTheFileWhole(t *testing.T) {
	needUnix(t)
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	must(t, os.WriteFile(target, []byte("old"), 0o600))
	must(t, os.Symlink("target", link))
	reader, err := os.Open(target)
	must(t, err)
	t.Cleanup(func() { must(t, reader.Close()) })

	must(t, new(discovery.Lock).Write(link))
	if seen, err := io.ReadAll(reader); err != nil || string(seen) != "old" {
		t.Errorf("a reader that began earlier saw %q, %v, want the old content", seen, err)
	}
	info, err := os.Stat(target)
	must(t, err)
	if entries, _ := os.ReadDir(dir); read(t, target) != "goplugin-lock 1\n" || info.Mode() != 0o600 || len(entries) != 2 {
		t.Errorf("the target has %q and mode %v, among %v, want an empty lock with mode 0600, and no temporary file", read(t, target), info.Mode(), entries)
	}
}

func FuzzLockRoundTrip(f *testing.F) {
	f.Add("goplugin-lock 1 # a\nb v1 c_d sha256:" + sum("") + " # e\n")
	f.Add("goplugin-lock 2\nb 1 source \"\\x23 \\t\"\nb 1 constraint ^1  || 2\nb 1 c_d zh:" + sum(""))
	f.Fuzz(func(t *testing.T, text string) {
		lock, err := discovery.ParseLock("f", []byte(text))
		if err != nil {
			return
		}
		path := filepath.Join(t.TempDir(), "f")
		must(t, lock.Write(path))
		if again, err := discovery.ReadLock(path); err != nil || !slices.Equal(again.Entries(), lock.Entries()) {
			t.Errorf("%v was read back as %v, %v", lock.Entries(), again.Entries(), err)
		}
	})
}
