package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/goplugin/goplugin/internal/inuse"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/pkghash"
	"github.com/goplugin/goplugin/internal/release"
)

// writeInventory lists what was installed in a package's directory. The lock forgets a version at
// an upgrade, so only this list can tell a removal which files are not foreign.
func writeInventory(packageDir string, files pkghash.Files) error {
	data, err := json.Marshal(files)
	if err != nil {
		return err
	}
	return os.WriteFile(inuse.Inventory(packageDir), data, 0o644)
}

// readInventory returns nothing for a file that is missing or damaged. Then more is set aside.
func readInventory(packageDir string) (files pkghash.Files) {
	data, _ := os.ReadFile(inuse.Inventory(packageDir))
	if json.Unmarshal(data, &files) != nil {
		return nil
	}
	return files
}

// holdings are the files in a directory that is about to go, by their paths within it.
type holdings struct {
	// own files can be installed again. Foreign ones were made or changed here, and may be the only
	// copy.
	own, foreign []string
}

// survey sorts the files under dir, and notes each behind a prefix. It follows no link, since
// removing a link destroys nothing behind it.
func (h *holdings) survey(dir, prefix string, isOwn func(name string) bool) error {
	if info, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().Type() == fs.ModeSymlink {
		return nil
	}
	return filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name, err := filepath.Rel(dir, file)
		if err != nil {
			return err
		}
		if isOwn(filepath.ToSlash(name)) {
			h.own = append(h.own, filepath.Join(prefix, name))
		} else {
			h.foreign = append(h.foreign, filepath.Join(prefix, name))
		}
		return nil
	})
}

// surveyVersion sorts the files of one version, on all its platforms.
func (r *run) surveyVersion(name, version, dir string) (h holdings, _ error) {
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return h, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return h, err
	}
	locked, _ := r.lock.Get(name)
	// A removal needs no prefix, so the program is known by the rest of its name.
	program := regexp.MustCompile(`(?i)^[^/]*` + regexp.QuoteMeta(path.Base(name)) +
		`(_v?` + regexp.QuoteMeta(version) + `(_x\d+)?)?(\.exe)?$`)
	for _, entry := range entries {
		build := filepath.Join(dir, entry.Name())
		files := readInventory(build)
		isOwn := func(name string) bool { return files.Has(build, name) || files == nil && program.MatchString(name) }
		if !entry.IsDir() && isBookkeeping(entry.Name()) || files == nil && isLocked(build, locked) {
			isOwn = func(string) bool { return true }
		}
		if err := h.survey(build, entry.Name(), isOwn); err != nil {
			return h, err
		}
	}
	return h, nil
}

// isBookkeeping reports whether a file beside a package is one that this package has written.
func isBookkeeping(name string) bool {
	platform, _, _ := strings.Cut(strings.TrimPrefix(name, "."), ".")
	return name == inuse.Removed ||
		release.IsPlatform(platform) && (name == inuse.Inventory(platform) || name == lockfile.KeptArchive(platform))
}

// isLocked reports whether a directory has exactly the files that a source can give again.
func isLocked(build string, locked lockfile.Plugin) bool {
	want := locked.Platforms[filepath.Base(build)].Package
	return locked.Source != "" && want != "" && lockfile.VerifyPackage(build, want, nil) == nil
}

// tidyAside leaves only the foreign files in a directory that has been set aside, and names them.
// It comes after the last step that could be taken back, and does nothing if aside is empty.
func (r *run) tidyAside(name, aside string, h holdings) {
	if aside == "" {
		return
	}
	for _, file := range h.own {
		// What cannot be deleted only takes up room. A directory goes once it is empty.
		for file != "." && os.Remove(filepath.Join(aside, file)) == nil {
			file = filepath.Dir(file)
		}
	}
	const shown = 10
	names := h.foreign
	if len(names) > shown {
		names = append(names[:shown:shown], fmt.Sprintf("and %d more", len(names)-shown))
	}
	r.Logger.Warn("files that are not as they were published have been set aside; delete them if they are not needed",
		"plugin", name, "files", strings.Join(names, ", "), "dir", aside)
}
