package discovery

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/plaintext"
)

// Lock pins each plugin to one version, with a checksum for each platform. The zero
// value is empty, and [Finder.Record] fills it. For a plugin in a mirror, the checksums cover the
// whole package. For one that package install has installed, the lock also keeps the source and the
// signer.
type Lock struct {
	file lockfile.File
}

// LockEntry is one platform of a locked plugin. Its fields are those of a [Plugin].
// SHA256 is empty if the lock has a hash of the whole package instead.
type LockEntry struct {
	Name, Version, Platform, SHA256 string
}

// ReadLock reads a lock file. If there is none, the error is [fs.ErrNotExist].
func ReadLock(path string) (*Lock, error) {
	file, err := lockfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; create the lock file with goplugin lock or goplugin install", err)
	} else if err != nil {
		return nil, err
	}
	return &Lock{*file}, nil
}

// ParseLock reads the content of a lock file, such as one that a host embeds.
// An error starts with the file's name and the line's number.
func ParseLock(filename string, data []byte) (*Lock, error) {
	file, err := lockfile.Parse(filename, data)
	if err != nil {
		return nil, err
	}
	return &Lock{*file}, nil
}

// Write replaces the file at path atomically: a reader, or a crash, sees the old
// content or the new. It follows a symbolic link, and keeps the file's permissions.
func (l *Lock) Write(path string) error { return l.file.Write(path) }

// Entries returns a copy of the entries, by name and then platform.
func (l *Lock) Entries() (entries []LockEntry) {
	for _, name := range l.names() {
		p, _ := l.plugin(name)
		for _, platform := range p.PlatformNames() {
			entries = append(entries, LockEntry{Name: name, Version: p.Version, Platform: platform, SHA256: programSum(p.Platforms[platform])})
		}
	}
	return entries
}

func programSum(hashes lockfile.Hashes) string {
	return strings.TrimPrefix(hashes.Program, lockfile.ProgramPrefix)
}

func (l *Lock) names() []string {
	if l == nil {
		return nil
	}
	return l.file.Names()
}

func (l *Lock) plugin(name string) (_ lockfile.Plugin, locked bool) {
	if l == nil {
		return lockfile.Plugin{}, false
	}
	return l.file.Get(name)
}

// entry returns a plugin that is locked for a platform.
func (l *Lock) entry(name, platform string) (lockfile.Plugin, error) {
	locked, _ := l.plugin(name)
	if _, ok := locked.Platforms[platform]; ok {
		return locked, nil
	}
	others := strings.Join(locked.PlatformNames(), ", ")
	switch {
	case others == "":
		return locked, fmt.Errorf("%w; run goplugin lock %s", ErrNotLocked, plaintext.ShellWord(name))
	case locked.Source != "":
		return locked, fmt.Errorf("a checksum for %s is %w, which has %s; run goplugin install %s on this platform",
			platform, ErrNotLocked, others, plaintext.ShellWord(name))
	}
	return locked, fmt.Errorf("a checksum for %s is %w, which has %s; run goplugin lock on this platform, or with --platform %[1]s", platform, ErrNotLocked, others)
}

// verify returns p with its checksums, if they are the locked ones.
func verify(p Plugin, locked lockfile.Plugin) (Plugin, error) {
	present, err := locked.Platforms[p.Platform].Verify(p.Path)
	switch {
	case errors.Is(err, ErrChecksum) && locked.Source != "":
		return Plugin{}, fmt.Errorf("%w; %s", err, restoreHint)
	case errors.Is(err, ErrChecksum):
		return Plugin{}, fmt.Errorf("%w; reinstall it or, if the change is expected, run goplugin lock --upgrade %s",
			err, plaintext.ShellWord(locked.Name))
	case errors.Is(err, fs.ErrNotExist):
		return Plugin{}, fmt.Errorf("%w any more: %w", ErrNotFound, err)
	case err != nil:
		return Plugin{}, err
	}
	return p.withHashes(present), nil
}

const restoreHint = "run goplugin install to restore it"
