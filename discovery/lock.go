package discovery

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/goplugin/goplugin/internal/install/guard"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/plaintext"
)

// Lock pins each plugin to one version, with a checksum for each platform. The zero
// value is empty, and [Finder.Record] fills it. For a plugin in a mirror, the checksums cover the
// whole package. For one that package install has installed, the lock also keeps the source and the
// signer.
type Lock struct {
	file lockfile.File
	// path is the file that the lock was last read from or written to, and stored is what the lock
	// had then.
	path   string
	stored *lockfile.File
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
	lock := &Lock{file: *file}
	lock.noteStored(path)
	return lock, nil
}

// OpenLock is [ReadLock] for a caller that will change the lock and write it back. If the file does
// not exist yet, the lock is empty.
func OpenLock(path string) (*Lock, error) {
	lock, err := ReadLock(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return lock, err
	}
	lock = new(Lock)
	lock.noteStored(path)
	return lock, nil
}

// ParseLock reads the content of a lock file, such as one that a host embeds.
// An error starts with the file's name and the line's number.
func ParseLock(filename string, data []byte) (*Lock, error) {
	file, err := lockfile.Parse(filename, data)
	if err != nil {
		return nil, err
	}
	return &Lock{file: *file}, nil
}

// Write replaces the file at path atomically: a reader, or a crash, sees the old
// content or the new. It follows a symbolic link, and keeps the file's permissions.
// A file that cannot be replaced, such as one that a container has mounted, is written in place.
//
// If the lock came from that file, through [ReadLock] or [OpenLock], only the plugins that have
// changed since are written, so what another process has locked or removed meanwhile stays so.
// If that process has changed one of the same plugins in another way, Write fails and writes
// nothing. Any other lock replaces all that the file has.
//
// Write waits for other writers, such as an install that is under way.
func (l *Lock) Write(path string) error {
	// A directory that cannot be locked is no reason to fail, since no install can be at work in it.
	release, err := guard.Acquire(context.Background(), nil, filepath.Dir(lockfile.Target(path)))
	if err == nil {
		defer release()
	}
	file, err := l.merged(path)
	if err != nil {
		return err
	}
	if err := file.Write(path); err != nil {
		return err
	}
	l.noteStored(path)
	return nil
}

// merged returns what the file at path is to have.
func (l *Lock) merged(path string) (*lockfile.File, error) {
	if l.stored == nil || !sameFile(l.path, path) {
		return &l.file, nil
	}
	present, err := lockfile.Read(path)
	if err != nil {
		return nil, err
	}
	if err := present.Apply(l.stored, &l.file); err != nil {
		return nil, fmt.Errorf("write %s: %w", path, err)
	}
	return present, nil
}

func (l *Lock) noteStored(path string) {
	l.path, _ = filepath.Abs(path) // Without a working directory, no relative path can be written.
	l.stored = l.file.Clone()
}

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
		return locked, fmt.Errorf("%w; install it with goplugin install, or run goplugin lock %s",
			ErrNotLocked, plaintext.ShellWord(name))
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
