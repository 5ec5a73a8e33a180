package pluginset

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/manifest"
)

// stamp tells whether a plugin has changed, without reading its files.
type stamp struct {
	version, path string
	// file is zero if the version that the lock names is not installed.
	file   fileState
	hashes lockfile.Hashes
	// approved is nil unless the lock approves anything.
	approved *manifest.Needs
	// packageTime is when the directory of a plugin in a mirror last gained or lost a file. The plugin
	// may do that itself, so that makes no new stamp. It is a reason to try a failed file again.
	packageTime time.Time
}

func stampOf(file discovery.Plugin, pins *lockfile.File) stamp {
	s := stamp{version: file.Version, path: file.Path, file: stateOf(file.Path)}
	if strings.Contains(file.Name, "/") {
		if info, err := os.Stat(filepath.Dir(file.Path)); err == nil {
			s.packageTime = info.ModTime()
		}
	}
	if pins != nil {
		locked, _ := pins.Get(file.Name)
		s.hashes, s.approved = locked.Platforms[file.Platform], locked.Approved
	}
	return s
}

func (a stamp) same(b stamp) bool {
	return a.version == b.version && a.path == b.path && a.file.same(b.file) &&
		a.hashes.Program == b.hashes.Program && a.hashes.Package == b.hashes.Package &&
		reflect.DeepEqual(a.approved, b.approved)
}

// revokes reports whether the lock has taken a grant from a version that it keeps.
func (a stamp) revokes(before stamp) bool {
	switch {
	case a.version != before.version || a.path == "" || before.path == "":
		return false
	case before.approved == nil:
		return a.approved != nil // An unconfined plugin had everything.
	}
	return len(before.approved.Beyond(*cmp.Or(a.approved, new(manifest.Needs)))) > 0
}

// fileState is what the file system says about a file. It is zero for a file that does not exist.
type fileState struct {
	info fs.FileInfo
	// changed is the system's own time of the latest change. A copy that keeps the time of
	// modification, as "cp -p" and reproducible builds do, may differ in nothing else.
	changed int64
}

func stateOf(path string) fileState {
	info, err := os.Stat(path)
	if err != nil || !os.SameFile(info, info) { // Windows reads a file's identity at the first comparison.
		return fileState{}
	}
	return fileState{info: info, changed: changeTime(path)}
}

func (a fileState) same(b fileState) bool {
	if a.info == nil || b.info == nil {
		return a.info == nil && b.info == nil
	}
	return os.SameFile(a.info, b.info) && a.changed == b.changed && a.info.Size() == b.info.Size() &&
		a.info.ModTime().Equal(b.info.ModTime()) && a.info.Mode() == b.info.Mode()
}
