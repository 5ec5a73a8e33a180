// Package stage changes a directory of plugins by renames, so that a reader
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

// asideName holds what has been set aside. Nothing but a person deletes it.
const asideName = ".goplugin-set-aside"

// AfterRename is called after each rename. Tests set it, to look or to die at that moment.
var AfterRename = func() {}

// Area is the work in progress on one directory. The caller keeps other processes out of that
// directory.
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
	// What cannot be deleted now, such as a running program on Windows, is hidden and goes the next
	// time.
	_ = os.RemoveAll(filepath.Join(a.root, dirName))
}

// Scratch makes a private, empty directory. It is safe for concurrent use, unlike the other
// methods.
func (a *Area) Scratch() (string, error) {
	parent := filepath.Join(a.root, dirName)
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "")
}

// Put moves the file or directory at tree/path to the same path under the root, in place of what is
// there. If the root lacks a parent of that path, Put moves the parent instead, so that no empty
// directory is ever seen.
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
	if a.swap(from, to) {
		return nil
	}
	if err := a.Remove(path); err != nil {
		return err
	}
	return a.rename(from, to)
}

// PutKeeping is [Area.Put] for a path that exists, and whose old content must last. It returns
// where that content now is.
func (a *Area) PutKeeping(tree, path string) (aside string, err error) {
	if aside, err = a.newAside(path); err != nil {
		return "", err
	}
	// The old content never enters the scratch space, which the next process would clear after a
	// kill.
	from, to := filepath.Join(tree, path), filepath.Join(a.root, path)
	if err := a.rename(from, aside); err != nil {
		return "", err
	}
	if a.swap(aside, to) {
		return aside, nil
	}
	for _, step := range [][2]string{{aside, from}, {to, aside}, {from, to}} {
		if err := a.rename(step[0], step[1]); err != nil {
			return "", err
		}
	}
	return aside, nil
}

// SetAside is [Area.Remove] for content that must last. It returns where that content now is.
func (a *Area) SetAside(path string) (aside string, err error) {
	if aside, err = a.newAside(path); err != nil {
		return "", err
	}
	return aside, a.rename(filepath.Join(a.root, path), aside)
}

// newAside returns a free name, in a new private directory that is named after the path.
func (a *Area) newAside(path string) (string, error) {
	parent := filepath.Join(a.root, asideName)
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, strings.ReplaceAll(filepath.ToSlash(filepath.Dir(path)), "/", "_")+"-")
	if err != nil {
		return "", err
	}
	a.undo = append(a.undo, func() error {
		_, _ = os.Remove(dir), os.Remove(parent) // Each fails, as it should, unless it is empty.
		return nil
	})
	return filepath.Join(dir, filepath.Base(path)), nil
}

// swap reports whether it has exchanged two names at once. Where the system cannot, the caller uses
// renames, between which there is nothing at the path.
func (a *Area) swap(from, to string) bool {
	if exchange(from, to) != nil {
		return false
	}
	a.done(to, func() error { return exchange(from, to) })
	return true
}

// Remove moves a file or a directory out of sight.
func (a *Area) Remove(path string) error {
	trash, err := a.Scratch()
	if err != nil {
		return err
	}
	return a.rename(filepath.Join(a.root, path), filepath.Join(trash, "removed"))
}

// Undo takes back every change.
func (a *Area) Undo() error {
	steps := a.undo
	a.undo = nil
	for _, undo := range slices.Backward(steps) {
		// Each step relies on the one before. Past a failure, a step could move kept files to the
		// scratch space.
		if err := undo(); err != nil {
			return err
		}
	}
	return nil
}

func (a *Area) rename(from, to string) error {
	if err := move(from, to); err != nil {
		return err
	}
	a.done(to, func() error { return move(to, from) })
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
