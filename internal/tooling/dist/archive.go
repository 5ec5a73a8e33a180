package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"debug/buildinfo"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	modzip "golang.org/x/mod/zip"
)

// member is a file at the top of an archive.
type member struct {
	path string
	mode fs.FileMode
}

// commitTime dates an archive's members, so that one commit always gives the same bytes.
func commitTime(info *buildinfo.BuildInfo) (when time.Time) {
	for _, setting := range info.Settings {
		if setting.Key == "vcs.time" {
			when, _ = time.Parse(time.RFC3339, setting.Value) // The go command wrote it.
		}
	}
	return when
}

func packTar(members []member, when time.Time) ([]byte, error) {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	err := copyMembers(members, func(m member, size int) (io.Writer, error) {
		return archive, archive.WriteHeader(&tar.Header{Name: filepath.Base(m.path), Mode: int64(m.mode), Size: int64(size), ModTime: when})
	})
	err = errors.Join(err, archive.Close(), compressed.Close())
	return out.Bytes(), err
}

func packZip(members []member, when time.Time) ([]byte, error) {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	err := copyMembers(members, func(m member, _ int) (io.Writer, error) {
		header := &zip.FileHeader{Name: filepath.Base(m.path), Method: zip.Deflate, Modified: when}
		header.SetMode(m.mode)
		return archive.CreateHeader(header)
	})
	err = errors.Join(err, archive.Close())
	return out.Bytes(), err
}

func copyMembers(members []member, create func(m member, size int) (io.Writer, error)) error {
	for _, m := range members {
		content, err := os.ReadFile(m.path)
		if err != nil {
			return err
		}
		w, err := create(m, len(content))
		if err != nil {
			return err
		}
		if _, err := w.Write(content); err != nil {
			return err
		}
	}
	return nil
}

// moduleZip packs the tracked files as a module proxy would.
func (r *release) moduleZip(ctx context.Context) ([]byte, error) {
	names, err := command(ctx, r.root, nil, "git", "ls-files", "-z")
	if err != nil {
		return nil, err
	}
	var files []modzip.File
	for name := range strings.SplitSeq(strings.TrimSuffix(names, "\x00"), "\x00") {
		file := trackedFile{r.root, name}
		if _, err := file.Lstat(); !errors.Is(err, fs.ErrNotExist) {
			files = append(files, file)
		}
	}
	var out bytes.Buffer
	err = modzip.Create(&out, r.module, files)
	return out.Bytes(), err
}

type trackedFile struct{ root, name string }

func (f trackedFile) Path() string                 { return f.name }
func (f trackedFile) Lstat() (fs.FileInfo, error)  { return os.Lstat(filepath.Join(f.root, f.name)) }
func (f trackedFile) Open() (io.ReadCloser, error) { return os.Open(filepath.Join(f.root, f.name)) }
