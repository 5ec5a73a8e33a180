// Package pkghash computes the "h1:" hash that Terraform and Go's modules give to a tree of files.
//
// It differs from golang.org/x/mod's dirhash only where that gives a zip file and its unpacked
// files different hashes: a directory never counts, and a link counts as a file that holds its
// target.
package pkghash

import (
	"archive/zip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// ErrIrregular means that a directory holds something that no package can.
var ErrIrregular = errors.New("cannot be part of a package")

// Files maps the path of each file in a package, with slashes, to its SHA-256 in hexadecimal.
type Files map[string]string

// Hash returns the hash of the whole package.
func (f Files) Hash() string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(f)) {
		_, _ = fmt.Fprintf(hash, "%s  %s\n", f[name], name) // A hash takes every write.
	}
	return "h1:" + base64.StdEncoding.EncodeToString(hash.Sum(nil))
}

// Wrapper returns the directory that holds all the named files, with a slash at its end, or "". A
// program is at the top of its package, so such a directory is only the archive's wrapping.
func Wrapper(names iter.Seq[string]) (wrapper string) {
	for name := range names {
		top := name[:strings.Index(name, "/")+1]
		if top == "" || wrapper != "" && top != wrapper {
			return ""
		}
		wrapper = top
	}
	return wrapper
}

// Unwrapped returns the files of an archive under the names that they have once it is unpacked.
func (f Files) Unwrapped() Files {
	wrapper, files := Wrapper(maps.Keys(f)), make(Files, len(f))
	for name, sum := range f {
		files[strings.TrimPrefix(name, wrapper)] = sum
	}
	return files
}

// Has reports whether the file or the link called name under dir is the one in f.
func (f Files) Has(dir, name string) bool {
	file := filepath.Join(dir, name)
	info, err := os.Lstat(file)
	if err != nil || f[name] == "" {
		return false
	}
	var got string
	switch {
	case info.Mode().IsRegular():
		got, err = File(file)
	case info.Mode().Type() == fs.ModeSymlink:
		got, err = hashLink(file, name)
	}
	return err == nil && got == f[name]
}

// hashLink insists that a link leads to something in the package. Otherwise a small
// file could be replaced by a link whose target is the file's text, with no change to the hash.
func hashLink(file, name string) (string, error) {
	target, err := os.Readlink(file)
	if err != nil {
		return "", err
	}
	target = filepath.ToSlash(target)
	if _, err := os.Stat(file); err != nil || !LinkStaysInside(name, target) {
		return "", fmt.Errorf("%s is a link that leads outside or nowhere, and %w", file, ErrIrregular)
	}
	return Sum(strings.NewReader(target))
}

// LinkStaysInside reports whether the link called name cannot lead out of its package, provided
// that no other link does. It allows ".." only at the start, since after a link ".." could lead
// anywhere.
func LinkStaysInside(name, target string) bool {
	if target == "" || path.IsAbs(target) || strings.ContainsAny(target, "\\:\x00") {
		return false
	}
	depth, descended := strings.Count(name, "/"), false
	for part := range strings.SplitSeq(target, "/") {
		switch {
		case part == "." || part == "":
		case part != "..":
			descended = true
		case descended || depth == 0:
			return false
		default:
			depth--
		}
	}
	return true
}

// Zip returns the hash that [Dir] gives once the archive is unpacked.
func Zip(ctx context.Context, file string) (string, error) {
	unpacked, _, err := ZipBothWays(ctx, file)
	return unpacked, err
}

// ZipBothWays also returns the hash that dirhash gives to the archive, which counts entries for
// directories and takes each name as it is written. Terraform puts that hash in the mirrors that it
// makes.
func ZipBothWays(ctx context.Context, file string) (unpacked, asListed string, _ error) {
	archive, err := zip.OpenReader(file)
	if err != nil {
		return "", "", err
	}
	defer func() { _ = archive.Close() }() // It is only read.
	files, entries := Files{}, Files{}
	for _, entry := range archive.File {
		// The caller may trust the first hash because the second is right, so the second must
		// determine the first.
		switch name := entry.Name; {
		case strings.Contains(name, "\n"):
			return "", "", fmt.Errorf("%q has a line break in its name, and %w", name, ErrIrregular)
		case PosesAsDir(entry):
			return "", "", fmt.Errorf("%q is named as a file but marked as a directory, and %w", name, ErrIrregular)
		case !entry.Mode().IsDir() && files[path.Clean(name)] != "":
			return "", "", fmt.Errorf("a second %q %w", name, ErrIrregular)
		}
		content, err := entry.Open()
		if err != nil {
			return "", "", err
		}
		if entries[entry.Name], err = sumAndClose(ctx, content); err != nil {
			return "", "", err
		}
		if !entry.Mode().IsDir() {
			files[path.Clean(entry.Name)] = entries[entry.Name]
		}
	}
	return files.Unwrapped().Hash(), entries.Hash(), nil
}

// PosesAsDir reports whether only an entry's mode makes it a directory. The hash of
// an archive ignores modes, so it would count such an entry as a file that is never unpacked.
func PosesAsDir(entry *zip.File) bool {
	return entry.Mode().IsDir() && !strings.HasSuffix(entry.Name, "/")
}

// File returns the SHA-256 of one file, in hexadecimal.
func File(file string) (string, error) { return sumFile(context.Background(), file) }

func sumFile(ctx context.Context, file string) (string, error) {
	// O_NONBLOCK means nothing for a regular file. It spares the calls by which package os would set
	// that flag and clear it again.
	content, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	return sumAndClose(ctx, content)
}

func sumAndClose(ctx context.Context, content io.ReadCloser) (string, error) {
	defer func() { _ = content.Close() }() // It is only read.
	return Sum(Until(ctx, content))
}

// Until returns a reader that fails once a context has ended.
func Until(ctx context.Context, content io.Reader) io.Reader { return readerUntil{ctx, content} }

type readerUntil struct {
	ctx     context.Context
	content io.Reader
}

func (r readerUntil) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.content.Read(p)
}

// buffers spares a package of many small files a buffer for each.
var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// Sum returns the SHA-256 of content, in hexadecimal.
func Sum(content io.Reader) (string, error) {
	hash, buffer := sha256.New(), buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	// A file would offer its own WriteTo, which ignores the buffer.
	if _, err := io.CopyBuffer(hash, struct{ io.Reader }{content}, buffer[:]); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
