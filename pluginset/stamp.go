package pluginset

import (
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
	// grants is nil for a plugin that is not confined.
	grants *manifest.Needs
	// packageTime is when the directory of a plugin in a mirror last gained or lost a file. The plugin
	// may do that itself, so that makes no new stamp. It is a reason to try a failed file again.
	packageTime time.Time
}

// stampOf leaves out the grants.
func stampOf(file discovery.Plugin, locked lockfile.Plugin) stamp {
	s := stamp{version: file.Version, path: file.Path, file: stateOf(file.Path), hashes: locked.Platforms[file.Platform]}
	if strings.Contains(file.Name, "/") {
		if info, err := os.Stat(filepath.Dir(file.Path)); err == nil {
			s.packageTime = info.ModTime()
		}
	}
	return s
}

func (a stamp) same(b stamp) bool {
	return a.version == b.version && a.path == b.path && a.file.same(b.file) &&
		a.hashes.Program == b.hashes.Program && a.hashes.Package == b.hashes.Package &&
		reflect.DeepEqual(a.grants, b.grants)
}

// exceeds reports whether one state of a plugin has a grant that another lacks.
func (a stamp) exceeds(b stamp) bool {
	switch {
	case b.grants == nil:
		return false
	case a.grants == nil:
		return a.path != ""
	}
	return len(a.grants.Beyond(*b.grants)) > 0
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
