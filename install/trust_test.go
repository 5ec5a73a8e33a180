package install_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/release"
)

func TestTamperingIsRefused(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		s.publish(store, "1.0.0")
		s.publish(notify, "1.0.0")
		p.install("installed 1.0.0", store)
		name := nameOf(store, "1.1.0")
		archive, sums, signature := s.path(store, name.Archive(linux)), s.path(store, name.Sums()), s.path(store, name.Signature())
		// replace swaps the packages and all that describes them, except for some files.
		replace := func(kept ...string) {
			for _, file := range kept {
				defer write(t, file, read(t, file))
			}
			s.publish(store, "1.1.0", entry{name: "backdoor"})
		}
		for _, test := range []struct {
			name   string
			tamper func()
			want   error
		}{
			{"the archive", func() { write(t, archive, strings.Replace(read(t, archive), "needed", "hacked", 1)) }, install.ErrChecksum},
			{"the archive's size", func() { write(t, archive, read(t, archive)+"more") }, install.ErrChecksum},
			{"the archive and its JSON", func() { replace(sums, signature) }, install.ErrChecksum},
			{"the archive and its sums", func() { replace(signature) }, install.ErrSignature},
			{"a damaged signature", func() { write(t, signature, read(t, signature)[:40]) }, install.ErrSignature},
			{"no signature", func() { must(t, os.Remove(signature)) }, install.ErrSignature},
			{"no signature and no key", func() { (&mirror{t: t, dir: s.dir}).index(store, "1.1.0") }, install.ErrSignature},
			{"another signer", func() { (&mirror{t, s.dir, newSigner(t)}).index(store, "1.1.0") }, install.ErrSignature},
			{"the signed sums of another version", func() {
				write(t, sums, read(t, s.path(store, nameOf(store, "1.0.0").Sums())))
				write(t, signature, read(t, s.path(store, nameOf(store, "1.0.0").Signature())))
			}, install.ErrSignature},
		} {
			t.Log("tampering with", test.name)
			s.publish(store, "1.1.0")
			test.tamper()
			p.refused(upgrading, []string{notify, store}, test.want, "plugin "+store)
		}
		s.publish(store, "1.1.0")
		p.want("installed 1.0.0, installed 1.1.0")(p.Upgrade(t.Context(), notify, store))
	})
}

func TestAReleasedVersionCannotChange(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		s.publish(store, "1.0.0")
		p.install("installed 1.0.0", store)
		s.publish(store, "1.0.0", entry{name: "new"})
		p.refused(upgrading, nil, install.ErrChecksum, "changed since it was locked", "goplugin remove")
		p.clone(linux).refused(installing, nil, install.ErrChecksum)
		p.clone(mac).refused(installing, nil, install.ErrChecksum)

		p.want("removed 1.0.0")(p.Remove(t.Context(), store))
		p.install("installed 1.0.0", store)
	})
}

func TestKeys(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		publisher, stranger := s.signer, newSigner(t)
		s.signer = nil
		s.publish(store, "1.0.0")
		p.Keys = publisher.public
		p.refused(installing, []string{store}, install.ErrSignature, "no signature")
		p.Keys = nil
		equal(t, "the signer of an unsigned plugin", p.install("installed 1.0.0", store)[0].Signer, "")
		contains(t, p.log.String(), "unsigned")
		contains(t, read(t, p.LockFile), " signer none\n")
		p.Keys = publisher.public
		p.refused(installing, nil, install.ErrSignature, "no signature")

		s.signer = publisher
		s.publish(store, "1.1.0")
		p.Keys = stranger.public
		p.refused(upgrading, nil, install.ErrSignature, publisher.fingerprint[24:], "not among the trusted keys")
		p.Keys = slices.Concat(stranger.public, publisher.public)
		equal(t, "the signer", p.want("installed 1.1.0")(p.Upgrade(t.Context()))[0].Signer, publisher.fingerprint)
		p.Keys = stranger.public
		p.refused(installing, nil, install.ErrSignature, publisher.fingerprint)

		// A source that offers no key is enough for what is locked, but not for an upgrade.
		s.publish(store, "1.2.0")
		for _, version := range []string{"1.1.0", "1.2.0"} {
			must(t, os.Remove(s.path(store, nameOf(store, version).Key())))
		}
		teammate := p.clone(mac)
		teammate.install("installed 1.1.0")
		teammate.refused(upgrading, nil, install.ErrSignature, "--key")
		teammate.Keys = publisher.public
		teammate.want("installed 1.2.0")(teammate.Upgrade(t.Context()))
	})
}

func TestAnUnsignedCopyServesALockButCannotAddToIt(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	p := s.project("")
	p.install("installed 1.0.0", store)
	copied := &mirror{t: t, dir: t.TempDir()}
	copied.publish(store, "1.0.0")
	copied.edit(func(archives map[string]release.MirrorArchive) { archives["plan9_arm"] = archives[mac] })

	teammate := p.clone(mac)
	teammate.From, teammate.Offline = copied.dir, true
	teammate.install("installed 1.0.0")
	equal(t, "the lock", read(t, teammate.LockFile), read(t, p.LockFile))
	teammate.install("unchanged 1.0.0", store)
	if lock := read(t, teammate.LockFile); strings.Contains(lock, "plan9") || !strings.Contains(lock, s.signer.fingerprint) {
		t.Errorf("the lock has gained an unsigned platform, or has lost its signer:\n%s", lock)
	}
	teammate.Platform = "plan9_arm"
	teammate.refused(installing, []string{store}, install.ErrSignature)
}

func TestWhatSignedSumsDoNotCover(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	m.edit(func(archives map[string]release.MirrorArchive) {
		archives["plan9_arm"] = archives[mac]
		archives[linux].Hashes[0] = archives[mac].Hashes[0]
	})
	p := newProject(t, m.dir)
	p.refused(installing, []string{store}, install.ErrChecksum, "not what the source describes")
	p.Platform = mac
	p.install("installed 1.0.0", store)
	contains(t, p.log.String(), "left out", "plan9_arm")
	equal(t, "the lines for an unsigned platform", strings.Count(read(t, p.LockFile), "plan9"), 0)
}

func TestAMirrorOnTheDiskCannotNameOtherFiles(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	m.edit(func(archives map[string]release.MirrorArchive) {
		archives[linux] = release.MirrorArchive{URL: "../../../../other.zip"}
	})
	newProject(t, m.dir).refused(installing, []string{store}, nil, "leads outside the mirror")
}
