package install

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/plaintext"
)

// approve settles what the lock will grant, and asks if that is more than it grants now.
func (j *job) approve(ctx context.Context) error {
	j.checkInterpreter(ctx)
	p := j.describePackage()
	isNew := j.next.Version != j.locked.Version
	// What someone has taken out of the lock is asked for again only when the plugin is named.
	if !isNew && (j.mode != add || j.manifest == nil) {
		if len(p.Unapproved) > 0 {
			j.Logger.Warn("the plugin needs more than the lock file approves; "+
				"to approve that, install it by its address",
				"plugin", j.next.Name, "needs", strings.Join(p.Unapproved, ", "))
		}
		return nil
	}
	if len(p.Unapproved) > 0 || j.dropsManifest() {
		if err := j.ask(ctx, p); err != nil {
			return err
		}
	} else if !isNew && j.locked.Approved != nil {
		return nil
	}
	// What only an earlier version needed is no longer granted.
	j.next.Approved = nil
	if j.manifest != nil {
		j.next.Approved = new(j.manifest.Needs.After(j.approved()))
	}
	return nil
}

// approved returns what the lock grants so far.
func (j *job) approved() manifest.Needs { return *cmp.Or(j.locked.Approved, new(manifest.Needs)) }

func (j *job) dropsManifest() bool {
	return j.manifest == nil && j.next.Version != j.locked.Version && j.isConfined(j.locked)
}

func (j *job) ask(ctx context.Context, p Package) error {
	wants := "drops its manifest, and would run unconfined"
	if p.Confined {
		wants = "needs " + strings.Join(p.Unapproved, ", ")
	}
	if j.Approve == nil {
		return fmt.Errorf("%w: version %s %s; set Installer.Approve to decide", ErrNotApproved, p.Version, wants)
	}
	agreed, err := j.Approve(ctx, p)
	if err == nil && !agreed {
		err = fmt.Errorf("%w: version %s %s", ErrNotApproved, p.Version, wants)
	}
	return cmp.Or(ctx.Err(), err)
}

// checkInterpreter only warns, since an image may be given its interpreter after its plugins.
func (j *job) checkInterpreter(ctx context.Context) {
	if j.Platform != runtime.GOOS+"_"+runtime.GOARCH {
		return
	}
	if err := manifest.CheckInterpreter(ctx, j.fetched(), j.manifest); err != nil {
		j.Logger.Warn("the plugin cannot run on this machine as it is",
			"plugin", j.next.Name, "version", j.next.Version, "reason", plaintext.Line(err.Error()))
	}
}

// isConfined reports whether a host confines a plugin. If the lock has no version of it, the best
// version that is installed decides.
func (r *run) isConfined(locked lockfile.Plugin) bool {
	index := slices.IndexFunc(r.installed, func(p discovery.Plugin) bool {
		return sameName(p.Name, locked.Name) && (locked.Version == "" || p.Version == locked.Version)
	})
	if locked.Approved != nil || index < 0 || !strings.Contains(locked.Name, "/") {
		return locked.Approved != nil
	}
	_, err := os.Stat(filepath.Join(filepath.Dir(r.installed[index].Path), manifest.FileName))
	return err == nil
}
