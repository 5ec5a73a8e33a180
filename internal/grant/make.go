package grant

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// MakeMissing makes a private directory of each path to write that does not exist. A sandbox can
// grant only what exists, and the plugin cannot make it, having no right to the directory above.
func MakeMissing(writes []string) error {
	for _, path := range writes {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			continue // The sandbox reports any other error.
		}
		if err := makeDir(path, writes); err != nil {
			return fmt.Errorf("the plugin needs to write %q, which is missing and cannot be made: %w; "+
				"make it yourself, with no link on the way that the plugin could have made", path, err)
		}
	}
	return nil
}

// makeDir follows no link out of a directory that the plugin can write, since it may have made it.
func makeDir(path string, writes []string) error {
	const private = 0o700
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	var outermost, rest string
	for dir, below := absolute, ""; dir != filepath.Dir(dir); {
		dir, below = filepath.Dir(dir), filepath.Join(filepath.Base(dir), below)
		if slices.ContainsFunc(writes, func(write string) bool { return isSameFile(write, dir) }) {
			outermost, rest = dir, below
		}
	}
	if outermost == "" {
		return os.MkdirAll(path, private)
	}
	root, err := os.OpenRoot(outermost)
	if err != nil {
		return err
	}
	return errors.Join(root.MkdirAll(rest, private), root.Close())
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
