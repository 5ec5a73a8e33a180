package pluginset

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/grant"
	"github.com/goplugin/goplugin/internal/lockfile"
)

// source reads what is installed. Its paths are absolute, so the host may change its working directory.
type source struct {
	finder   discovery.Finder
	lockFile string
	// lockSeen is set once the lock file has existed. Its absence is then an error, and no longer means that nothing is pinned.
	lockSeen bool
	// services returns those that the set's client can call, or nil if that is unknown.
	services func() []string
}

func newSource(finder discovery.Finder, lockFile string, logger *slog.Logger) (*source, error) {
	var failure error
	absolute := func(path string) string {
		if path == "" {
			return ""
		}
		path, err := filepath.Abs(path)
		failure = cmp.Or(failure, err)
		return path
	}
	s := &source{finder: finder, lockFile: absolute(lockFile)}
	s.finder.Dirs, s.finder.Overrides = nil, map[string]string{}
	for _, dir := range finder.Dirs {
		if dir != "" {
			s.finder.Dirs = append(s.finder.Dirs, absolute(dir))
		}
	}
	for name, path := range finder.Overrides {
		if path != "" {
			s.finder.Overrides[name] = absolute(path)
		}
	}
	if _, err := os.Stat(s.lockFile); lockFile != "" && errors.Is(err, fs.ErrNotExist) {
		logger.Warn("the lock file does not exist, so no plugin is pinned yet", "path", s.lockFile)
	}
	return s, failure
}

// catalog is what was installed at one moment.
type catalog struct {
	// finder answers from that moment.
	finder *discovery.Finder
	// plugins has the plugins of the set, under the result of [keyOf].
	plugins map[string]listing
}

type listing struct {
	name  string
	stamp stamp
	// otherServices is nil unless the package's manifest shows that it is for another kind of set.
	otherServices []string
}

// list describes a file that is to run. The lock is nil if the set has none.
func (s *source) list(file discovery.Plugin, lock *discovery.Lock, locked lockfile.Plugin) listing {
	found := listing{name: file.Name, stamp: stampOf(file, locked)}
	installed := grant.Package{
		Program: file.Path, HasDir: file.Override || strings.Contains(file.Name, "/"),
		Approved: locked.Approved, Unlocked: lock == nil || file.Override,
	}
	grants, m, _ := installed.Grants() // A start reports a bad manifest.
	found.stamp.grants = grants
	if m != nil && len(m.Services) > 0 && s.services() != nil && !m.Serves(s.services()) {
		found.otherServices = m.Services
	}
	return found
}

// keyOf folds the case of an address, as package discovery does.
func keyOf(name string) string {
	if strings.Contains(name, "/") {
		return strings.ToLower(name)
	}
	return name
}

// read takes the lock before the directories, since an install changes them in the other order.
func (s *source) read() (catalog, error) {
	finder := s.finder
	pins := new(lockfile.File)
	var err error
	if s.lockFile != "" {
		finder.Lock, pins, err = s.readLock()
		if err != nil {
			return catalog{}, err
		}
	}
	finder, err = finder.Snapshot()
	if err != nil {
		return catalog{}, err
	}
	files, err := finder.List()
	if err != nil {
		return catalog{}, err
	}
	locked := map[string]discovery.LockEntry{}
	for _, entry := range finder.Lock.Entries() {
		locked[keyOf(entry.Name)] = entry
	}
	found := catalog{finder: &finder, plugins: map[string]listing{}}
	for _, file := range files { // Each plugin's best file comes first.
		key := keyOf(file.Name)
		entry, isLocked := locked[key]
		pin, _ := pins.Get(entry.Name)
		switch {
		case found.plugins[key].stamp.path != "":
		case finder.Lock == nil || file.Override:
			found.plugins[key] = s.list(file, finder.Lock, lockfile.Plugin{})
		case isLocked && entry.Version == file.Version:
			file.Name = entry.Name
			found.plugins[key] = s.list(file, finder.Lock, pin)
		case isLocked:
			found.plugins[key] = listing{name: entry.Name, stamp: stamp{version: entry.Version, grants: pin.Approved}}
		}
	}
	return found, nil
}

// readLock returns the lock twice, since its public form does not show the hashes of whole packages.
func (s *source) readLock() (*discovery.Lock, *lockfile.File, error) {
	data, err := os.ReadFile(s.lockFile)
	if errors.Is(err, fs.ErrNotExist) && !s.lockSeen {
		return new(discovery.Lock), new(lockfile.File), nil
	} else if err != nil {
		return nil, nil, err
	}
	s.lockSeen = true
	lock, err := discovery.ParseLock(s.lockFile, data)
	if err != nil {
		return nil, nil, err
	}
	pins, err := lockfile.Parse(s.lockFile, data)
	return lock, pins, err
}
