package guard

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

// Create is [Acquire] for directories that may be missing. Its release removes those that it made,
// if they are still empty.
func Create(ctx context.Context, waiting func(), dirs ...string) (release func(), _ error) {
	var made []string
	removeEmpty := func() {
		for _, dir := range slices.Backward(made) {
			_ = os.Remove(dir) // It fails for a directory that has been put to use.
		}
	}
	for {
		for _, dir := range dirs {
			made = append(made, missing(dir)...)
			if err := makeDir(dir); err != nil {
				return nil, err
			}
		}
		unlock, err := Acquire(ctx, waiting, dirs...)
		switch {
		case errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil:
			continue // The last holder made the directory too, and has removed it.
		case err != nil:
			return nil, err
		case runtime.GOOS == "windows":
			// There the lock is a file in the directory, which also keeps the next holder's
			// directory from being removed.
			return func() { unlock(); removeEmpty() }, nil
		}
		return func() { removeEmpty(); unlock() }, nil
	}
}

// makeDir tries a few times, because MkdirAll fails if another caller removes a directory between
// two of its steps.
func makeDir(dir string) (err error) {
	for range 5 {
		if err = os.MkdirAll(dir, 0o755); err == nil {
			break
		}
	}
	return err
}

// missing returns a directory and its parents, outermost first, as far as they do not exist.
func missing(dir string) []string {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) || filepath.Dir(dir) == dir {
		return nil
	}
	return append(missing(filepath.Dir(dir)), dir)
}
