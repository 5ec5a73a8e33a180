//go:build !goplugin_portable

package process

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// elfMagic begins every binary that Linux runs by itself.
const elfMagic = "\x7fELF"

// pin verifies the plugin's file, and makes the command run the very bytes that were
// hashed where it can, so that neither a rename nor a write can come between the two.
func (a *attempt) pin() error {
	if a.InPlace {
		return verifyInPlace(a.Path, a.SHA256)
	}
	file, err := openExecutable(a.Path)
	if err != nil {
		return err
	}
	a.afterStart = append(a.afterStart, func() { closeAll(file) })
	var magic [len(elfMagic)]byte
	n, _ := file.ReadAt(magic[:], 0) // The file may be shorter, and verifying it reports any other error.
	if string(magic[:n]) != elfMagic {
		// An interpreter looks beside a script for its modules, so a script runs from its own path. The
		// bytes that decided this are the ones hashed, or a binary could pose as a script to avoid the copy.
		return verify(io.MultiReader(bytes.NewReader(magic[:n]), io.NewSectionReader(file, int64(n), math.MaxInt64-int64(n))), a.SHA256)
	}
	if a.wrapped() {
		return a.pinForWrapper(file)
	}
	return a.pinInMemory(file)
}

// pinByPath is the fallback when no copy can be run.
func (a *attempt) pinByPath(file *os.File, reason string) error {
	if err := verify(whole(file), a.SHA256); err != nil {
		return err
	}
	a.warn("the plugin's checksum is right, but its file could change before it runs", "path", a.Path, "reason", reason)
	return nil
}

// pinInMemory runs a sealed copy of the file, through its descriptor.
func (a *attempt) pinInMemory(file *os.File) error {
	if _, err := os.Stat(descriptorPath(int(file.Fd()))); err != nil {
		return a.pinOnDisk(file, func(copied string) { a.cmd.Path = copied })
	}
	sealed, err := a.sealedCopy(file)
	switch {
	case err == nil:
		file = sealed
	case errors.Is(err, ErrChecksum):
		return err
	case !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.ENOSYS):
		return fmt.Errorf("copy the file into sealed memory, to verify and run it: %w", err)
	default:
		if err := verify(whole(file), a.SHA256); err != nil {
			return err
		}
		a.warn("the system forbids executable memory files, so the plugin's checksum guards against a rename but not a write", "path", a.Path, "error", err)
	}
	a.cmd.Path = descriptorPath(inherit(a.cmd, file))
	a.nameProcess()
	return nil
}

// sealedCopy returns a verified copy of the file, which is open until the attempt ends.
func (a *attempt) sealedCopy(file *os.File) (*os.File, error) {
	sealed, err := newMemoryFile(file.Name())
	if err != nil {
		return nil, err
	}
	a.afterStart = append(a.afterStart, func() { closeAll(sealed) })
	return sealed, verifyCopy(file, sealed, a.SHA256, func() error { return fillAndSeal(sealed, file) })
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// nameProcess runs the command through a link that has the plugin's name, because Linux
// names a process after the last element of the path that it was started by. A name is
// not worth failing for, so without a place for the link the process is named by a number.
func (a *attempt) nameProcess() {
	if a.StateDir == "" && a.cmd.SysProcAttr.Credential != nil {
		return // Another user may not be able to reach the host's temporary directory.
	}
	dir, err := a.makeProgramDir()
	if err != nil {
		return
	}
	a.afterStart = append(a.afterStart, func() { _ = os.RemoveAll(dir) })
	if link := filepath.Join(dir, filepath.Base(a.Path)); os.Symlink(a.cmd.Path, link) == nil {
		a.cmd.Path = link
	}
}

// pinForWrapper gives the wrapper a copy on disk. A descriptor would not do,
// since a wrapper may close it, and as another user could not reach the host's.
func (a *attempt) pinForWrapper(file *os.File) error {
	args := a.cmd.Args[min(1, len(a.cmd.Args)):]
	if !slices.Contains(args, a.Path) {
		return a.pinByPath(file, "no argument of the wrapper is the plugin's path")
	}
	return a.pinOnDisk(file, func(copied string) {
		for i, arg := range args {
			if arg == a.Path {
				args[i] = copied
			}
		}
	})
}

// pinOnDisk verifies a read-only copy in the state directory, which the child can reach
// whoever it runs as, and passes the copy's path to use.
func (a *attempt) pinOnDisk(file *os.File, use func(copied string)) error {
	var mount unix.Statfs_t
	if err := unix.Statfs(a.StateDir, &mount); err != nil || mount.Flags&unix.ST_NOEXEC != 0 {
		return a.pinByPath(file, "there is no private directory that a copy could run from")
	}
	dir, err := a.makeProgramDir()
	if err != nil {
		return fmt.Errorf("make a directory for a verified copy of the file: %w", err)
	}
	a.undo = append(a.undo, func() { _ = os.RemoveAll(dir) })
	copied := filepath.Join(dir, filepath.Base(a.Path))
	if err := writeProgram(copied, file); err != nil {
		return fmt.Errorf("copy the file, to verify and run it: %w", err)
	}
	use(copied)
	return verifyInPlace(copied, a.SHA256)
}

// makeProgramDir makes a directory that the child's user can search, and only the host can change.
func (a *attempt) makeProgramDir() (string, error) {
	// A group that may make sockets in the state directory must not be able to swap the new one.
	if info, err := os.Stat(a.StateDir); err == nil && info.Mode()&0o022 != 0 {
		if err := os.Chmod(a.StateDir, info.Mode()|fs.ModeSticky); err != nil {
			return "", err
		}
	}
	parent, err := filepath.Abs(cmp.Or(a.StateDir, os.TempDir()))
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "program")
	if err != nil {
		return "", err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return "", errors.Join(err, os.Remove(dir))
	}
	return dir, nil
}

func writeProgram(path string, content io.Reader) error {
	// A child that was forked now would hold the file open for writing, and a wrapper's exec would fail.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(0o555), file.Close())
}
