package stage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// arrivingName starts with a dot, so that discovery passes over a copy that is not yet whole.
const arrivingName = ".goplugin-arriving"

// move renames a file or a directory to a free name. No rename leads to another volume, and a
// container cannot rename a directory that came with its image, so those are copied and deleted.
// The copy is whole before any of the original is lost.
func move(from, to string) error {
	err := os.Rename(from, to)
	if !errors.Is(err, syscall.EXDEV) {
		return err
	}
	arriving := filepath.Join(filepath.Dir(to), arrivingName)
	err = os.RemoveAll(arriving)
	if err == nil {
		err = copyMissing(from, arriving)
	}
	if err == nil {
		err = os.Rename(arriving, to)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(arriving))
	}
	if err := removeProgramsFirst(from); err != nil {
		if restoreErr := copyMissing(to, from); restoreErr != nil {
			return errors.Join(err, restoreErr)
		}
		return errors.Join(err, os.RemoveAll(to))
	}
	return nil
}

// removeProgramsFirst deletes a tree in such an order that no host finds a program without its files.
func removeProgramsFirst(root string) error {
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() || info.Mode()&0o111 == 0 {
			return err
		}
		return os.Remove(path)
	})
	if err != nil {
		return err
	}
	return os.RemoveAll(root)
}

// copyMissing copies the parts of a tree that the destination lacks.
func copyMissing(from, to string) error {
	return filepath.Walk(from, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		err = copyEntry(path, to+path[len(from):], info)
		if errors.Is(err, fs.ErrExist) {
			return nil
		}
		return err
	})
}

func copyEntry(from, to string, info fs.FileInfo) error {
	switch mode := info.Mode(); {
	case mode.IsDir():
		return os.Mkdir(to, mode.Perm()|0o700)
	case mode.Type() == fs.ModeSymlink:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case !mode.IsRegular():
		return fmt.Errorf("%s is not a file, a directory or a link, so it cannot be moved; delete it", from)
	}
	original, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = original.Close() }() // It is only read.
	duplicate, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(duplicate, original)
	return errors.Join(err, duplicate.Sync(), duplicate.Close(), os.Chtimes(to, info.ModTime(), info.ModTime()))
}
