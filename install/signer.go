package install

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goplugin/goplugin/internal/install/signature"
	"github.com/goplugin/goplugin/internal/install/source"
)

// authenticate checks the signature of a release's sums, and notes the signer. It reports whether
// the sums are signed.
func (j *job) authenticate(published source.Release) (signed bool, _ error) {
	if published.Keys == nil && (published.Signature == nil || j.keys == nil) {
		return false, j.allowUnsigned(published)
	}
	signer, err := j.findSigner(published)
	if err != nil && j.lockVouches() && !errors.Is(err, signature.ErrRevoked) {
		j.Logger.Warn("the source's signature is of no use, so only the hashes in the lock file vouch for the plugin",
			"plugin", j.next.Name, "version", j.next.Version, "reason", j.client.Redact(err).Error())
		return false, nil
	} else if err != nil {
		return false, err
	}
	if signer.Lapsed {
		j.Logger.Warn("the source's copy of the key expired before the release was signed; it may have been renewed",
			"plugin", j.next.Name, "version", j.next.Version, "signer", signer.Fingerprint)
	}
	j.next.Signer = signer.Fingerprint
	return true, nil
}

// isPinned reports whether the lock's hashes leave the source no choice of files.
func (j *job) isPinned() bool {
	hashes, _ := j.pinned()
	return hashes.CoverPackage()
}

// lacksGivenSigner reports whether the caller requires a signer that the lock does not have.
func (j *job) lacksGivenSigner() bool { return j.keys != nil && !j.keys.Has(j.locked.Signer) }

// lockVouches reports whether any copy of the locked files will do, however it is signed today.
func (j *job) lockVouches() bool { return j.isPinned() && !j.lacksGivenSigner() }

// findSigner returns the one signer that counts, of all who have signed a release.
func (j *job) findSigner(published source.Release) (signature.Signer, error) {
	signers, err := j.verify(published)
	if err != nil && j.locked.Signer != "" {
		return signature.Signer{}, fmt.Errorf("%w; the lock file has the signer %s", err, j.locked.Signer)
	} else if err != nil {
		return signature.Signer{}, err
	}
	index := slices.IndexFunc(signers, func(s signature.Signer) bool { return s.Fingerprint == j.locked.Signer })
	// A user can move a lock to a new key, by giving that key for files that the old key vouched for.
	mayChange := j.locked.Signer == "" || j.isPinned() && j.lacksGivenSigner()
	if index < 0 && !mayChange && j.lacksGivenSigner() {
		return signature.Signer{}, fmt.Errorf("%w: the signer has changed: the given key is %s, but the lock file has %s; "+
			"give that key too if it still signs, or else, %s",
			ErrSignature, signers[0].Fingerprint, j.locked.Signer, j.startAfresh())
	}
	if index < 0 && !mayChange {
		return signature.Signer{}, fmt.Errorf("%w: the signer has changed: it is %s, but the lock file has %s; %s",
			ErrSignature, signers[0].Fingerprint, j.locked.Signer, j.startAfresh())
	}
	signer := signers[max(index, 0)]
	if signer.Lapsed && j.keys != nil {
		return signature.Signer{}, fmt.Errorf("%w: the given key %s expired before the release was signed; "+
			"if its owner has renewed it, give the new copy", ErrSignature, signer.Fingerprint)
	}
	return signer, nil
}

// verify uses the caller's keys, or else those that the source offers.
func (j *job) verify(published source.Release) (_ []signature.Signer, err error) {
	if published.Signature == nil {
		return nil, fmt.Errorf("%w: the source offers a key, but its signature is missing", ErrSignature)
	}
	keys := j.keys
	if keys == nil {
		if keys, err = signature.ReadKeys(published.Keys); err != nil {
			return nil, fmt.Errorf("%w: the key that the source offers is malformed", ErrSignature)
		}
	}
	return keys.Verify(published.Sums, published.Signature)
}

// allowUnsigned decides about a release that has no signature, or no key to check it with.
func (j *job) allowUnsigned(published source.Release) error {
	switch {
	case j.locked.Signer != "" && j.lockVouches():
		return nil
	case j.keys != nil:
		return fmt.Errorf("%w: a key was given, but the source has no signature; "+
			"with a key, name only the plugins that must be signed", ErrSignature)
	case j.locked.Signer != "" && published.Signature != nil:
		return fmt.Errorf("%w: the source offers no key to check it with; give the public key %s with --key",
			ErrSignature, j.locked.Signer)
	case j.locked.Signer != "":
		return fmt.Errorf("%w: the source has no signature, but the lock file has the signer %s; %s",
			ErrSignature, j.locked.Signer, j.startAfresh())
	case published.Signature != nil:
		j.Logger.Warn("the plugin counts as unsigned, because there is no key to check its signature with; "+
			"give one with --key",
			"plugin", j.next.Name, "version", j.next.Version, "issuer", signature.Issuer(published.Signature))
	default:
		j.Logger.Warn("the plugin is unsigned, so nothing shows who published it",
			"plugin", j.next.Name, "version", j.next.Version)
	}
	return nil
}
