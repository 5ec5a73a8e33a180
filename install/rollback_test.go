package install_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/release"
)

var rollingBack method = install.Installer.Rollback

func TestRollbackGivesTheEarlierLock(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0", needing(`"env": ["TOKEN"]`))
	p := newProject(t, m.dir)
	p.answer(true)
	p.install("installed 1.0.0", store+"@^1")
	before := read(t, p.LockFile)
	p.refused(rollingBack, []string{"store"}, install.ErrNotFound, "previous version")

	m.publish(store, "2.0.0", needing(`"network": true`))
	p.install("installed 2.0.0", "store@^2")
	p.refused(rollingBack, nil, install.ErrArgument)
	p.refused(rollingBack, []string{"store@1.0.0"}, install.ErrArgument)

	teammate := p.clone(mac)
	teammate.answer(true) // Without 2.0.0 on the disk, nothing shows that TOKEN was not revoked.
	teammate.want("installed 1.0.0")(teammate.Rollback(t.Context(), "store"))
	teammate.runs("store", "1.0.0")

	must(t, os.RemoveAll(m.dir))
	p.From, p.Approve = "", nil
	equal(t, "the version before", p.want("installed 1.0.0")(p.Rollback(t.Context(), "store"))[0].Previous, "2.0.0")
	equal(t, "the lock", read(t, p.LockFile), before)
	contains(t, p.log.String(), "the rollback gives back", "env TOKEN")
	p.runs("store", "1.0.0")
}

func TestRollbackAsksBeforeItUndoesARevocation(t *testing.T) {
	for want, first := range map[string][]entry{
		"needs env TOKEN":      {needing(`"env": ["TOKEN"]`)},
		"would run unconfined": nil,
	} {
		m := newMirror(t)
		m.publish(store, "1.0.0", first...)
		p := newProject(t, m.dir)
		p.answer(true)
		p.install("installed 1.0.0", store)
		before := read(t, p.LockFile)
		m.publish(store, "1.1.0", needing(`"env": ["TOKEN"], "network": true`))
		p.want("installed 1.1.0")(p.Upgrade(t.Context()))
		p.revoke(t, "1.1.0", "env TOKEN")
		p.answer(false)
		p.refused(rollingBack, []string{store}, install.ErrNotApproved, want)
		p.clone(mac).refused(rollingBack, []string{store}, install.ErrNotApproved, want)

		asked := p.answer(true)
		p.want("installed 1.0.0")(p.Rollback(t.Context(), store))
		contains(t, (*asked)[0].String(), "1.0.0 (the lock has 1.1.0)")
		equal(t, "the lock", read(t, p.LockFile), before)
	}
}

func TestAVersionThatTheHostCannotSpeakToIsPassedOver(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0", manifestOf(`{"protocols": [1]}`))
	m.publish(store, "1.1.0", manifestOf(`{"protocols": [1, 2]}`))
	m.publish(store, "1.2.0", manifestOf(`{"protocols": [2]}`))
	// The mirror tells this version's protocols, so its archive is never read.
	m.publish(store, "1.3.0")
	var listed release.MirrorVersion
	m.readJSON(store, "1.3.0.json", &listed)
	listed.Protocols = release.Protocols{3}
	m.writeJSON(store, "1.3.0.json", listed)
	write(t, m.path(store, nameOf(store, "1.3.0").Archive(linux)), "damaged")

	p := newProject(t, m.dir)
	p.Protocols = []int{1}
	p.install("installed 1.1.0", store)
	p.want("unchanged 1.1.0")(p.Upgrade(t.Context()))
	p.refused(installing, []string{"store@>= 1.2"}, install.ErrNotFound, "protocols, [1]", "1.3.0, 1.2.0")
	if _, err := os.Stat(filepath.Join(p.Dir, store, "1.2.0")); err == nil {
		t.Error("the version that was passed over is installed")
	}
}

func TestAMissingInterpreterIsReported(t *testing.T) {
	m := newMirror(t)
	for _, platform := range []string{linux, mac} {
		script := entry{nameOf(store, "1.0.0").Program(platform), "#!/usr/bin/env no-such-python\n", 0o755}
		write(t, m.path(store, nameOf(store, "1.0.0").Archive(platform)), zipOf(t, script))
	}
	m.index(store, "1.0.0")
	p := newProject(t, m.dir)
	p.Platform = runtime.GOOS + "_" + runtime.GOARCH
	if p.Platform != linux && p.Platform != mac {
		t.Skip("the mirror has no build for this machine")
	}
	p.install("installed 1.0.0", store)
	contains(t, p.log.String(), "no-such-python", "is not installed")
}
