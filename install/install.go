package install

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/goplugin/goplugin/internal/install/stage"
	"github.com/goplugin/goplugin/internal/inuse"
)

// mode is what an install may change.
type mode int

const (
	// restore gives what is locked, and never changes the lock.
	restore mode = iota
	// add keeps a locked version that meets the constraint.
	add
	// upgrade takes the best version that meets the constraint.
	upgrade
	// rollback puts the previous version back in the lock, and restores that.
	rollback
)

func (i Installer) install(ctx context.Context, mode mode, args []string) (results []Result, _ error) {
	requests, err := parseRequests(args)
	if err != nil {
		return nil, err
	}
	r, err := i.newRun()
	if err != nil {
		return nil, err
	}
	defer r.client.Close()
	if _, err := os.Stat(r.LockFile); err != nil && len(requests) == 0 {
		return nil, fmt.Errorf("%w; with no lock file, name a plugin to install, such as example.com/acme/store", err)
	}
	err = r.exclusively(ctx, func(area *stage.Area) error {
		jobs, err := r.newJobs(mode, requests)
		if err != nil {
			return err
		}
		if err := r.planAll(ctx, jobs); err != nil {
			return err
		}
		if err := r.fetchAll(ctx, area, jobs); err != nil {
			return err
		}
		for _, j := range jobs {
			if err := j.approve(ctx); err != nil {
				return r.failure(j.next.Name, err)
			}
		}
		results, err = r.commit(area, jobs)
		return err
	})
	return results, err
}

func (r *run) newJobs(mode mode, requests []request) (jobs []*job, _ error) {
	names := r.lock.Names()
	if len(requests) == 0 {
		for _, name := range names {
			if j := r.newJob(mode, name, ""); mode == restore || r.hasSource(j.locked) {
				jobs = append(jobs, j)
			}
		}
	}
	for _, request := range requests {
		name, err := r.fullName(request.name, names)
		if err != nil {
			return nil, err
		}
		j := r.newJob(mode, name, request.constraint)
		if mode == rollback {
			if err := j.turnBack(request.constraint); err != nil {
				return nil, r.failure(name, err)
			}
		}
		index := slices.IndexFunc(jobs, func(other *job) bool { return other.next.Name == name })
		if index < 0 {
			jobs = append(jobs, j)
		} else if jobs[index].next.Constraint != j.next.Constraint {
			return nil, badArgument(fmt.Errorf("%s is named twice; name it once, with a comma between its constraints", name))
		}
	}
	return jobs, nil
}

// planAll reports every plugin that cannot be had, before anything large is downloaded.
func (r *run) planAll(ctx context.Context, jobs []*job) error {
	errs := make([]error, len(jobs))
	sideBySideDo(len(jobs), func(i int) { errs[i] = r.failure(jobs[i].next.Name, jobs[i].plan(ctx)) })
	return cmp.Or(ctx.Err(), errors.Join(errs...))
}

// fetchAll stops at the first failure, since none of the other downloads would then be used.
func (r *run) fetchAll(ctx context.Context, area *stage.Area, jobs []*job) error {
	downloads, stop := context.WithCancel(ctx)
	defer stop()
	errs := make([]error, len(jobs))
	sideBySideDo(len(jobs), func(i int) {
		if downloads.Err() != nil {
			return
		}
		err := jobs[i].obtain(downloads, area)
		if err != nil && (downloads.Err() == nil || !errors.Is(err, context.Canceled)) {
			errs[i] = r.failure(jobs[i].next.Name, err)
			stop()
		}
	})
	return cmp.Or(ctx.Err(), errors.Join(errs...))
}

// sideBySideDo calls do with each index below count, a few at a time.
func sideBySideDo(count int, do func(index int)) {
	var group errgroup.Group
	group.SetLimit(sideBySide)
	for index := range count {
		group.Go(func() error {
			do(index)
			return nil
		})
	}
	_ = group.Wait() // None of the functions returns an error.
}

// commit puts the packages in place and then replaces the lock, which is the moment at which they
// count. A reader of the old lock still finds the old versions, and one of the new lock finds all
// the new.
func (r *run) commit(area *stage.Area, jobs []*job) (results []Result, _ error) {
	before := r.lock.Format()
	for _, j := range jobs {
		if err := j.putInPlace(area); err != nil {
			return nil, r.failure(j.next.Name, err)
		}
		r.lock.Put(j.entry())
		results = append(results, j.result())
	}
	if !bytes.Equal(before, r.lock.Format()) {
		if err := r.lock.Write(r.LockFile); err != nil {
			return nil, err
		}
	}
	for _, j := range jobs {
		r.tidyAside(j.next.Name, j.setAside, j.replaced)
	}
	return results, nil
}

func (j *job) putInPlace(area *stage.Area) (err error) {
	for _, path := range j.moves {
		if path == j.packageDir() && len(j.replaced.foreign) > 0 {
			j.setAside, err = area.PutKeeping(j.tree, path)
		} else {
			err = area.Put(j.tree, path)
		}
		if err != nil {
			return err
		}
	}
	if version := filepath.Dir(j.packageDir()); inuse.IsRemoved(filepath.Join(j.Dir, version)) {
		return area.Remove(filepath.Join(version, inuse.Removed))
	}
	return nil
}
