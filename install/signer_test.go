package install_test

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/goplugin/goplugin/install"
)

func at(offset time.Duration) *packet.Config {
	return &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA, Time: func() time.Time { return time.Now().Add(offset) }}
}

// sign replaces the signature of a version of store with one by each signer, and offers all their keys.
func (m *mirror) sign(version string, config *packet.Config, signers ...*signer) {
	name := nameOf(store, version)
	var signatures, keys bytes.Buffer
	for _, s := range signers {
		must(m.t, openpgp.DetachSign(&signatures, s.entity, strings.NewReader(read(m.t, m.path(store, name.Sums()))), config))
		keys.Write(append(s.public, '\n'))
	}
	write(m.t, m.path(store, name.Signature()), signatures.String())
	write(m.t, m.path(store, name.Key()), keys.String())
}

func TestAStaleCopyOfAKey(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		key, err := openpgp.NewEntity("Test", "", "", at(-48*time.Hour))
		must(t, err)
		renewed := signerOf(t, key)
		s.signer = renewed
		s.publish(store, "1.0.0")
		identity := key.PrimaryIdentity()
		identity.SelfSignature.KeyLifetimeSecs = new(uint32(3600))
		must(t, identity.SelfSignature.SignUserId(identity.Name, key.PrimaryKey, key.PrivateKey, nil))
		stale := signerOf(t, key)
		write(t, s.path(store, nameOf(store, "1.0.0").Key()), string(stale.public))

		p.Keys = stale.public
		p.refused(installing, []string{store}, install.ErrSignature, "expired before", "give the new copy")
		p.Keys = nil
		equal(t, "the signer", p.install("installed 1.0.0", store)[0].Signer, renewed.fingerprint)
		contains(t, p.log.String(), "expired before")

		p.want("removed 1.0.0")(p.Remove(t.Context(), store))
		p.log.Reset()
		p.Keys = slices.Concat(stale.public, renewed.public)
		p.install("installed 1.0.0", store)
		equal(t, "the warnings with the renewed key", p.log.String(), "")
	})
}

func TestASignerWhoseClockIsAhead(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	key, err := openpgp.NewEntity("Test", "", "", at(time.Hour))
	must(t, err)
	for _, s := range []*signer{m.signer, signerOf(t, key)} {
		m.sign("1.0.0", at(2*time.Hour), s)
		p := newProject(t, m.dir)
		p.Keys = s.public
		equal(t, "the signer", p.install("installed 1.0.0", store)[0].Signer, s.fingerprint)
		equal(t, "the warnings", p.log.String(), "")
	}
}

func TestWhatIsLockedInstallsHoweverItIsSignedNow(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		old, next := s.signer, newSigner(t)
		s.publish(store, "1.0.0")
		p.install("installed 1.0.0", store)
		locked, name := read(t, p.LockFile), nameOf(store, "1.0.0")
		for change, apply := range map[string]func(){
			"a new key":       func() { s.sign("1.0.0", nil, next) },
			"both keys":       func() { s.sign("1.0.0", nil, next, old) },
			"only a new copy": func() { write(t, s.path(store, name.Key()), string(next.public)) },
			"no signature":    func() { must(t, os.Remove(s.path(store, name.Signature()))) },
			"a malformed key": func() { write(t, s.path(store, name.Key()), "key") },
		} {
			t.Log("the source now has", change)
			s.sign("1.0.0", nil, old)
			apply()
			for _, keys := range [][]byte{nil, old.public} {
				teammate := p.clone(mac)
				teammate.Keys = keys
				equal(t, "the signer", teammate.install("installed 1.0.0")[0].Signer, old.fingerprint)
				teammate.want("unchanged 1.0.0")(teammate.Upgrade(t.Context()))
				equal(t, "the lock", read(t, teammate.LockFile), locked)
			}
		}

		s.signer = next
		s.publish(store, "1.0.0", entry{name: "backdoor"})
		p.clone(linux).refused(installing, nil, install.ErrChecksum, "changed since it was locked")
	})
}

func TestChangingKeys(t *testing.T) {
	eachSource(t, func(t *testing.T, s *server, p *project) {
		old, next := s.signer, newSigner(t)
		s.publish(store, "1.0.0")
		p.install("installed 1.0.0", store)
		s.signer = next
		s.publish(store, "1.1.0")
		p.refused(upgrading, nil, install.ErrSignature, "the signer has changed")
		p.Keys = next.public
		p.refused(upgrading, nil, install.ErrSignature, "the signer has changed")

		s.sign("1.1.0", nil, next, old)
		p.Keys = nil
		equal(t, "the signer of a release with two", p.want("installed 1.1.0")(p.Upgrade(t.Context()))[0].Signer, old.fingerprint)
		p.Keys = next.public
		p.install("unchanged 1.1.0", store)
		contains(t, read(t, p.LockFile), "signer "+next.fingerprint)
		s.publish(store, "1.2.0")
		p.want("installed 1.2.0")(p.Upgrade(t.Context()))
	})
}

func TestARevokedKeyVouchesForNothing(t *testing.T) {
	m := newMirror(t)
	old, next := m.signer, newSigner(t)
	m.publish(store, "1.0.0")
	p := newProject(t, m.dir)
	p.install("installed 1.0.0", store)
	keyFile, signatureFile := m.path(store, nameOf(store, "1.0.0").Key()), m.path(store, nameOf(store, "1.0.0").Signature())
	onlyOld := read(t, signatureFile)
	m.sign("1.0.0", nil, old, next)
	must(t, old.entity.RevokeKey(packet.KeyCompromised, "", nil))
	write(t, keyFile, read(t, keyFile)+string(signerOf(t, old.entity).public))
	equal(t, "the signer", newProject(t, m.dir).install("installed 1.0.0", store)[0].Signer, next.fingerprint)

	write(t, signatureFile, onlyOld)
	p.clone(linux).refused(installing, nil, install.ErrSignature, "revoked")
}
