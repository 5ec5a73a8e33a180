package install

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/goplugin/goplugin/internal/install/stage"
	"github.com/goplugin/goplugin/internal/inuse"
)

// isInUse reports whether a host is running a version that has files beside its program. A program
// alone can be deleted while it runs.
func isInUse(versionDir string) bool {
	builds, _ := os.ReadDir(versionDir) // The removal reports a directory that cannot be read.
	return slices.ContainsFunc(builds, func(build fs.DirEntry) bool {
		dir := filepath.Join(versionDir, build.Name())
		return inuse.IsHeld(dir) && len(readInventory(dir)) != 1
	})
}

// markRemoved hides a version from hosts, and leaves its files where they are.
func markRemoved(area *stage.Area, dir string) error {
	tree, err := area.Scratch()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(tree, dir), 0o755); err != nil {
		return err
	}
	const note = "This version was removed while a host was running it. The next install or removal deletes it.\n"
	mark := filepath.Join(dir, inuse.Removed)
	if err := os.WriteFile(filepath.Join(tree, mark), []byte(note), 0o644); err != nil {
		return err
	}
	return area.Put(tree, mark)
}

// sweep deletes the versions that were removed while they were in use, and no longer are. The
// command has succeeded by now, so a failure is only a warning.
func (r *run) sweep(area *stage.Area) {
	marks, _ := fs.Glob(os.DirFS(r.Dir), "[^.]*/*/*/*/"+inuse.Removed) // The pattern is well formed.
	for _, mark := range marks {
		name, version := path.Split(path.Dir(mark))
		name = path.Clean(name)
		dir := filepath.FromSlash(path.Dir(mark))
		if isInUse(filepath.Join(r.Dir, dir)) {
			continue
		}
		files, err := r.surveyVersion(name, version, filepath.Join(r.Dir, dir))
		var aside string
		if err == nil {
			aside, err = discard(area, dir, files)
		}
		if err != nil {
			r.Logger.Warn("the files of a removed version cannot be deleted",
				"plugin", name, "version", version, "error", err)
			continue
		}
		r.tidyAside(name, aside, files)
		r.removeEmptyParents(dir)
	}
}
