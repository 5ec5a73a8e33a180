package archive_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/install/archive"
)

// tarFile gives each entry no content, whatever size its header claims.
func tarFile(t *testing.T, headers ...tar.Header) string {
	t.Helper()
	var out bytes.Buffer
	compressed, err := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	must(t, err)
	writer := tar.NewWriter(compressed)
	for _, header := range headers {
		must(t, writer.WriteHeader(&header))
	}
	path := filepath.Join(t.TempDir(), "package")
	must(t, errors.Join(compressed.Close(), os.WriteFile(path, out.Bytes(), 0o600)))
	return path
}

func unpackAny(ctx context.Context, path, dir string) error {
	zipPath, err := archive.AsZip(ctx, path, "")
	if err != nil {
		return err
	}
	return unpack(ctx, zipPath, dir)
}

func TestATarFilePassesTheSameChecks(t *testing.T) {
	for name, test := range map[string]struct {
		headers []tar.Header
		want    string
	}{
		"parent":                  {[]tar.Header{{Name: "a/../../b"}}, "leads outside"},
		"absolute":                {[]tar.Header{{Name: "/b"}}, "leads outside"},
		"twice":                   {[]tar.Header{{Name: "a"}, {Name: "./a"}}, "twice"},
		"device":                  {[]tar.Header{{Name: "a", Typeflag: tar.TypeChar}}, "not a file"},
		"hard link":               {[]tar.Header{{Name: "a", Typeflag: tar.TypeLink, Linkname: "b"}}, "not a file"},
		"link out of the wrapper": {[]tar.Header{{Name: "w/a"}, {Name: "w/b", Typeflag: tar.TypeSymlink, Linkname: "../w/a"}}, "outside"},
		"large":                   {[]tar.Header{{Name: "a", Size: 5 << 30}}, "limit of 4 GiB"},
		"cut short":               {[]tar.Header{{Name: "a", Size: 1}}, "unexpected EOF"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			wantRefusal(t, unpackAny(t.Context(), tarFile(t, test.headers...), dir), test.want)
			if written, err := os.ReadDir(dir); err != nil || len(written) > 0 {
				t.Errorf("the directory has %v, %v, want nothing", written, err)
			}
		})
	}
	comment := tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": "a commit"}}
	path := tarFile(t, comment, tar.Header{Name: "./"}, tar.Header{Name: "./a"})
	must(t, unpackAny(t.Context(), path, t.TempDir()))
	data, err := os.ReadFile(path)
	must(t, err)
	data[len(data)-5]++
	must(t, os.WriteFile(path, data, 0o600))
	wantRefusal(t, unpackAny(t.Context(), path, t.TempDir()), "checksum")
}

// endsOnWrite is a context that is canceled as soon as a directory is no longer empty.
type endsOnWrite struct {
	context.Context
	dir string
}

func (c endsOnWrite) Err() error {
	if written, _ := os.ReadDir(c.dir); len(written) > 0 {
		return context.Canceled
	}
	return nil
}

func TestCancelingStopsEveryKindOfEntry(t *testing.T) {
	links := many(500, "%d")
	for i := range links {
		links[i] = link(links[i].name, ".")
	}
	for name, entries := range map[string][]entry{
		"deep directories": many(100, "%d/"+strings.Repeat("a/", 100)+"b"), "empty files": many(500, "%d"), "links": links,
	} {
		dir := t.TempDir()
		err := unpack(endsOnWrite{t.Context(), dir}, zipFile(t, entries...), dir)
		if written, _ := os.ReadDir(dir); !errors.Is(err, context.Canceled) || len(written) > 64 {
			t.Errorf("%s: Unpack made %d entries and returned %v, want it to stop at once", name, len(written), err)
		}
	}
}
