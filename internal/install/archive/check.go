// Package archive checks and unpacks zip and tar.gz files that come from strangers.
package archive

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/goplugin/goplugin/internal/pkghash"
)

const (
	// MaxBytes bounds an archive, and also the sum of its unpacked files.
	MaxBytes int64 = 4 << 30
	// MaxFiles bounds the files, links and directories in an archive.
	MaxFiles = 100_000

	// maxListing bounds the zip file's own list of its entries, which is held in memory.
	maxListing = 32 << 20
	// maxPath bounds the name of an entry, and the target of a link.
	maxPath = 1024
	// maxHops bounds a chain of links, below the bound of every system.
	maxHops = 30
	// maxSteps bounds the parts of paths in all those chains together, and so the time that
	// following them takes.
	maxSteps = 20 * MaxFiles
)

// ErrRefused means that an archive is malformed, unsafe or too large.
var ErrRefused = errors.New("the archive is refused")

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrRefused, fmt.Errorf(format, args...))
}

// Check reports why [Unpack] would refuse an archive. It reads only the list of entries and the
// links.
func Check(ctx context.Context, zipPath string) error {
	return withContents(ctx, zipPath, func(*contents) error { return nil })
}

// contents is an archive that is safe to unpack. Every name is clean, and has slashes.
type contents struct {
	files map[string]*zip.File
	// links maps a link to its target.
	links map[string]string
	// dirs also has the directories that only the names of other entries imply. Its values are true
	// for those that hold no other directory.
	dirs map[string]bool
	// wrapper is left out of every name. See [pkghash.Wrapper].
	wrapper string
	bytes   uint64
	steps   int
}

func withContents(ctx context.Context, zipPath string, use func(*contents) error) error {
	file, err := os.Open(zipPath)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // It is only read.
	entries, err := list(file)
	if err != nil {
		return err
	}
	c := &contents{files: map[string]*zip.File{}, links: map[string]string{}, dirs: map[string]bool{}}
	c.wrapper = wrapperOf(entries)
	for _, entry := range entries {
		if err := cmp.Or(ctx.Err(), c.add(entry)); err != nil {
			return err
		}
	}
	for name := range c.links {
		if err := ctx.Err(); err != nil {
			return err
		}
		hops := maxHops
		if _, ok := c.follow(".", name, &hops); c.steps > maxSteps {
			return refuse("its links take more steps to follow than the limit of %d", maxSteps)
		} else if !ok {
			return refuse("the link %q leads to nothing in the archive", name)
		}
	}
	return use(c)
}

func wrapperOf(entries []*zip.File) string {
	var names []string
	for _, entry := range entries {
		if !entry.Mode().IsDir() {
			names = append(names, path.Clean(entry.Name))
		}
	}
	return pkghash.Wrapper(slices.Values(names))
}

func list(file *os.File) ([]*zip.File, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > MaxBytes {
		return nil, refuse("it is larger than the limit of %d GiB", MaxBytes>>30)
	}
	metered := &meteredReader{file: file}
	metered.left.Store(maxListing)
	reader, err := zip.NewReader(metered, info.Size())
	switch {
	case metered.left.Load() < 0:
		return nil, refuse("its list of entries is larger than the limit of %d MiB", maxListing>>20)
	case err != nil && !errors.Is(err, zip.ErrInsecurePath): // The checks that follow name the path.
		return nil, refuse("%w", err)
	case len(reader.File) > MaxFiles:
		return nil, refuse("it has %d entries, and the limit is %d", len(reader.File), MaxFiles)
	}
	// Entries that share their data could make a small archive take for ever to read.
	left := uint64(info.Size())
	for _, entry := range reader.File {
		if entry.CompressedSize64 > left {
			return nil, refuse("its entries overlap, or run past its end")
		}
		left -= entry.CompressedSize64
	}
	metered.left.Store(math.MaxInt64)
	return reader.File, nil
}

// meteredReader stops archive/zip from reading a list of any length into memory.
type meteredReader struct {
	file io.ReaderAt
	left atomic.Int64
}

func (m *meteredReader) ReadAt(p []byte, offset int64) (int, error) {
	left := m.left.Add(-int64(len(p)))
	if left < 0 {
		return 0, ErrRefused
	}
	return m.file.ReadAt(p, offset)
}

func (c *contents) add(entry *zip.File) error {
	if err := checkName(entry.Name); err != nil {
		return err
	}
	// The sizes can be trusted, because archive/zip fails a file that is longer than it claims.
	c.bytes += entry.UncompressedSize64
	if max(c.bytes, entry.UncompressedSize64) > uint64(MaxBytes) {
		return refuse("its files add up to more than the limit of %d GiB", MaxBytes>>30)
	}
	name, mode := path.Clean(entry.Name), entry.Mode()
	if pkghash.PosesAsDir(entry) {
		return refuse("%q is named as a file but marked as a directory", name)
	}
	name, isInside := strings.CutPrefix(name, c.wrapper)
	if !isInside {
		return nil // It is the wrapper, or an empty directory beside that.
	}
	if mode.IsDir() {
		return c.addDir(name)
	}
	if err := c.addDir(path.Dir(name)); err != nil {
		return err
	}
	switch {
	case c.has(name):
		return refuse("it has %q twice", name)
	case mode.IsRegular():
		c.files[name] = entry
		return nil
	case mode.Type() == fs.ModeSymlink:
		return c.addLink(name, entry)
	}
	return refuse("%q is not a file, a directory or a link", name)
}

func checkName(name string) error {
	switch {
	case len(name) > maxPath:
		return refuse("the path that starts %.60q is longer than the limit of %d bytes", name, maxPath)
	case path.IsAbs(name) || strings.Contains("/"+name+"/", "/../") || len(name) > 1 && name[1] == ':':
		return refuse("the path %q leads outside the package", name)
	case name == "" || !utf8.ValidString(name) || strings.Contains(name, `\`) || strings.ContainsFunc(name, unicode.IsControl):
		return refuse("the path %q is empty, is not UTF-8, or has a backslash or a control character", name)
	}
	return nil
}

func (c *contents) has(name string) bool {
	_, isDir := c.dirs[name]
	return name == "." || isDir || c.files[name] != nil || c.links[name] != ""
}

func (c *contents) addDir(name string) error {
	for isInnermost := true; name != "."; name, isInnermost = path.Dir(name), false {
		if wasInnermost, known := c.dirs[name]; known {
			c.dirs[name] = wasInnermost && isInnermost
			break
		}
		if c.has(name) {
			return refuse("it has %q as a directory, and also as a file or a link", name)
		}
		c.dirs[name] = isInnermost
	}
	if len(c.dirs)+len(c.files)+len(c.links) > MaxFiles {
		return refuse("with its directories, it has more entries than the limit of %d", MaxFiles)
	}
	return nil
}

func (c *contents) addLink(name string, entry *zip.File) error {
	if entry.UncompressedSize64 > maxPath {
		return refuse("the target of the link %q is longer than the limit of %d bytes", name, maxPath)
	}
	var target strings.Builder
	if _, err := extract(&target, entry); err != nil {
		return err
	}
	if !pkghash.LinkStaysInside(name, target.String()) {
		return refuse("the link %q leads to %q, which may be outside the package", name, target.String())
	}
	c.links[name] = target.String()
	return nil
}

// follow returns the file or the directory that a path leads to from dir.
func (c *contents) follow(dir, target string, hops *int) (name string, ok bool) {
	for part := range strings.SplitSeq(target, "/") {
		c.steps++
		name = path.Join(dir, part)
		ok = c.has(name)
		if next := c.links[name]; next != "" {
			if *hops--; *hops < 0 {
				return "", false
			}
			name, ok = c.follow(dir, next, hops)
		}
		if !ok {
			return "", false
		}
		dir = name
	}
	return name, true
}
