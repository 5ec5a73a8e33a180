// Package lockfile reads, writes and checks lock files, for packages discovery and install.
// The formats are described in docs/reference/files.md. Every one of them must open for ever.
package lockfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/moby/sys/atomicwriter"

	"github.com/goplugin/goplugin/internal/manifest"
)

// FromRegistry is the source of a plugin that comes from the host in its address.
const FromRegistry = "registry"

// File is the content of a lock file. The zero value is empty.
type File struct {
	// plugins are sorted by name.
	plugins []Plugin
	// Comments survive a rewrite: at the top, at the end, and above each plugin.
	header, footer []string
	comments       map[string][]string
}

// Plugin is all that a lock says about one plugin.
type Plugin struct {
	Name, Version string
	// Source is [FromRegistry], a URL or a directory. It is empty for a file that was only found on
	// the disk.
	Source string
	// Signer is the fingerprint of the key that must sign every version, or is empty.
	Signer string
	// Constraint bounds an upgrade.
	Constraint string
	// Platforms is keyed by GOOS_GOARCH.
	Platforms map[string]Hashes
	// Approved is all that the plugin may use. It is nil if nothing was ever asked, as for a package
	// that has no manifest. What it points to is never changed.
	Approved *manifest.Needs
	// Previous is what the lock had before the latest change of version, or is nil. Its own
	// Previous is nil, and it is never changed.
	Previous *Plugin
}

// Hashes identify one platform's build. Each has its prefix, and any of them may be empty.
type Hashes struct {
	// Program, "sha256:", covers the executable alone. It is all that format 1 has.
	Program string
	// Package, "h1:", covers the names and the contents of all the unpacked files.
	Package string
	// Archive, "zh:", covers the archive. A registry publishes no other hash.
	Archive string
}

// Read reads a lock file. If there is none, the error is [fs.ErrNotExist].
func Read(path string) (*File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Target returns the file that [File.Write] replaces, which differs from path if that is a link.
func Target(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// Write replaces the file at path atomically or, where that is impossible, writes over it. It
// follows a symbolic link, and keeps the file's permissions.
func (f *File) Write(path string) error {
	path = Target(path)
	mode := fs.FileMode(0o644)
	info, statErr := os.Stat(path)
	if statErr == nil {
		mode = info.Mode().Perm()
	}
	data := f.Format()
	err := atomicwriter.WriteFile(path, data, mode)
	// A container may have the file mounted by itself, and in a directory that it cannot change.
	isFixed := errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.EXDEV) ||
		errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrPermission)
	if isFixed && statErr == nil {
		err = overwrite(path, data, info.Size())
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// overwrite changes a file that cannot be replaced. Blank lines mean nothing in a lock, so they
// claim the room first and pad the one write that matters. Between any two steps, the file has the
// old lock or the new.
func overwrite(path string, data []byte, oldSize int64) (err error) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Sync(), file.Close()) }()
	blank := func(count int64) []byte { return bytes.Repeat([]byte("\n"), int(max(count, 0))) }
	size := int64(len(data))
	if _, err := file.WriteAt(blank(size-oldSize), oldSize); err != nil {
		return errors.Join(err, file.Truncate(oldSize))
	}
	if _, err := file.WriteAt(append(data, blank(oldSize-size)...), 0); err != nil {
		return err
	}
	return file.Truncate(size)
}

// Names returns the plugins' names, sorted.
func (f *File) Names() []string {
	names := make([]string, len(f.plugins))
	for i, p := range f.plugins {
		names[i] = p.Name
	}
	return names
}

// Get returns a copy of a plugin. If the lock lacks it, the copy has only the name and an empty
// map.
func (f *File) Get(name string) (_ Plugin, locked bool) {
	p := Plugin{Name: name, Platforms: map[string]Hashes{}}
	index, locked := f.search(name)
	if locked {
		p = f.plugins[index]
		p.Platforms = maps.Clone(p.Platforms)
	}
	return p, locked
}

// Put adds a plugin, or replaces the one that has its name.
func (f *File) Put(p Plugin) {
	if index, locked := f.search(p.Name); locked {
		f.plugins[index] = p
	} else {
		f.plugins = slices.Insert(f.plugins, index, p)
	}
}

// Delete forgets a plugin.
func (f *File) Delete(name string) {
	if index, locked := f.search(name); locked {
		f.plugins = slices.Delete(f.plugins, index, index+1)
	}
}

// Clone returns a copy that later changes to f leave alone.
func (f *File) Clone() *File {
	clone := *f
	clone.plugins = slices.Clone(f.plugins) // A plugin is only ever replaced whole.
	return &clone
}

// Apply puts in f each plugin that differs between before and after. It fails if f has changed such
// a plugin in another way.
func (f *File) Apply(before, after *File) error {
	for _, changed := range after.plugins {
		original, _ := before.Get(changed.Name)
		if reflect.DeepEqual(changed, original) {
			continue
		}
		present, _ := f.Get(changed.Name)
		if !reflect.DeepEqual(present, original) && !reflect.DeepEqual(present, changed) {
			return fmt.Errorf("another process has changed the lines of %s since they were read; try again", changed.Name)
		}
		f.Put(changed)
	}
	return nil
}

func (f *File) search(name string) (index int, found bool) {
	return slices.BinarySearchFunc(f.plugins, name, func(p Plugin, name string) int { return cmp.Compare(p.Name, name) })
}

// PlatformNames returns the platforms that have hashes, sorted.
func (p Plugin) PlatformNames() []string { return slices.Sorted(maps.Keys(p.Platforms)) }

// CanName reports whether a lock file can hold a name.
func CanName(name string) bool {
	return name != "" && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return r == '#' || unicode.IsSpace(r) || !unicode.IsGraphic(r) })
}

// Merge returns all that h and other know. If they contradict each other, the error has other's
// hash and then h's.
func (h Hashes) Merge(other Hashes) (Hashes, error) {
	for _, pair := range [][2]string{{h.Archive, other.Archive}, {h.Package, other.Package}, {h.Program, other.Program}} {
		if pair[0] != "" && pair[1] != "" && pair[0] != pair[1] {
			return h, fmt.Errorf("%s, not %s", pair[1], pair[0])
		}
	}
	return Hashes{cmp.Or(h.Program, other.Program), cmp.Or(h.Package, other.Package), cmp.Or(h.Archive, other.Archive)}, nil
}

// RemoveLeftovers deletes the temporary files of writers that were killed. No other writer may be
// at work.
func RemoveLeftovers(path string) {
	dir, name := filepath.Split(Target(path))
	entries, _ := os.ReadDir(dir) // A leftover does no harm, so no failure here matters.
	for _, entry := range entries {
		if digits, ok := strings.CutPrefix(entry.Name(), ".tmp-"+name); ok && digits != "" && strings.Trim(digits, "0123456789") == "" {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
