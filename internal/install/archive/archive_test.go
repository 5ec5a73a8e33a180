package archive_test

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/install/archive"
	"github.com/goplugin/goplugin/internal/pkghash"
)

type entry struct {
	name, content string
	mode          fs.FileMode
	// size, if it is set, is what the archive claims in place of the truth.
	size uint64
}

func link(name, target string) entry { return entry{name: name, content: target, mode: fs.ModeSymlink} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func zipFile(t *testing.T, entries ...entry) string {
	t.Helper()
	var out bytes.Buffer
	writer := zip.NewWriter(&out)
	for _, e := range entries {
		size := uint64(len(e.content))
		header := &zip.FileHeader{Name: e.name, CRC32: crc32.ChecksumIEEE([]byte(e.content)), CompressedSize64: size, UncompressedSize64: cmp.Or(e.size, size)}
		header.SetMode(e.mode)
		file, err := writer.CreateRaw(header)
		must(t, err)
		_, err = file.Write([]byte(e.content))
		must(t, err)
	}
	path := filepath.Join(t.TempDir(), "package.zip")
	must(t, errors.Join(writer.Close(), os.WriteFile(path, out.Bytes(), 0o600)))
	return path
}

func many(count int, format string) (entries []entry) {
	for i := range count {
		entries = append(entries, entry{name: fmt.Sprintf(format, i)})
	}
	return entries
}

func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if !errors.Is(err, archive.ErrRefused) || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want a refusal that says %q", err, want)
	}
}

func TestRefusedBeforeAnythingIsWritten(t *testing.T) {
	for name, test := range map[string]struct {
		entries []entry
		want    string
	}{
		"parent":                {[]entry{{name: "a/../../b"}}, "leads outside"},
		"absolute":              {[]entry{{name: "/b"}}, "leads outside"},
		"drive":                 {[]entry{{name: "C:/b"}}, "leads outside"},
		"backslash":             {[]entry{{name: `..\b`}}, "backslash"},
		"line break":            {[]entry{{name: "a\nb"}}, "control character"},
		"long path":             {[]entry{{name: strings.Repeat("a/", 600) + "b"}}, "limit of 1024"},
		"twice":                 {[]entry{{name: "a"}, {name: "./a"}}, "twice"},
		"pipe":                  {[]entry{{name: "a", mode: fs.ModeNamedPipe}}, "not a file"},
		"absolute link":         {[]entry{link("a", "/b")}, "outside"},
		"link to the parent":    {[]entry{link("a/b", "../..")}, "outside"},
		"parent of a link":      {[]entry{link("a", "."), link("b", "a/..")}, "outside"},
		"file under a link":     {[]entry{link("a", "."), {name: "a/b"}}, "also as a file or a link"},
		"link over a directory": {[]entry{link("a/b", ".."), link("a", ".")}, "twice"},
		"dangling link":         {[]entry{link("a", "b")}, "leads to nothing"},
		"circle of links":       {[]entry{link("a", "b"), link("b", "a")}, "leads to nothing"},
		"large files":           {[]entry{{name: "a", size: 3 << 30}, {name: "b", size: 3 << 30}}, "limit of 4 GiB"},
		"sizes that overflow":   {[]entry{{name: "a", size: 2}, {name: "b", size: 1<<64 - 1}}, "limit of 4 GiB"},
		"many files":            {many(archive.MaxFiles, "%d"), "100001 entries"},
		"many directories":      {many(300, "%d/"+strings.Repeat("a/", 400)+"b"), "limit of 100000"},
		"long list":             {many(600, "%d"+strings.Repeat("a", 60_000)), "limit of 32 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			path, dir := zipFile(t, append([]entry{{name: "harmless"}}, test.entries...)...), t.TempDir()
			wantRefusal(t, unpack(t.Context(), path, dir), test.want)
			if written, err := os.ReadDir(dir); err != nil || len(written) > 0 {
				t.Errorf("the directory has %v, %v, want nothing", written, err)
			}
		})
	}
}

func TestLinksThatTakeLongToFollow(t *testing.T) {
	entries := []entry{link("0", ".")}
	for i := 1; i < 400; i++ {
		entries = append(entries, link(fmt.Sprint(i), strings.Repeat("./", 500)+fmt.Sprint(min(i-1, 20))))
	}
	wantRefusal(t, archive.Check(t.Context(), zipFile(t, entries...)), "more steps")
}

func TestArchivesThatLie(t *testing.T) {
	path := zipFile(t, entry{name: "a", content: "longer than it claims", size: 1})
	must(t, archive.Check(t.Context(), path))
	wantRefusal(t, unpack(t.Context(), path, t.TempDir()), `"a"`)

	data, err := os.ReadFile(path)
	must(t, err)
	const compressedSizeOffset = 20
	data[bytes.Index(data, []byte("PK\x01\x02"))+compressedSizeOffset+2] = 1
	must(t, os.WriteFile(path, data, 0o600))
	wantRefusal(t, archive.Check(t.Context(), path), "overlap")

	must(t, os.WriteFile(path, []byte("<html>"), 0o600))
	wantRefusal(t, archive.Check(t.Context(), path), "not a valid zip file")
}

func TestUnpack(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs Unix permissions and links")
	}
	path, dir := zipFile(t,
		link("bin/tool", "../current/tool"), link("current", "./lib"), entry{name: "empty/", mode: fs.ModeDir},
		entry{name: "lib/tool", content: "tool", mode: fs.ModeSetuid | 0o777}, entry{name: "lib/data", content: "data"},
	), t.TempDir()
	written, err := archive.Unpack(t.Context(), path, dir)
	must(t, err)
	if len(written) != 2 || !written.Has(dir, "lib/tool") || !written.Has(dir, "lib/data") {
		t.Errorf("Unpack returned the hashes %v, want those of the two regular files", written)
	}
	for name, want := range map[string]fs.FileMode{"bin/tool": 0o700, "lib/data": 0o600} {
		info, err := os.Stat(filepath.Join(dir, name))
		must(t, err)
		if got := info.Mode() &^ 0o055; got != want { // The umask may have taken those bits.
			t.Errorf("%s has the mode %v, want %v and no more than read and execute for others", name, info.Mode(), want)
		}
	}
	unpacked, err := pkghash.Dir(dir)
	must(t, err)
	if packed, err := pkghash.Zip(t.Context(), path); err != nil || packed != unpacked {
		t.Errorf("the archive has the hash %s, %v, and its files have %s", packed, err, unpacked)
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := unpack(ctx, path, t.TempDir()); !errors.Is(err, context.Canceled) {
		t.Errorf("Unpack after a cancellation returned %v, want context.Canceled", err)
	}
}

func unpack(ctx context.Context, path, dir string) error {
	_, err := archive.Unpack(ctx, path, dir)
	return err
}
