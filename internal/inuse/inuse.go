// Package inuse lets a host tell an installer that a process is running from an installed package.
// A script opens its modules by their paths for as long as it runs, so the files must stay in place
// until it ends, even if the plugin has been removed.
package inuse

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Removed is the name of a file in the directory of a version. The file says that the version has
// been removed, and that the directory stays only for a process that is still running.
const Removed = "goplugin-removed"

// Inventory returns the file that lists what was installed in a package's directory. Each host that
// runs the package holds a shared lock on that file.
func Inventory(packageDir string) string { return packageDir + ".files.json" }

// IsRemoved reports whether the directory of a version has the file [Removed].
func IsRemoved(versionDir string) bool {
	_, err := os.Lstat(filepath.Join(versionDir, Removed))
	return err == nil
}

// Hold keeps the files around a program in place until release is called, or this process ends. It
// does nothing for a program that no install has put there, and fails for one that has been removed.
func Hold(program string) (release func(), _ error) {
	dir := filepath.Dir(program)
	file, _ := lock(Inventory(dir), false)
	if IsRemoved(filepath.Dir(dir)) {
		_ = file.Close() // It is only read, and may be nil.
		return func() {}, fmt.Errorf("%s has been removed; install it again: %w", program, fs.ErrNotExist)
	}
	return func() { _ = file.Close() }, nil
}

// IsHeld reports whether any host holds a package.
func IsHeld(packageDir string) bool {
	file, busy := lock(Inventory(packageDir), true)
	_ = file.Close() // It is only read, and may be nil.
	return busy
}
