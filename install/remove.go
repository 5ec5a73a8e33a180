package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/install/stage"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/release"
	"github.com/goplugin/goplugin/internal/versions"
)

// Remove deletes plugins. ADDRESS removes a plugin from the lock, and all its versions from Dir.
// ADDRESS@VERSION deletes one version that is not the locked one, such as an upgrade leaves behind.
// There is a result for each version. A host that is running one cannot start it again. On
// Unix, the files that such a process may still open stay until an Install, an Upgrade or a Remove
// finds that it has ended.
//
// The files of every platform go. Those that no install put there are set aside: see
// [Result.SetAside].
func (i Installer) Remove(ctx context.Context, plugins ...string) ([]Result, error) {
	requests, err := parseRequests(plugins)
	if err != nil {
		return nil, err
	} else if len(requests) == 0 {
		return nil, badArgument(errors.New("name a plugin to remove"))
	}
	r, err := i.newRun()
	if err != nil {
		return nil, err
	}
	defer r.client.Close()
	var plan removal
	err = r.exclusively(ctx, func(area *stage.Area) error {
		for _, request := range requests {
			if err := r.planRemoval(&plan, request); err != nil {
				return err
			}
		}
		return r.remove(area, &plan)
	})
	if err != nil {
		return nil, err
	}
	return plan.results, nil
}

type removal struct {
	// forget has names in the lock.
	forget  []string
	dirs    []doomedDir
	results []Result
}

// doomedDir is the directory of a version that is to be removed.
type doomedDir struct {
	holdings
	// path is relative to Dir.
	path string
	// result is the version's index among the results.
	result  int
	isInUse bool
}

func (r *run) planRemoval(plan *removal, request request) error {
	name, err := r.fullName(request.name, r.knownNames())
	if err != nil {
		return err
	}
	if _, err := release.ParseAddress(name); err != nil {
		return r.failure(name, fmt.Errorf("it is a plain file, which no install put there; delete it from %s, and its lines from the lock file", r.Dir))
	}
	locked, isLocked := r.lock.Get(name)
	dirs, err := r.versionDirs(name)
	if err != nil {
		return r.failure(name, err)
	}
	doomed := slices.SortedFunc(maps.Keys(dirs), versions.ComparePreference)
	if request.constraint != "" {
		version, err := release.ParseVersion(request.constraint)
		if err != nil {
			return badArgument(err)
		} else if version == locked.Version {
			return r.failure(name, fmt.Errorf("%s is the locked version; install another first, or remove the plugin without naming a version", version))
		}
		doomed = slices.DeleteFunc(doomed, func(other string) bool { return other != version })
	} else if isLocked {
		plan.forget = append(plan.forget, name)
		if dirs[locked.Version] == "" {
			doomed = append(doomed, locked.Version)
		}
		if len(dirs) == 0 {
			r.Logger.Warn("the plugin is locked but is not in the directory, so no file is deleted", "plugin", name, "dir", r.Dir)
		}
	}
	if len(doomed) == 0 {
		return r.failure(strings.TrimSpace(name+" "+request.constraint), fmt.Errorf("%w in %s or in the lock file", ErrNotFound, r.Dir))
	}
	// The best version goes last, so that a host with no lock never falls back to an older one.
	for _, version := range slices.Backward(doomed) {
		result := Result{Address: name, Version: version, Platform: r.Platform, Source: locked.Source, Signer: locked.Signer, Status: Removed}
		if slices.Contains(plan.results, result) {
			continue
		}
		if dir := dirs[version]; dir != "" {
			files, err := r.surveyVersion(name, version, filepath.Join(r.Dir, dir))
			if err != nil {
				return r.failure(name, err)
			}
			plan.dirs = append(plan.dirs, doomedDir{files, dir, len(plan.results), isInUse(filepath.Join(r.Dir, dir))})
		}
		plan.results = append(plan.results, result)
	}
	return nil
}

// versionDirs maps each version of a plugin, for any platform, to its directory relative to Dir.
// It passes over other files, such as the archives of a mirror that shares the directory.
func (r *run) versionDirs(name string) (map[string]string, error) {
	parent := filepath.FromSlash(strings.ToLower(name))
	if index := slices.IndexFunc(r.installed, func(p discovery.Plugin) bool { return sameName(p.Name, name) }); index >= 0 {
		parent = filepath.FromSlash(r.installed[index].Name) // It has the directory's own letter case.
	}
	entries, err := os.ReadDir(filepath.Join(r.Dir, parent))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	dirs := map[string]string{}
	for _, entry := range entries {
		if version, ok := versions.Canonical(entry.Name()); ok && !entry.Type().IsRegular() {
			dirs[version] = filepath.Join(parent, entry.Name())
		}
	}
	return dirs, nil
}

// remove changes the lock first, so that it never names a version that is gone.
func (r *run) remove(area *stage.Area, plan *removal) error {
	before, err := lockfile.Parse(r.LockFile, r.lock.Format())
	if err != nil {
		return err
	}
	for _, name := range plan.forget {
		r.lock.Delete(name)
	}
	if len(plan.forget) > 0 {
		if err := r.lock.Write(r.LockFile); err != nil {
			return err
		}
	}
	for _, dir := range plan.dirs {
		if result := &plan.results[dir.result]; dir.isInUse {
			err = markRemoved(area, dir.path)
		} else {
			result.SetAside, err = discard(area, dir.path, dir.holdings)
		}
		if err != nil {
			err = errors.Join(err, area.Undo())
			if len(plan.forget) > 0 {
				err = errors.Join(err, before.Write(r.LockFile))
			}
			return err
		}
	}
	for _, dir := range plan.dirs {
		result := plan.results[dir.result]
		if dir.isInUse {
			r.Logger.Warn("a host is running the plugin; its files go at the next install or removal after it ends",
				"plugin", result.Address, "version", result.Version)
		}
		r.tidyAside(result.Address, result.SetAside, dir.holdings)
		r.removeEmptyParents(dir.path)
	}
	return nil
}

// discard moves a directory out of sight. If that has foreign files, it returns where they now are.
func discard(area *stage.Area, dir string, files holdings) (aside string, _ error) {
	if len(files.foreign) > 0 {
		return area.SetAside(dir)
	}
	return "", area.Remove(dir)
}

func (r *run) removeEmptyParents(dir string) {
	for dir = filepath.Dir(dir); dir != "."; dir = filepath.Dir(dir) {
		// A link to a directory would be removed even if the directory were not empty.
		if info, err := os.Lstat(filepath.Join(r.Dir, dir)); err != nil || !info.IsDir() || os.Remove(filepath.Join(r.Dir, dir)) != nil {
			return
		}
	}
}
