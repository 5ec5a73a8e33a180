package install

import (
	"cmp"
	"context"
	"slices"

	"github.com/goplugin/goplugin/internal/install/source"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/release"
	"github.com/goplugin/goplugin/internal/versions"
)

// Listing describes a plugin that is installed, is locked, or both.
type Listing struct {
	// Address is only a name for a plugin that is a plain file in Dir.
	Address string
	// Installed has the versions in Dir for the platform, best first. Their files are not verified.
	Installed []string
	// Locked, Constraint, Source and Signer are from the lock, and are empty if it lacks them.
	Locked, Constraint, Source, Signer string
	// Confined means that a host grants the plugin only what the lock has approved.
	Confined bool
	// Newer is the best version within the constraint, and Latest is the best of all, whatever
	// protocols they speak. Each is empty unless it is better than Locked.
	Newer, Latest string
	// Err is why the source could not be asked for its versions.
	Err error
}

// List describes every plugin, by address, and changes nothing. Unless
// Offline is set, it asks the source of each locked plugin for newer versions.
func (i Installer) List(ctx context.Context) ([]Listing, error) {
	r, err := i.newRun()
	if err != nil {
		return nil, err
	}
	defer r.client.Close()
	if err := r.read(); err != nil {
		return nil, err
	}
	names := r.knownNames()
	listings := make([]Listing, len(names))
	sideBySideDo(len(names), func(index int) { listings[index] = r.describe(ctx, names[index]) })
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return listings, nil
}

func (r *run) describe(ctx context.Context, name string) Listing {
	locked, isLocked := r.lock.Get(name)
	listing := Listing{Address: name, Locked: locked.Version, Constraint: locked.Constraint, Source: locked.Source, Signer: locked.Signer}
	for _, p := range r.installed {
		if sameName(p.Name, name) && !slices.Contains(listing.Installed, p.Version) {
			listing.Installed = append(listing.Installed, p.Version)
		}
	}
	listing.Confined = r.isConfined(locked)
	location := cmp.Or(r.From, locked.Source)
	if !isLocked || !r.hasSource(locked) || r.Offline && !source.IsDirectory(location) {
		return listing
	}
	available, err := r.available(ctx, location, name)
	above := func(constraint string) string {
		if best, err := bestVersion(available, constraint); err == nil && versions.ComparePreference(best, locked.Version) < 0 {
			return best
		}
		return ""
	}
	listing.Newer, listing.Latest, listing.Err = above(locked.Constraint), above(""), r.client.Redact(err)
	return listing
}

func (r *run) available(ctx context.Context, location, name string) ([]string, error) {
	address, err := release.ParseAddress(name)
	if err != nil {
		return nil, err
	}
	from, err := r.openSource(location, address, lockfile.Plugin{})
	if err != nil {
		return nil, err
	}
	return from.Versions(ctx)
}
