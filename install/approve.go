package install

import (
	"cmp"
	"context"
	"errors"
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
	switch {
	case j.undone.Version != "":
		return j.approveRollback(ctx, p)
	case j.next.Version != j.locked.Version:
		return j.approveVersion(ctx, p)
	case j.mode == add && j.manifest != nil:
		return j.approveAgain(ctx, p)
	}
	// What someone has taken out of the lock is asked for again only when the plugin is named.
	j.warnOfUnapproved(p)
	return nil
}

// approveVersion drops what only the earlier version needed.
func (j *job) approveVersion(ctx context.Context, p Package) error {
	if len(p.Unapproved) > 0 || j.dropsManifest() {
		if err := j.ask(ctx, p); err != nil {
			return err
		}
	}
	j.next.Approved = nil
	if j.manifest != nil {
		j.grant(j.manifest.Needs.After(j.approved()))
	}
	return nil
}

// approveAgain offers to give the locked version just what it needs.
func (j *job) approveAgain(ctx context.Context, p Package) error {
	if len(p.Unapproved) == 0 && len(p.Surplus) == 0 {
		j.grant(j.approved())
		return nil
	}
	switch err := j.ask(ctx, p); {
	case err == nil:
		j.grant(j.manifest.Needs.Narrowed(j.approved()))
	case len(p.Unapproved) == 0 && errors.Is(err, ErrNotApproved):
		j.grant(j.approved()) // The plugin has all that it needs, so a script that repeats an install goes on.
	default:
		return err
	}
	return nil
}

// approveRollback asks before the earlier grants come back, if that could undo a revocation.
func (j *job) approveRollback(ctx context.Context, p Package) error {
	j.warnOfUnapproved(p)
	m, isKnown := j.manifestOf(j.undone)
	present := m.Granted(j.undone.Approved)
	mayBeRevoked := !isKnown || m != nil && len(m.Needs.Beyond(present)) > 0
	p.Previous, p.Unapproved = j.undone.Version, nil
	if p.Confined {
		p.Unapproved = j.approved().Beyond(present)
	}
	gains := len(p.Unapproved) > 0 || !p.Confined && j.isConfined(j.undone)
	switch {
	case gains && mayBeRevoked:
		return j.ask(ctx, p)
	case gains:
		j.Logger.Warn("the rollback gives back what the earlier version was granted", "plugin", j.next.Name,
			"grants", cmp.Or(strings.Join(p.Unapproved, ", "), "everything, since it has no manifest"))
	}
	return nil
}

func (j *job) grant(needs manifest.Needs) {
	j.next.Approved = &needs
	if surplus := needs.Beyond(j.manifest.Needs); len(surplus) > 0 {
		j.Logger.Warn("the lock file grants more than the plugin needs; to narrow that, install it by its "+
			"address and approve, with no link between such a directory and the path that it needs",
			"plugin", j.next.Name, "grants", strings.Join(surplus, ", "))
	}
}

func (j *job) warnOfUnapproved(p Package) {
	if len(p.Unapproved) > 0 {
		j.Logger.Warn("the plugin needs more than the lock file approves; "+
			"to approve that, install it by its address",
			"plugin", j.next.Name, "needs", strings.Join(p.Unapproved, ", "))
	}
}

// approved returns what the locked version is granted so far.
func (j *job) approved() manifest.Needs {
	if j.locked.Version == j.next.Version {
		return j.manifest.Granted(j.locked.Approved)
	}
	var m *manifest.Manifest
	if j.manifest != nil && (j.locked.Approved == nil || j.locked.Approved.Memory == "") {
		m, _ = j.manifestOf(j.locked) // Only its limit matters, and it takes time to verify.
	}
	return m.Granted(j.locked.Approved)
}

// manifestOf returns the manifest of a locked version, which is nil if it has none. That is known
// only if the version is on the disk, and is as the lock describes it.
func (r *run) manifestOf(locked lockfile.Plugin) (_ *manifest.Manifest, isKnown bool) {
	program := r.programOf(locked)
	hashes, isPinned := locked.Platforms[r.Platform]
	if program == "" || !isPinned {
		return nil, false
	}
	if _, err := hashes.Verify(program); err != nil {
		return nil, false
	}
	m, err := manifest.Read(filepath.Dir(program))
	return m, err == nil
}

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
