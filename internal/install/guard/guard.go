// Package guard keeps two processes from changing one directory at once.
// The system releases the locks of a process that is killed.
package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

const pollInterval = 25 * time.Millisecond

// errSharingViolation is what Windows says while the last holder is removing the lock's file.
const errSharingViolation = syscall.Errno(32)

// Acquire waits until no other caller holds any of the directories, which must exist.
// It calls waiting first, if it has to wait. Once released, it leaves no file behind.
func Acquire(ctx context.Context, waiting func(), dirs ...string) (release func(), _ error) {
	for first := true; ; first = false {
		release, err := tryAll(dirs)
		if release != nil || err != nil {
			return release, err
		}
		if first && waiting != nil {
			waiting()
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// tryAll takes every directory or none, so that callers who name them in different orders cannot
// deadlock. It returns nil if one of them is busy.
func tryAll(dirs []string) (func(), error) {
	var held []fs.FileInfo
	var unlocks []func()
	release := func() {
		for _, unlock := range unlocks {
			unlock()
		}
	}
	for _, dir := range dirs {
		info, err := os.Stat(dir)
		if err == nil && slices.ContainsFunc(held, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			continue
		}
		var unlock func()
		if err == nil {
			unlock, err = try(dir)
		}
		if unlock == nil {
			release()
			return nil, err
		}
		held, unlocks = append(held, info), append(unlocks, unlock)
		// The last holder may have removed the directory, and a lock on that one excludes nobody.
		if now, err := os.Stat(dir); err != nil || !os.SameFile(info, now) {
			release()
			return nil, err
		}
	}
	return release, nil
}

// try locks the directory itself, except on Windows, which locks only files.
func try(dir string) (unlock func(), _ error) {
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if runtime.GOOS == "windows" {
		lock = flock.New(filepath.Join(dir, ".goplugin-busy"))
	}
	locked, err := lock.TryLock()
	switch {
	case runtime.GOOS == "windows" && errors.Is(err, errSharingViolation):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("lock the directory %s: %w", dir, err)
	case !locked:
		return nil, nil
	}
	return func() {
		_ = lock.Unlock() // The lock ends with the process in any case.
		if runtime.GOOS == "windows" {
			_ = os.Remove(lock.Path()) // This fails, as it should, if the next holder has the file open.
		}
	}, nil
}
