//go:build linux && (amd64 || arm64)

package confine

import (
	"crypto/rand"
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// The plugin decides how deep and how wide its private directory is, so the removal bounds what it holds.
const (
	maxOpenLevels = 8
	namesAtOnce   = 256
)

// emptyDir removes what the plugin left in its private directory, even where the plugin took its owner's rights away.
// The directory's maker reports what is still left.
func (c *child) emptyDir() {
	_ = c.dirFile.Chmod(0o700) // A failure shows when the directory is removed.
	for progress := true; progress; {
		progress = removeEntries(c.dir, ".", 1)
	}
}

// removeEntries makes one pass over a directory, and reports whether it changed anything.
// A directory that lies too deep is moved to the top, where the next pass finds it.
func removeEntries(root *os.Root, dir string, level int) (progress bool) {
	file, err := root.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer discard(file)
	for err == nil {
		var names []string
		names, err = file.Readdirnames(namesAtOnce)
		for _, name := range names {
			progress = removeEntry(root, path.Join(dir, name), level) || progress
		}
	}
	return progress
}

func removeEntry(root *os.Root, name string, level int) (progress bool) {
	if err := root.Remove(name); !errors.Is(err, unix.ENOTEMPTY) {
		return err == nil
	}
	_ = root.Chmod(name, 0o700) // If this fails, so does the next step.
	if level == maxOpenLevels {
		return root.Rename(name, rand.Text()) == nil
	}
	progress = removeEntries(root, name, level+1)
	return root.Remove(name) == nil || progress
}
