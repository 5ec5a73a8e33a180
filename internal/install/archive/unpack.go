package archive

import (
	"archive/zip"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// flushers is how many files may be on their way to the disk at once.
// A script's dependencies are thousands of small files, and each flush is a wait.
const flushers = 16

// Unpack writes an archive's files into an empty directory, and flushes them to the disk.
// Of a file's mode it keeps only whether the file is executable.
func Unpack(ctx context.Context, zipPath, dir string) error {
	return withContents(zipPath, func(c *contents) error {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		return errors.Join(c.unpack(ctx, root), root.Close())
	})
}

// unpack makes the links last, so that nothing is written through a link, even on a file system
// that ignores case.
func (c *contents) unpack(ctx context.Context, root *os.Root) error {
	for name := range c.dirs {
		if err := root.MkdirAll(filepath.FromSlash(name), 0o755); err != nil {
			return err
		}
	}
	if err := c.writeFiles(ctx, root); err != nil {
		return err
	}
	for name, target := range c.links {
		if err := root.Symlink(filepath.FromSlash(target), filepath.FromSlash(name)); err != nil {
			return err
		}
	}
	return nil
}

func (c *contents) writeFiles(ctx context.Context, root *os.Root) error {
	var flushes errgroup.Group
	flushes.SetLimit(flushers)
	for name, entry := range c.files {
		mode := fs.FileMode(0o644)
		if entry.Mode()&0o111 != 0 {
			mode = 0o755
		}
		file, err := root.OpenFile(filepath.FromSlash(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return errors.Join(err, flushes.Wait())
		}
		if err := extract(writerUntil{ctx, file}, entry); err != nil {
			return errors.Join(err, file.Close(), flushes.Wait())
		}
		flushes.Go(func() error { return errors.Join(file.Sync(), file.Close()) })
	}
	return flushes.Wait()
}

func extract(to io.Writer, entry *zip.File) error {
	content, err := entry.Open()
	if err != nil {
		return refuse("%q: %w", entry.Name, err)
	}
	defer func() { _ = content.Close() }() // It is only read.
	_, err = io.Copy(to, entryReader{entry.Name, content})
	return err
}

// entryReader blames the archive for a failed read, so that it is not mistaken for a failed write.
type entryReader struct {
	name    string
	content io.Reader
}

func (r entryReader) Read(p []byte) (int, error) {
	n, err := r.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = refuse("%q: %w", r.name, err)
	}
	return n, err
}

// writerUntil lets a context interrupt a large file.
type writerUntil struct {
	ctx  context.Context
	file io.Writer
}

func (w writerUntil) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.file.Write(p)
}
