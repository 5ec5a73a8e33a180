package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/versions"
)

var (
	// ErrNotFound means that no installed file has the name and an acceptable version.
	ErrNotFound = errors.New("not installed")
	// ErrNotLocked means that the lock has no entry for the plugin, the constraint or the platform.
	ErrNotLocked = errors.New("not in the lock file")
	// ErrChecksum means that a file is not the one that was locked. It is [goplugin.ErrChecksum].
	ErrChecksum = goplugin.ErrChecksum
)

// Finder says where plugins are. Its methods read the directories afresh, except after
// [Finder.Snapshot]. List and Find are safe for concurrent use; Record and Upgrade change the lock.
type Finder struct {
	// Prefix starts the name of each plugin's file, as in "acme-".
	Prefix string
	// Dirs are searched in order. A directory that does not exist is skipped, and so is
	// an empty string, which never stands for the working directory.
	Dirs []string
	// Lock, if it is set, is the only source of versions, and has their checksums.
	Lock *Lock
	// Overrides maps a name to a development build, which beats any constraint and
	// the lock, with a warning. An empty path is ignored.
	Overrides map[string]string
	// Platform is GOOS_GOARCH. The default is this program's.
	Platform string
	// Logger receives warnings. The default is [slog.Default].
	Logger *slog.Logger

	// snapshot is what Snapshot read. It has no overrides, and is never changed.
	snapshot *scan
}

// Snapshot reads the directories once, and returns a Finder that answers from what was
// read, for a caller that asks about many plugins. Checksums are still computed afresh.
// Changing the result's Prefix, Dirs or Platform does not change what it finds.
func (f Finder) Snapshot() (Finder, error) {
	var err error
	f.snapshot, err = f.readDirs()
	return f, err
}

// List returns every plugin, shadowed ones included, by name and then best first: an
// override, releases from the highest, pre-releases, and a file with no version.
// It does not consult the lock. It logs the files that it passes over at debug level.
func (f Finder) List() ([]Plugin, error) {
	found, err := f.scan()
	if err != nil {
		return nil, err
	}
	for _, file := range found.skipped {
		f.logger().Debug("passed over", "plugin", file.name, "reason", file.why)
	}
	return slices.Clone(found.plugins), nil
}

// Find returns the best installed version of a plugin that meets a constraint, such
// as "^1.2" or ">= 1.2, < 2". An empty constraint admits any. With a lock, it returns
// the locked version, after checking the file's checksum, or that of its whole package.
// Without a lock, it reads the checksums, so that [Plugin.Pin] runs only what was found.
//
// A plugin in a mirror also answers to the end of its address, such as
// "hashicorp/random" or "random", unless that is ambiguous. An address may be in any letter case.
// If its last part starts with the prefix, as a repository's name may, the prefix can be left out.
func (f Finder) Find(name, constraint string) (Plugin, error) {
	return f.ask(name, constraint, func(q *query) (Plugin, error) {
		switch {
		case len(q.candidates) > 0 && q.candidates[0].Override:
			return f.useOverride(q.candidates[0])
		case f.Lock == nil:
			return q.asItIs()
		}
		return q.inUse()
	})
}

// Record is [Finder.Find], except that it adds to the lock what the lock lacks: the
// plugin, this platform's checksum of the locked version, or a version that meets the
// constraint. It ignores overrides. Save the result with [Lock.Write].
//
// A plugin in a mirror is locked with every file in its directory. No signature is checked, so a
// plugin that gains or changes a checksum loses its signer, with a warning.
func (f Finder) Record(name, constraint string) (Plugin, error) {
	f.Overrides = nil
	return f.ask(name, constraint, func(q *query) (Plugin, error) {
		locked, ok := f.Lock.plugin(q.name)
		if !ok || !q.admits(locked.Version) {
			return q.record(q.best())
		}
		p, err := q.verified()
		switch {
		case errors.Is(err, ErrNotLocked):
			return q.record(q.exactly(locked.Version))
		case err == nil && p.PackageHash == "" && p.hasPackage():
			return q.record(p, nil)
		}
		return p, err
	})
}

// Upgrade is [Finder.Record], except that it locks the best installed version and its
// present checksum, whatever the lock had. A new version drops the checksums of other platforms.
// For an installed package, an empty constraint stands for the one that it was installed with.
func (f Finder) Upgrade(name, constraint string) (Plugin, error) {
	f.Overrides = nil
	return f.ask(name, constraint, func(q *query) (_ Plugin, err error) {
		if locked, _ := f.Lock.plugin(q.name); constraint == "" {
			q.constraint = locked.Constraint
			if q.admits, err = versions.ParseConstraint(q.constraint); err != nil {
				return Plugin{}, err
			}
		}
		return q.record(q.best())
	})
}

func (f Finder) ask(name, constraint string, answer func(*query) (Plugin, error)) (p Plugin, err error) {
	q, err := f.newQuery(name, constraint)
	if err == nil {
		p, err = answer(q)
	}
	if err == nil && !p.Override {
		locked, _ := f.Lock.plugin(q.name)
		p.approved = locked.Approved
	}
	hint := versions.RangeHint(constraint)
	name = plaintext.Line(name)
	switch {
	case err != nil && hint != "":
		return Plugin{}, fmt.Errorf("plugin %s: %w\n\t%s", name, err, hint)
	case err != nil:
		return Plugin{}, fmt.Errorf("plugin %s: %w", name, err)
	case hint != "" && !strings.Contains(p.Version, "-"):
		f.logger().Warn(hint, "plugin", p.String())
	}
	return p, nil
}

func (f Finder) useOverride(p Plugin) (Plugin, error) {
	if err := checkExecutable(p.Path, p.Platform); err != nil {
		return Plugin{}, fmt.Errorf("its override is %w: %w", ErrNotFound, err)
	}
	f.logger().Warn("using a development override; its version and checksum are not checked", "plugin", p.Name, "path", p.Path)
	return p, nil
}

func (f Finder) readDirs() (*scan, error) {
	found := &scan{
		prefix:   f.Prefix,
		platform: cmp.Or(f.Platform, runtime.GOOS+"_"+runtime.GOARCH),
		byName:   map[string][]Plugin{},
		barren:   map[place]bool{},
	}
	if !lockfile.IsPlatform(found.platform) {
		return nil, fmt.Errorf("%q is not a platform; write one such as linux_amd64", found.platform)
	}
	for _, dir := range f.dirs() {
		dir, err := filepath.Abs(dir)
		if err == nil {
			err = found.walk(dir, nil, nil)
		}
		if err != nil {
			return nil, plaintext.Error(err)
		}
	}
	slices.SortStableFunc(found.plugins, func(a, b Plugin) int { return versions.ComparePreference(a.Version, b.Version) })
	found.index()
	return found, nil
}

// scan returns what the directories hold, with the overrides.
func (f Finder) scan() (found *scan, err error) {
	found = f.snapshot
	if found == nil {
		if found, err = f.readDirs(); err != nil {
			return nil, err
		}
	}
	if len(f.Overrides) == 0 {
		return found, nil
	}
	found = new(*found)
	found.plugins = slices.Clone(found.plugins)
	for _, name := range slices.Sorted(maps.Keys(f.Overrides)) {
		if err := f.override(found, name); err != nil {
			return nil, fmt.Errorf("the override of %s: %w", name, err)
		}
	}
	found.index()
	return found, nil
}

// override puts a development build ahead of everything else that has its name.
func (f Finder) override(found *scan, name string) error {
	if f.Overrides[name] == "" {
		return nil
	}
	path, err := filepath.Abs(f.Overrides[name])
	if err != nil {
		return err
	}
	if name, err = f.resolve(name, found); err != nil {
		return err
	}
	for i, p := range found.plugins {
		if sameName(p.Name, name) {
			found.plugins[i].ShadowedBy = path
		}
	}
	found.plugins = slices.Insert(found.plugins, 0, Plugin{Name: name, Platform: found.platform, Path: path, Override: true})
	return nil
}

func (f Finder) dirs() []string {
	return slices.DeleteFunc(slices.Clone(f.Dirs), func(dir string) bool { return dir == "" })
}

func (f Finder) logger() *slog.Logger { return cmp.Or(f.Logger, slog.Default()) }
