package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/moby/sys/atomicwriter"
)

// Lock pins each plugin to one version, with a checksum for each platform. The zero
// value is empty, and [Finder.Record] fills it.
type Lock struct {
	entries []LockEntry
	// Comments survive a rewrite: at the top, at the end, and above each plugin.
	header, footer []string
	comments       map[string][]string
}

// LockEntry is one line of a lock file. Its fields are those of a [Plugin].
type LockEntry struct {
	Name, Version, Platform, SHA256 string
}

// ReadLock reads a lock file. If there is none, the error is [fs.ErrNotExist].
func ReadLock(path string) (*Lock, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; create the lock file with goplugin lock", err)
	} else if err != nil {
		return nil, err
	}
	return ParseLock(path, data)
}

// Write replaces the file at path atomically: a reader, or a crash, sees the old
// content or the new. It follows a symbolic link, and keeps the file's permissions.
func (l *Lock) Write(path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	if err := atomicwriter.WriteFile(path, l.format(), mode); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// Entries returns a copy of the entries, by name and then platform.
func (l *Lock) Entries() []LockEntry {
	if l == nil {
		return nil
	}
	return slices.Clone(l.entries)
}

// add locks the plugin that a search returned, with its file's present checksum. It passes on the search's error.
func (l *Lock) add(p Plugin, err error) (Plugin, error) {
	switch {
	case l == nil:
		return Plugin{}, errors.New("there is no lock to record it in; set Finder.Lock")
	case err != nil:
		return Plugin{}, err
	case !isLockable(p.Name):
		return Plugin{}, errors.New("a name with a space or a # cannot be locked; rename the file")
	}
	if p.SHA256, err = hashFile(p.Path); err != nil {
		return Plugin{}, err
	}
	start, end := l.span(p.Name)
	kept := slices.DeleteFunc(l.entries[start:end], func(e LockEntry) bool { return e.Version != p.Version || e.Platform == p.Platform })
	l.entries = slices.Delete(l.entries, start+len(kept), end)
	l.insert(LockEntry{Name: p.Name, Version: p.Version, Platform: p.Platform, SHA256: p.SHA256})
	return p, nil
}

// span returns the bounds of one plugin's entries, which are adjacent because the entries are sorted.
func (l *Lock) span(name string) (start, end int) {
	start, _ = slices.BinarySearchFunc(l.entries, name, func(e LockEntry, name string) int { return cmp.Compare(e.Name, name) })
	end = start
	for end < len(l.entries) && l.entries[end].Name == name {
		end++
	}
	return start, end
}

func (l *Lock) version(name string) (version string, locked bool) {
	if l == nil {
		return "", false
	}
	if start, end := l.span(name); start < end {
		return l.entries[start].Version, true
	}
	return "", false
}

func isLockable(name string) bool {
	return name != "" && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return r == '#' || unicode.IsSpace(r) || !unicode.IsGraphic(r) })
}

func (l *Lock) insert(entry LockEntry) {
	index, _ := slices.BinarySearchFunc(l.entries, entry, func(a, b LockEntry) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Platform, b.Platform))
	})
	l.entries = slices.Insert(l.entries, index, entry)
}

func (l *Lock) entry(name, platform string) (LockEntry, error) {
	var others []string
	start, end := l.span(name)
	for _, e := range l.entries[start:end] {
		if e.Platform == platform {
			return e, nil
		}
		others = append(others, e.Platform)
	}
	if len(others) > 0 {
		return LockEntry{}, fmt.Errorf("a checksum for %s is %w, which has %s; run goplugin lock on this platform, or with --platform %[1]s",
			platform, ErrNotLocked, strings.Join(others, ", "))
	}
	return LockEntry{}, fmt.Errorf("%w; run goplugin lock %s", ErrNotLocked, name)
}

func (e LockEntry) verify(p Plugin) (Plugin, error) {
	sum, err := hashFile(p.Path)
	if err != nil {
		return Plugin{}, err
	}
	if sum != e.SHA256 {
		return Plugin{}, fmt.Errorf("%w: %s has SHA-256 %s, but the lock file has %s; reinstall it or, if the change is expected, run goplugin lock --upgrade %s",
			ErrChecksum, p.Path, sum, e.SHA256, e.Name)
	}
	p.SHA256 = sum
	return p, nil
}
