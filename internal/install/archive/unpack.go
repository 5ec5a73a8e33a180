package archive

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/goplugin/goplugin/internal/pkghash"
)

// batchSize is how many files are written before they are all flushed at once. A script's
// dependencies are thousands of small files. Each flush is a wait, and holds up the making of the
// next file in the same directory.
const batchSize = 64

// Unpack writes an archive's files into an empty directory, flushes them to the disk, and returns
// the hashes of the regular ones. Of a file's mode it keeps only whether the file is executable.
func Unpack(ctx context.Context, zipPath, dir string) (pkghash.Files, error) {
	written := pkghash.Files{}
	return written, withContents(ctx, zipPath, func(c *contents) error {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		return errors.Join(c.unpack(ctx, root, written), root.Close())
	})
}

// unpack makes the links last, so that nothing is written through a link, even on a file system
// that ignores case.
func (c *contents) unpack(ctx context.Context, root *os.Root, written pkghash.Files) error {
	for name, isInnermost := range c.dirs {
		if !isInnermost {
			continue // Each path is followed from the root, so making every parent by itself would be slow.
		}
		if err := cmp.Or(ctx.Err(), root.MkdirAll(filepath.FromSlash(name), 0o755)); err != nil {
			return err
		}
	}
	for names := range slices.Chunk(slices.Sorted(maps.Keys(c.files)), batchSize) {
		sums, err := c.writeBatch(ctx, root, names)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		for i, name := range names {
			written[name] = sums[i]
		}
	}
	for name, target := range c.links {
		if err := cmp.Or(ctx.Err(), root.Symlink(filepath.FromSlash(target), filepath.FromSlash(name))); err != nil {
			return err
		}
	}
	return nil
}

// writeBatch returns the hash of each file.
func (c *contents) writeBatch(ctx context.Context, root *os.Root, names []string) ([]string, error) {
	files, sums := make([]*os.File, len(names)), make([]string, len(names))
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(runtime.GOMAXPROCS(0))
	for i, name := range names {
		writes.Go(func() (err error) {
			files[i], err = create(root, name, c.files[name])
			if err == nil {
				sums[i], err = extract(writerUntil{ctx, files[i]}, c.files[name])
			}
			return err
		})
	}
	if err := writes.Wait(); err != nil {
		for _, file := range files {
			_ = file.Close() // The file is of no use, and is nil if it was not made.
		}
		return nil, err
	}
	var flushes errgroup.Group
	for _, file := range files {
		flushes.Go(func() error { return errors.Join(file.Sync(), file.Close()) })
	}
	return sums, flushes.Wait()
}

func create(root *os.Root, name string, entry *zip.File) (*os.File, error) {
	mode := fs.FileMode(0o644)
	if entry.Mode()&0o111 != 0 {
		mode = 0o755
	}
	return root.OpenFile(filepath.FromSlash(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
}

// extract returns the hash of what it has written.
func extract(to io.Writer, entry *zip.File) (string, error) {
	content, err := entry.Open()
	if err != nil {
		return "", refuse("%q: %w", entry.Name, err)
	}
	defer func() { _ = content.Close() }() // It is only read.
	return pkghash.Sum(io.TeeReader(entryReader{entry.Name, content}, to))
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
