package signature

import (
	"bytes"
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

// maxChecks bounds the signatures in a file, and the times that they make the message be hashed.
const maxChecks = 100

// ErrRevoked comes with [ErrInvalid] if the owner of the signing key has revoked that key.
var ErrRevoked = pgperrors.ErrKeyRevoked

// Signer is a key whose owner has signed a message.
type Signer struct {
	// Fingerprint is that of the primary key.
	Fingerprint string
	// Lapsed means that this copy of the key had expired before the signature was made. Its owner
	// has usually renewed the key, and has not given the new copy to everyone.
	Lapsed bool
}

// Verify returns each key that has signed a message, with the lapsed ones last, and fails if there
// is none. A release outlives its key, so a key that has expired since it signed is as good as any.
// A revoked key does not count.
func (k Keys) Verify(message, signatures []byte) ([]Signer, error) {
	parsed, err := parse(signatures)
	if err != nil {
		return nil, fmt.Errorf("%w: it is malformed: %w", ErrInvalid, err)
	}
	var current, lapsed []Signer
	var failure error
	checks := 0
	for _, made := range parsed {
		copies := openpgp.EntityList(k).KeysByIdUsage(*made.IssuerKeyId, packet.KeyFlagSign)
		checks += len(copies)
		if checks > maxChecks {
			return nil, fmt.Errorf("%w: it needs more checks than the limit of %d", ErrInvalid, maxChecks)
		}
		signers, err := made.signers(copies, message)
		if failure == nil || errors.Is(err, ErrRevoked) {
			failure = err
		}
		for _, signer := range signers {
			if signer.Lapsed {
				lapsed = append(lapsed, signer)
			} else {
				current = append(current, signer)
			}
		}
	}
	if len(current)+len(lapsed) > 0 {
		return slices.Concat(current, lapsed), nil
	}
	unknown := fmt.Errorf("it was made by %s, which is not among the trusted keys", Issuer(signatures))
	return nil, fmt.Errorf("%w: %w", ErrInvalid, cmp.Or(failure, unknown))
}

// detached is one of the signatures in a file.
type detached struct {
	*packet.Signature
	encoded []byte
}

// parse passes over a signature that it cannot read, such as one with a newer algorithm, as long as
// it can read another.
func parse(data []byte) (signatures []detached, _ error) {
	data, err := unarmor(data)
	if err != nil {
		return nil, err
	}
	failure := errors.New("it has no OpenPGP signature")
	reader := bytes.NewReader(data)
	for count := 0; reader.Len() > 0; count++ {
		if count == maxChecks {
			return nil, fmt.Errorf("it has more packets than the limit of %d", maxChecks)
		}
		start := len(data) - reader.Len()
		read, err := packet.Read(reader)
		made, ok := read.(*packet.Signature)
		switch {
		case err == nil && ok && made.IssuerKeyId != nil:
			signatures = append(signatures, detached{made, data[start : len(data)-reader.Len()]})
		case errors.Is(err, io.ErrUnexpectedEOF):
			failure = err
		}
	}
	if len(signatures) == 0 {
		return nil, failure
	}
	return signatures, nil
}

// signers tries each copy of the issuer's key, since a file may have both an old copy and a renewed
// one. A revocation in any copy counts.
func (d detached) signers(copies []openpgp.Key, message []byte) (signers []Signer, failure error) {
	for _, key := range copies {
		switch err := d.check(key, message); {
		case errors.Is(err, ErrRevoked):
			return nil, err
		case err != nil:
			failure = err
		default:
			signers = append(signers, Signer{fingerprintOf(key.Entity), d.hadLapsed(key)})
		}
	}
	return signers, failure
}

func (d detached) check(key openpgp.Key, message []byte) error {
	ring := openpgp.EntityList{key.Entity}
	_, err := openpgp.CheckDetachedSignature(ring, bytes.NewReader(message), bytes.NewReader(d.encoded), nil)
	// The library looks at dates last. It also takes a date in the future for an expiry, so it would
	// refuse every signer whose clock is ahead of this machine's.
	isOnlyDates := errors.Is(err, pgperrors.ErrKeyExpired) || errors.Is(err, pgperrors.ErrSignatureExpired)
	switch {
	case err != nil && !isOnlyDates:
		return fmt.Errorf("it does not vouch for SHA256SUMS: %w", err)
	case hasEnded(d.CreationTime, d.SigLifetimeSecs, time.Now()):
		return errors.New("its signer gave it a lifetime, and it has expired")
	case d.Hash == crypto.SHA1 || d.Hash == crypto.MD5 || d.Hash == crypto.RIPEMD160:
		return fmt.Errorf("it uses %v, which can be forged; ask the publisher to sign with SHA-256", d.Hash)
	}
	return nil
}

// hadLapsed reports whether a key, or the primary key above it, had expired when it signed.
func (d detached) hadLapsed(key openpgp.Key) bool {
	when := d.CreationTime
	if now := time.Now(); when.After(now) {
		when = now
	}
	expired := func(public *packet.PublicKey, binding *packet.Signature) bool {
		return hasEnded(public.CreationTime, binding.KeyLifetimeSecs, when) ||
			hasEnded(binding.CreationTime, binding.SigLifetimeSecs, when)
	}
	primary, _ := key.Entity.PrimarySelfSignature()
	return expired(key.Entity.PrimaryKey, primary) || expired(key.PublicKey, key.SelfSignature)
}

// hasEnded reports whether a lifetime was over at a moment. No lifetime, or zero, means for ever.
func hasEnded(start time.Time, seconds *uint32, moment time.Time) bool {
	return seconds != nil && *seconds > 0 && moment.After(start.Add(time.Duration(*seconds)*time.Second))
}

// IsOpenPGP tells a signature from those of other tools, such as cosign, whose files have the same
// names.
func IsOpenPGP(signatures []byte) bool {
	_, err := parse(signatures)
	return err == nil
}

// Issuer describes, for a message, the key that the first signature claims to be from.
func Issuer(signatures []byte) string {
	parsed, err := parse(signatures)
	if err != nil {
		return "an unknown key"
	}
	return fmt.Sprintf("key %016X", *parsed[0].IssuerKeyId)
}
