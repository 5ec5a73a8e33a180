//go:build linux && (amd64 || arm64)

package confine

import (
	"crypto/rand"
	"errors"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// The plugin decides how deep and how wide its private directory is, so the removal bounds what it holds and how long the host waits.
const (
	maxOpenLevels = 8
	namesAtOnce   = 256
	emptyWait     = 2 * time.Second
)

// emptyDir removes what the plugin left in its private directory, even where the plugin took its owner's rights away.
// If that takes longer than patience, it goes on in the background. The directory's maker reports what is still left.
func (c *child) emptyDir(patience time.Duration) {
	_ = c.dirFile.Chmod(0o700) // A failure shows when the directory is removed.
	root, err := c.dir.OpenRoot(".")
	if err != nil {
		return
	}
	emptied := wait.Go(func() {
		defer discard(root)
		for progress := true; progress; {
			progress = removeEntries(root, ".", 1)
		}
	})
	if wait.For(emptied, patience) {
		return
	}
	// Under its own name, the directory's maker would remove the directory too, and with no bounds.
	aside := c.dir.Name() + "-" + rand.Text()
	if os.Rename(c.dir.Name(), aside) == nil {
		go func() {
			<-emptied
			_ = os.Remove(aside) // Nobody is left to tell.
		}()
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
