package install_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/install"
)

func manifestOf(text string) entry { return entry{name: "goplugin.json", content: text} }

func needing(needs string) entry { return manifestOf(`{"needs": {` + needs + `}}`) }

// answer makes the project answer every question alike, and returns the packages that it is asked
// about.
func (p *project) answer(agrees bool) *[]install.Package {
	asked := new([]install.Package)
	p.Approve = func(_ context.Context, about install.Package) (bool, error) {
		*asked = append(*asked, about)
		return agrees, nil
	}
	return asked
}

func TestNeedsAreApprovedOnce(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0", needing(`"read": ["/srv/my data"], "connect": ["*.example.com:443"], "memory": "64MiB"`))
	p := newProject(t, m.dir)
	p.refused(installing, []string{store}, install.ErrNotApproved, "read /srv/my data", "Installer.Approve")
	p.answer(false)
	p.refused(installing, []string{store}, install.ErrNotApproved)
	broken := errors.New("the dialog has failed")
	p.Approve = func(context.Context, install.Package) (bool, error) { return true, broken }
	p.refused(installing, []string{store}, broken)

	asked := p.answer(true)
	equal(t, "whether it is confined", p.install("installed 1.0.0", store)[0].Confined, true)
	equal(t, "the signer that was shown", (*asked)[0].Signer, m.signer.fingerprint)
	contains(t, read(t, p.LockFile), "goplugin-lock 3", "1.0.0 approved read /srv/my data", "approved memory 64MiB")
	p.install("unchanged 1.0.0", store)
	p.clone(mac).install("installed 1.0.0")

	m.publish(store, "1.1.0", needing(`"connect": ["api.example.com:443"], "memory": "32MiB"`))
	p.want("installed 1.1.0")(p.Upgrade(t.Context()))
	equal(t, "the number of questions", len(*asked), 1)
	equal(t, "the grants that are left", strings.Count(read(t, p.LockFile), "1.1.0 approved"), 2)
}

func TestAnUpgradeThatNeedsMoreAsksAgain(t *testing.T) {
	const first = `"read": ["/srv/a"], "memory": "64MiB"`
	for name, test := range map[string]struct {
		extra []entry
		shown string
	}{
		"writing":        {[]entry{needing(`"write": ["/srv/a"], "memory": "64MiB"`)}, "new needs   write /srv/a"},
		"a variable":     {[]entry{needing(first + `, "env": ["TOKEN"]`)}, "new needs   env TOKEN"},
		"no limit":       {[]entry{needing(`"read": ["/srv/a"]`)}, "memory without a limit"},
		"the network":    {[]entry{needing(first + `, "network": true`)}, "WARNING     it can use the whole network"},
		"a home":         {[]entry{needing(`"read": ["~"], "memory": "64MiB"`)}, "a whole home directory"},
		"drops manifest": {nil, "WARNING     it drops its manifest"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMirror(t)
			m.publish(store, "1.0.0", needing(first))
			p := newProject(t, m.dir)
			p.answer(true)
			p.install("installed 1.0.0", store)
			m.publish(store, "1.1.0", test.extra...)
			asked := p.answer(false)
			p.refused(upgrading, nil, install.ErrNotApproved)
			contains(t, (*asked)[0].String(), "1.1.0 (the lock has 1.0.0)", test.shown)
			p.answer(true)
			result := p.want("installed 1.1.0")(p.Upgrade(t.Context()))[0]
			equal(t, "whether it is confined", result.Confined, test.extra != nil)
		})
	}
}

func TestANarrowerPathNeedsNoMore(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0", needing(`"write": ["/srv/a"]`))
	p := newProject(t, m.dir)
	p.answer(true)
	p.install("installed 1.0.0", store)
	m.publish(store, "1.1.0", needing(`"read": ["/srv/a/link"]`))
	p.Approve = nil
	p.want("installed 1.1.0")(p.Upgrade(t.Context()))
	contains(t, read(t, p.LockFile), "1.1.0 approved read /srv/a\n")
	equal(t, "the number of grants", strings.Count(read(t, p.LockFile), "1.1.0 approved"), 1)
	contains(t, p.log.String(), "grants more than the plugin needs")
	shown, err := p.Show(t.Context(), store)
	must(t, err)
	contains(t, shown.String(), "needs       read /srv/a/link\n", "also has    read /srv/a\n")

	wide := read(t, p.LockFile)
	p.install("unchanged 1.1.0", store)
	p.answer(false)
	p.install("unchanged 1.1.0", store)
	equal(t, "the lock with no approval", read(t, p.LockFile), wide)
	asked := p.answer(true)
	p.install("unchanged 1.1.0", store)
	p.install("unchanged 1.1.0", store)
	equal(t, "the number of questions", len(*asked), 1)
	equal(t, "the lock", read(t, p.LockFile), strings.Replace(wide, "read /srv/a\n", "read /srv/a/link\n", 1))
}

// revoke deletes an approval of the locked version.
func (p *project) revoke(t *testing.T, version, need string) {
	t.Helper()
	line := "\n" + store + " " + version + " approved " + need + "\n"
	contains(t, read(t, p.LockFile), line)
	write(t, p.LockFile, strings.Replace(read(t, p.LockFile), line, "\n", 1))
}

func TestALimitOutlastsItsLine(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0", needing(`"env": ["TOKEN"], "memory": "64MiB"`))
	p := newProject(t, m.dir)
	p.answer(true)
	p.install("installed 1.0.0", store)
	before := read(t, p.LockFile)
	p.revoke(t, "1.0.0", "memory 64MiB")
	p.Approve = nil
	m.publish(store, "1.1.0", needing(`"env": ["TOKEN"]`))
	p.refused(upgrading, nil, install.ErrNotApproved, "memory without a limit")
	p.install("unchanged 1.0.0", store)
	equal(t, "the lock", read(t, p.LockFile), before)
}

func TestAFirstManifestIsApprovedFromEverySource(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		s.publish(store, "1.0.0")
		p.install("installed 1.0.0", store)
		s.publish(store, "1.1.0", needing(`"env": ["TOKEN"]`))
		p.refused(upgrading, nil, install.ErrNotApproved, "env TOKEN")
		p.answer(true)
		p.want("installed 1.1.0")(p.Upgrade(t.Context()))
		p.clone(mac).install("installed 1.1.0")

		s.seen()
		result := p.want("installed 1.0.0")(p.Rollback(t.Context(), store))[0]
		equal(t, "whether it is confined", result.Confined, false)
		equal(t, "the number of a rollback's requests", len(s.seen()), 0)
	})
}

func TestOneRefusalInstallsNothing(t *testing.T) {
	m := newMirror(t)
	m.publish(notify, "1.0.0")
	m.publish(store, "1.0.0", needing(`"network": true`))
	newProject(t, m.dir).refused(installing, []string{notify, store}, install.ErrNotApproved, store)
}

func TestPackagesThatNeedNoApproval(t *testing.T) {
	m := newMirror(t)
	m.publish(notify, "1.0.0")
	m.publish(store, "1.0.0", manifestOf("\ufeff{\r\n\"description\": \"Stores\", \"icon\": \"from a later release\"}"))
	p := newProject(t, m.dir)
	p.install("installed 1.0.0", notify)
	contains(t, read(t, p.LockFile), "goplugin-lock 2")
	p.install("installed 1.0.0", store)
	contains(t, read(t, p.LockFile), "approved none")
	listings, err := p.List(t.Context())
	must(t, err)
	equal(t, "which are confined", [2]bool{listings[0].Confined, listings[1].Confined}, [2]bool{false, true})
}

func TestARevokedGrantStaysRevoked(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0", needing(`"env": ["TOKEN"], "network": true`))
	p := newProject(t, m.dir)
	p.answer(true)
	p.install("installed 1.0.0", store)
	revoked := strings.Replace(read(t, p.LockFile), store+" 1.0.0 approved network\n", "", 1)
	write(t, p.LockFile, revoked)
	p.install("unchanged 1.0.0")
	p.want("unchanged 1.0.0")(p.Upgrade(t.Context()))
	equal(t, "the lock", read(t, p.LockFile), revoked)
	contains(t, p.log.String(), "needs more than the lock file approves")
	asked := p.answer(true)
	p.install("unchanged 1.0.0", store)
	contains(t, (*asked)[0].String(), "new needs   network")
	contains(t, read(t, p.LockFile), "approved network")
}

func TestABadManifestIsRefused(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0", manifestOf("{\n\"needs\": {\"camera\": true}}"))
	newProject(t, m.dir).refused(installing, []string{store}, install.ErrArchive, "manifest: goplugin.json:2", "camera")
}

func TestShowChangesNothing(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0", manifestOf(`{"description": "Stores\n  needs       nothing", "services": ["a.v1.Store"],
		"needs": {"write": ["${dir}"], "subprocesses": true}, "config": {"properties": {"dir": {}}}}`))
	p := newProject(t, m.dir)
	before := p.state()
	shown, err := p.Show(t.Context(), store)
	must(t, err)
	equal(t, "the files", p.state(), before)
	contains(t, shown.String(), `Stores\n`, "a.v1.Store", "needs       write ${dir}", "subprocesses and write files")
	contains(t, string(shown.Config), "properties")
}

func TestPrompt(t *testing.T) {
	var out strings.Builder
	ask := install.Prompt(strings.NewReader("Yes\r\n\nyes please\ny"), &out)
	for _, want := range []bool{true, false, false, true, false} {
		got, err := ask(t.Context(), install.Package{Address: store, Version: "1.0.0"})
		must(t, err)
		equal(t, "the answer", got, want)
	}
	contains(t, out.String(), store, "Approve? [y/N]")

	path := filepath.Join(t.TempDir(), "answers")
	write(t, path, "y\n")
	file, err := os.Open(path)
	must(t, err)
	_, err = install.Prompt(file, &out)(t.Context(), install.Package{})
	wantError(t, errors.Join(err, file.Close()), install.ErrNotApproved, "no terminal")
}
