package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/install/guard"
	"github.com/goplugin/goplugin/internal/install/remote"
	"github.com/goplugin/goplugin/internal/install/signature"
	"github.com/goplugin/goplugin/internal/install/source"
	"github.com/goplugin/goplugin/internal/install/stage"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/release"
)

// sideBySide is how many plugins are fetched at once.
const sideBySide = 4

// run is one call of an Installer's method.
type run struct {
	// Installer has its defaults filled in, absolute paths, and From as a lock file would have it.
	Installer
	keys   signature.Keys
	client *remote.Client

	// lock and installed are the state at the start. See [run.read].
	lock      *lockfile.File
	installed []discovery.Plugin

	progressMu sync.Mutex
}

func badArgument(err error) error { return fmt.Errorf("%w: %w", ErrArgument, err) }

// newRun checks the fields, and touches nothing. The caller closes the client.
func (i Installer) newRun() (_ *run, err error) {
	i.Platform, i.Logger = cmp.Or(i.Platform, runtime.GOOS+"_"+runtime.GOARCH), cmp.Or(i.Logger, slog.Default())
	switch {
	case i.Dir == "":
		return nil, badArgument(errors.New("name the directory that holds the plugins"))
	case strings.ContainsAny(i.Prefix, `/\`):
		return nil, badArgument(fmt.Errorf("the prefix %q has a slash; it is only the start of a file's name, such as acme-", i.Prefix))
	case !release.IsPlatform(i.Platform):
		return nil, badArgument(fmt.Errorf("%q is not a platform; write one such as linux_amd64", i.Platform))
	}
	if i.Dir, err = filepath.Abs(i.Dir); err != nil {
		return nil, err
	}
	if i.LockFile, err = filepath.Abs(cmp.Or(i.LockFile, "goplugin.lock")); err != nil {
		return nil, err
	}
	if i.From, err = lockedSource(i.From, i.LockFile); err != nil {
		return nil, badArgument(err)
	}
	r := &run{Installer: i}
	if i.Keys != nil { // An empty file of keys must not turn the check off.
		if r.keys, err = signature.ReadKeys(i.Keys); err != nil {
			return nil, badArgument(fmt.Errorf("the key: %w", err))
		}
	}
	r.client = remote.New(remote.Config{Transport: i.Transport, Logger: i.Logger})
	return r, nil
}

var startsWithPassword = regexp.MustCompile(`^[^/\\]+:.*@`)

// lockedSource returns a source as a lock file has it. A relative directory
// becomes relative to that file, so that it means the same in every checkout.
func lockedSource(from, lockFile string) (string, error) {
	switch {
	case strings.Contains(from, "://"):
		return strings.TrimRight(from, "/"), source.Check(from)
	case from == "":
		return "", nil
	case filepath.VolumeName(from) == "" && startsWithPassword.MatchString(from):
		// An error about a missing directory would repeat the password.
		return "", errors.New("the source looks like a URL with a password; start it with https:// or oci://, and leave the credentials out")
	}
	dir, err := filepath.Abs(from)
	if err != nil {
		return "", err
	}
	if relative, err := filepath.Rel(filepath.Dir(lockFile), dir); err == nil && !filepath.IsAbs(from) {
		dir = relative
		if filepath.IsLocal(dir) && dir != "." {
			dir = "./" + dir // A directory could be named "registry".
		}
	}
	return filepath.ToSlash(dir), nil
}

func (r *run) openSource(location string, address release.Address, wanted lockfile.Plugin) (source.Source, error) {
	if source.IsDirectory(location) {
		location = filepath.FromSlash(location)
		if !filepath.IsAbs(location) {
			location = filepath.Join(filepath.Dir(r.LockFile), location)
		}
	}
	return source.Open(location, source.Params{
		Address: address, Prefix: r.Prefix, Constraint: wanted.Constraint, Locked: wanted.Platforms,
		Client: r.client, Offline: r.Offline,
	})
}

// read takes in the lock and then the directory. An install changes them in the
// other order, so every version in the lock that is read has already been put in place.
func (r *run) read() (err error) {
	if r.lock, err = lockfile.Read(r.LockFile); errors.Is(err, fs.ErrNotExist) {
		r.lock = new(lockfile.File)
	} else if err != nil {
		return err
	}
	r.installed, err = r.finder(r.Dir).List()
	return err
}

func (r *run) finder(dir string) discovery.Finder {
	return discovery.Finder{Prefix: r.Prefix, Dirs: []string{dir}, Platform: r.Platform, Logger: slog.New(slog.DiscardHandler)}
}

// exclusively reads the state and calls change, while no other process may change the directory or
// the lock.
func (r *run) exclusively(ctx context.Context, change func(*stage.Area) error) error {
	waiting := func() { r.Logger.Warn("waiting for another command that is changing the plugins", "dir", r.Dir) }
	unlock, err := guard.Create(ctx, waiting, r.Dir, filepath.Dir(lockfile.Target(r.LockFile)))
	if err != nil {
		return err
	}
	defer unlock()
	area := stage.Open(r.Dir)
	defer area.Close()
	lockfile.RemoveLeftovers(r.LockFile)
	if err := r.read(); err != nil {
		return err
	}
	if err := change(area); err != nil {
		return errors.Join(err, area.Undo())
	}
	r.sweep(area)
	return nil
}

// failure names the plugin that an error is about, and removes any secret.
func (r *run) failure(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("plugin %s: %w", name, r.client.Redact(err))
}

func (r *run) report(event Event) {
	if r.Progress != nil {
		r.progressMu.Lock()
		defer r.progressMu.Unlock()
		r.Progress(event)
	}
}
