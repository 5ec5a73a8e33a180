//go:build unix

package publish

import (
	"archive/zip"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/release"
)

const shellScript = "#!/bin/sh\necho hello\n"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got the error %v, want one with %q", err, part)
	}
}

// files maps a path to its content. A path that ends in * is executable, and one that ends in @ is a link.
type files map[string]string

func (f files) write(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range f {
		path := filepath.Join(dir, strings.TrimRight(name, "*@"))
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		switch name[len(name)-1] {
		case '@':
			must(t, os.Symlink(content, path))
		case '*':
			must(t, os.WriteFile(path, []byte(content), 0o755))
		default:
			must(t, os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return dir
}

// readFS returns what is in a directory or an archive.
func readFS(t *testing.T, fsys fs.FS) files {
	t.Helper()
	found := files{}
	must(t, fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := fsys.Open(name)
		must(t, err)
		info, err := file.Stat()
		must(t, err)
		content, err := io.ReadAll(file)
		must(t, err)
		if info.Mode()&fs.ModeSymlink != 0 {
			name += "@"
		} else if info.Mode()&0o111 != 0 {
			name += "*"
		}
		found[name] = string(content)
		return file.Close()
	}))
	return found
}

func readArchive(t *testing.T, result *Result, i int) files {
	t.Helper()
	archive, err := zip.OpenReader(filepath.Join(result.Location, result.Archives[i].Name))
	must(t, err)
	defer func() { must(t, archive.Close()) }()
	return readFS(t, archive)
}

// newRequest is for example.com/acme/store 1.0.0, to a new directory.
func newRequest(t *testing.T, source files, platforms ...string) *Request {
	t.Helper()
	return &Request{
		Address: release.Address{Host: "example.com", Namespace: "acme", Type: "store"}, Version: "1.0.0", Prefix: "acme-",
		Path: source.write(t), Platforms: platforms, To: t.TempDir(), NoTrial: true,
		Logger: slog.New(slog.DiscardHandler), Progress: func(string) {},
	}
}

func mustPublish(t *testing.T, r *Request) *Result {
	t.Helper()
	result, err := r.Publish(t.Context())
	must(t, err)
	return result
}

func platformsOf(result *Result) string {
	var platforms []string
	for _, a := range result.Archives {
		platforms = append(platforms, a.Platform)
	}
	return strings.Join(platforms, " ")
}
