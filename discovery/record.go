package discovery

import (
	"errors"
	"fmt"

	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/pkghash"
	"github.com/goplugin/goplugin/internal/versions"
)

// record locks the plugin that a search returned, as it is now. It passes on the search's error.
func (q *query) record(p Plugin, err error) (Plugin, error) {
	lock := q.finder.Lock
	switch {
	case lock == nil:
		return Plugin{}, errors.New("there is no lock to record it in; set Finder.Lock")
	case err != nil:
		return Plugin{}, err
	case !lockfile.CanName(p.Name):
		return Plugin{}, errors.New("a name with a space or a # cannot be locked; rename the file")
	}
	locked, _ := lock.plugin(p.Name)
	if locked.Version != p.Version {
		if before := locked; before.IsPackage() {
			before.Previous = nil
			locked.Previous = &before
		}
		locked.Version, locked.Platforms = p.Version, map[string]lockfile.Hashes{}
	}
	if admits, err := versions.ParseConstraint(locked.Constraint); err == nil && !admits(p.Version) {
		locked.Constraint = "" // The caller has asked for a version beyond it.
	}
	if before := locked.Platforms[p.Platform]; before.CoverPackage() {
		if present, err := before.Verify(p.Path); err == nil {
			lock.file.Put(locked)
			return p.withHashes(present), nil
		}
	}
	present, err := lockfile.Measure(p.Path, p.hasPackage())
	if errors.Is(err, pkghash.ErrIrregular) {
		return Plugin{}, fmt.Errorf("its directory cannot be locked whole: %w; remove that, or put a copy in its place", err)
	} else if err != nil {
		return Plugin{}, err
	}
	// The hash of the archive and the signer vouch only for the files that were there before.
	if locked.Signer != "" && locked.Platforms[p.Platform] != present {
		q.finder.logger().Warn("the plugin is now locked as unsigned, because no signature was checked for these files; "+
			"to lock a signed release, use goplugin install with --key", "plugin", p.String(), "signer", locked.Signer)
		locked.Signer = ""
	}
	locked.Platforms[p.Platform] = present
	lock.file.Put(locked)
	return p.withHashes(present), nil
}
