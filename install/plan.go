package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/install/source"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/release"
	"github.com/goplugin/goplugin/internal/versions"
)

// job installs one plugin in three steps: [job.plan], [job.fetch] and [run.commit]. Only the last
// changes what others see.
type job struct {
	*run
	mode mode
	// locked is what the lock had, and next is what it will have.
	locked, next lockfile.Plugin

	// undone is what a rollback takes out of the lock. Otherwise it has no version.
	undone lockfile.Plugin
	// passedOver has the versions that speak none of the host's protocols.
	passedOver []string
	// manifest is that of the chosen version, once that has been fetched. It is nil if there is
	// none.
	manifest *manifest.Manifest

	// program is the installed program of the chosen version, if there is one. After fetch, it is
	// where that will be.
	program string
	// files is the hash of the files around program, once they are known to be right.
	files  string
	status Status
	// archives are the source's, if it had to be asked.
	archives map[string]source.Archive

	// tree is laid out like Dir, and moves are the paths that go from one to the other, in order.
	tree  string
	moves []string
	// replaced is what the new package takes the place of.
	replaced holdings
	// setAside is where the foreign files among those have gone.
	setAside string
}

func (r *run) newJob(mode mode, name, constraint string) *job {
	j := &job{run: r, mode: mode, status: Installed}
	j.locked, _ = r.lock.Get(name)
	j.next, _ = r.lock.Get(name)
	j.next.Constraint = cmp.Or(constraint, j.locked.Constraint)
	j.next.Source = cmp.Or(r.From, j.locked.Source, source.Default(name))
	return j
}

// turnBack makes the job restore the previous version, as if the lock still had that.
func (j *job) turnBack(constraint string) error {
	previous := j.locked.Previous
	switch {
	case constraint != "":
		return badArgument(errors.New("a rollback takes no version; leave it out, or install that version"))
	case previous == nil:
		return fmt.Errorf("a previous version was %w in the lock file; to take another, install %s@VERSION",
			ErrNotFound, j.next.Name)
	}
	j.mode, j.undone = restore, j.locked
	j.locked, j.next = *previous, *previous
	j.next.Platforms = maps.Clone(previous.Platforms)
	j.next.Source = cmp.Or(j.From, previous.Source, source.Default(previous.Name))
	return nil
}

// entry returns what the lock is to have.
func (j *job) entry() lockfile.Plugin {
	if j.mode == restore {
		return j.locked
	}
	entry := j.next
	if before := j.locked; before.Version != "" && before.Version != entry.Version {
		before.Previous = nil
		entry.Previous = &before
	}
	return entry
}

// hasSource reports whether anyone has said where a plugin comes from. One that was only found on
// the disk may have no source at all.
func (r *run) hasSource(p lockfile.Plugin) bool {
	return strings.Contains(p.Name, "/") && cmp.Or(r.From, p.Source) != ""
}

// plan chooses the version, and learns which hashes its packages must have.
func (j *job) plan(ctx context.Context) error {
	for {
		err := j.planBest(ctx)
		if !errors.Is(err, errUnspoken) {
			return err
		}
		j.passOver()
	}
}

// planBest plans for the best version that has not been passed over.
func (j *job) planBest(ctx context.Context) error {
	admits, err := versions.ParseConstraint(j.next.Constraint)
	if err != nil {
		return err
	}
	keep := j.mode == restore || j.locked.Version != "" && admits(j.locked.Version)
	keep = keep && !slices.Contains(j.passedOver, j.locked.Version)
	if _, ok := j.locked.Platforms[j.Platform]; !ok && j.mode == restore {
		return fmt.Errorf("a hash for %s was %w in the lock file, which has %s; to add one, run goplugin install %s",
			j.Platform, ErrNotFound, cmp.Or(strings.Join(j.locked.PlatformNames(), ", "), "none"),
			plaintext.ShellWord(j.next.Name))
	}
	if keep && j.mode != upgrade {
		j.inspect()
		if j.status == Unchanged && !j.mustAsk() {
			j.next.Source = j.locked.Source
			return nil
		}
	}
	from, err := j.source()
	if err != nil {
		return err
	}
	if !keep || j.mode == upgrade {
		if err := j.choose(ctx, from, keep); err != nil {
			return err
		}
		j.inspect()
	}
	if err := j.consult(ctx, from); err != nil {
		return fmt.Errorf("version %s: %w", j.next.Version, err)
	}
	return nil
}

// mustAsk reports whether the caller wants something that the lock cannot vouch for, although the
// plugin is there.
func (j *job) mustAsk() bool {
	mayMove := j.mode != restore && (j.From != "" || !j.Offline)
	return j.lacksGivenSigner() || mayMove && j.next.Source != j.locked.Source
}

func (j *job) source() (source.Source, error) {
	address, err := release.ParseAddress(j.next.Name)
	switch {
	case err != nil || j.next.Version == "" && j.mode == restore:
		return nil, fmt.Errorf("its source was %w: it was locked from a file on the disk, and has no address; "+
			"put that file in %s yourself, or name the plugins to install", ErrNotFound, j.Dir)
	case runtime.GOOS == "windows" && strings.Contains(address.Host, ":"):
		return nil, errors.New("an address with a port cannot be the name of a directory on Windows")
	}
	return j.openSource(j.next.Source, address, j.next)
}

// choose takes the best version. If the locked one is acceptable, a source that has lost it cannot
// force a downgrade.
func (j *job) choose(ctx context.Context, from source.Source, lockedIsAcceptable bool) error {
	available, err := from.Versions(ctx)
	if err != nil {
		return err
	}
	available = slices.DeleteFunc(available, func(version string) bool { return slices.Contains(j.passedOver, version) })
	best, err := bestVersion(available, j.next.Constraint)
	if err != nil && len(j.passedOver) > 0 {
		return fmt.Errorf("a version that speaks one of the host's protocols, %v, was %w; "+
			"these speak only others: %.200s",
			j.Protocols, ErrNotFound, strings.Join(j.passedOver, ", "))
	} else if err != nil {
		return err
	}
	if !lockedIsAcceptable || versions.ComparePreference(best, j.locked.Version) < 0 {
		j.next.Version, j.next.Platforms = best, map[string]lockfile.Hashes{}
	}
	return nil
}

// inspect looks for the chosen version in the directory, and checks it against the lock.
func (j *job) inspect() {
	j.program = cmp.Or(j.programOf(j.next), j.program)
	if hashes, pinned := j.pinned(); pinned && j.program != "" {
		j.status = Repaired // Whatever keeps the files from being verified, fresh ones are the cure.
		if present, err := hashes.Verify(j.program); err == nil {
			j.status, j.files = Unchanged, present.Package
		}
	}
}

// programOf returns the installed program of a version, or "" if there is none.
func (r *run) programOf(wanted lockfile.Plugin) (program string) {
	for _, p := range r.installed {
		if sameName(p.Name, wanted.Name) && p.Version == wanted.Version && p.ShadowedBy == "" {
			program = p.Path
		}
	}
	return program
}

// pinned returns the hashes that the lock has for the chosen version on this platform.
func (j *job) pinned() (_ lockfile.Hashes, ok bool) {
	if j.locked.Version != j.next.Version {
		return lockfile.Hashes{}, false
	}
	hashes, ok := j.locked.Platforms[j.Platform]
	return hashes, ok
}

// consult asks the source about the chosen version, and checks the answer against the signer and
// the lock.
func (j *job) consult(ctx context.Context, from source.Source) error {
	published, err := from.Release(ctx, j.next.Version, j.Platform)
	if err != nil {
		return err
	}
	if !j.speaks(published.Protocols) {
		return errUnspoken
	}
	own, ok := published.Archives[j.Platform]
	if own.Err != nil {
		return own.Err
	}
	if !ok {
		others := strings.Join(slices.Sorted(maps.Keys(published.Archives)), ", ")
		return fmt.Errorf("a build for %s was %w; the source has %s; to take another version, name it as in %s@VERSION",
			j.Platform, ErrNotFound, cmp.Or(others, "none"), j.next.Name)
	}
	signed, err := j.authenticate(published)
	if err != nil {
		return err
	}
	if j.archives, err = j.applySums(published, signed); err != nil {
		return err
	}
	// Only the signer can add a platform to a signed plugin.
	if j.mode == restore || !signed && j.next.Signer != "" {
		j.archives = map[string]source.Archive{j.Platform: j.archives[j.Platform]}
	}
	return j.mergeHashes()
}

// packageDir returns the directory of the chosen version, relative to Dir.
func (j *job) packageDir() string {
	if existing, err := filepath.Rel(j.Dir, filepath.Dir(j.program)); j.program != "" && err == nil {
		return existing // It may be spelled in another way, and would then shadow a new one.
	}
	return filepath.Join(filepath.FromSlash(strings.ToLower(j.next.Name)), j.next.Version, j.Platform)
}

func (j *job) result() Result {
	result := Result{
		Address: j.next.Name, Version: j.next.Version, Platform: j.Platform, Path: j.program,
		Source: j.next.Source, Signer: j.next.Signer, Hash: j.files, Status: j.status, SetAside: j.setAside,
		Previous: j.undone.Version, Confined: j.manifest != nil || j.entry().Approved != nil,
	}
	if j.undone.Version != "" && j.status == Unchanged {
		result.Status = Installed
	}
	if j.locked.Version != j.next.Version {
		result.Previous = j.locked.Version
	}
	return result
}
