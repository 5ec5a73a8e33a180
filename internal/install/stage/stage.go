// Package stage changes a directory of plugins by renames alone, so that a reader
// never sees part of a package, and so that every change can be taken back.
package stage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// dirName starts with a dot, so that discovery passes over it. It is inside the
// directory of plugins because a rename cannot cross from one file system to another.
const dirName = ".goplugin-staging"

// AfterRename is called after each rename. Tests set it, to look or to die at that moment.
var AfterRename = func() {}

// Area is the work in progress on one directory. The caller keeps other processes out of that directory.
type Area struct {
	root string
	undo []func() error
}

// Open clears away whatever a killed process has left.
func Open(root string) *Area {
	a := &Area{root: root}
	a.Close()
	return a
}

// Close deletes the scratch directories, and all that has been replaced or removed.
func (a *Area) Close() {
	// What cannot be deleted now, such as a running program on Windows, is hidden and goes the next time.
	_ = os.RemoveAll(filepath.Join(a.root, dirName))
}

// Scratch makes a private, empty directory. It is safe for concurrent use, unlike the other methods.
func (a *Area) Scratch() (string, error) {
	parent := filepath.Join(a.root, dirName)
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "")
}

// Put moves the file or directory at tree/path to the same path under the root, in place of what is there.
// If the root lacks a parent of that path, Put moves the parent instead, so that no empty directory is ever seen.
func (a *Area) Put(tree, path string) error {
	var part string
	for name := range strings.SplitSeq(path, string(filepath.Separator)) {
		part = filepath.Join(part, name)
		_, err := os.Lstat(filepath.Join(a.root, part))
		if errors.Is(err, fs.ErrNotExist) {
			return a.rename(filepath.Join(tree, part), filepath.Join(a.root, part))
		} else if err != nil {
			return err
		}
	}
	from, to := filepath.Join(tree, path), filepath.Join(a.root, path)
	if exchange(from, to) == nil {
		a.done(to, func() error { return exchange(from, to) })
		return nil
	}
	// This system cannot swap two names at once, so for a moment there is nothing at the path.
	if err := a.Remove(path); err != nil {
		return err
	}
	return a.rename(from, to)
}

// Remove moves a file or a directory out of sight.
func (a *Area) Remove(path string) error {
	trash, err := a.Scratch()
	if err != nil {
		return err
	}
	return a.rename(filepath.Join(a.root, path), filepath.Join(trash, "removed"))
}

// Undo takes back every Put and Remove.
func (a *Area) Undo() error {
	var errs []error
	for _, undo := range slices.Backward(a.undo) {
		errs = append(errs, undo())
	}
	a.undo = nil
	return errors.Join(errs...)
}

func (a *Area) rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	a.done(to, func() error { return os.Rename(to, from) })
	return nil
}

// done records a rename, and asks that it reach the disk before a lock file that depends on it.
func (a *Area) done(to string, undo func() error) {
	a.undo = append(a.undo, undo)
	if dir, err := os.Open(filepath.Dir(to)); err == nil {
		_ = errors.Join(dir.Sync(), dir.Close()) // Not every system can flush a directory.
	}
	AfterRename()
}
