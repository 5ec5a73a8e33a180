// Package signature verifies detached OpenPGP signatures.
package signature

import (
	"bytes"
	"crypto"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// ErrInvalid means that a release is not signed as it must be.
var ErrInvalid = errors.New("signature not accepted")

var armorStart = []byte("-----BEGIN PGP ")

// Keys are public keys, any one of which may sign.
type Keys openpgp.EntityList

// ReadKeys reads binary keys, or any number of armored blocks.
func ReadKeys(data []byte) (Keys, error) {
	packets, err := unarmor(data)
	var keys openpgp.EntityList
	if err == nil {
		keys, err = openpgp.ReadKeyRing(bytes.NewReader(packets))
	}
	if err != nil || len(keys) == 0 {
		// The library's error may quote the input, which could be a secret that was given by
		// mistake.
		return nil, errors.New("it is not an OpenPGP public key; make one with gpg --export --armor")
	}
	return Keys(keys), nil
}

// unarmor returns the packets of every armored block, or data itself if it is binary.
func unarmor(data []byte) (packets []byte, _ error) {
	blocks := bytes.Split(plaintext.Decode(data), armorStart)[1:]
	if len(blocks) == 0 {
		return data, nil
	}
	for _, text := range blocks {
		block, err := armor.Decode(bytes.NewReader(slices.Concat(armorStart, text)))
		if err != nil {
			return nil, err
		}
		body, err := io.ReadAll(block.Body)
		if err != nil {
			return nil, err
		}
		packets = append(packets, body...)
	}
	return packets, nil
}

// Has reports whether one of the keys has the fingerprint.
func (k Keys) Has(fingerprint string) bool {
	return slices.ContainsFunc(k, func(key *openpgp.Entity) bool { return fingerprintOf(key) == fingerprint })
}

// Verify returns the fingerprint of the primary key whose owner signed a message. A release
// outlives its key, so a key that has expired since it signed is accepted. A revoked key is not.
func (k Keys) Verify(message, signature []byte) (fingerprint string, _ error) {
	signature, err := unarmor(signature)
	if err != nil {
		return "", fmt.Errorf("%w: it is malformed: %w", ErrInvalid, err)
	}
	made, signer, err := openpgp.VerifyDetachedSignature(openpgp.EntityList(k), bytes.NewReader(message), bytes.NewReader(signature), nil)
	if errors.Is(err, pgperrors.ErrKeyExpired) && k.wereValidFor(made) {
		err = nil
	}
	switch {
	case errors.Is(err, pgperrors.ErrUnknownIssuer):
		return "", fmt.Errorf("%w: it was made by %s, which is not among the trusted keys", ErrInvalid, Issuer(signature))
	case err != nil:
		return "", fmt.Errorf("%w: it does not vouch for SHA256SUMS: %w", ErrInvalid, err)
	case made.Hash == crypto.SHA1 || made.Hash == crypto.MD5 || made.Hash == crypto.RIPEMD160:
		return "", fmt.Errorf("%w: it uses %v, which can be forged; ask the publisher to sign with SHA-256", ErrInvalid, made.Hash)
	}
	return fingerprintOf(signer), nil
}

// wereValidFor reports whether the signing key had yet to expire when it made a signature that is
// itself still valid.
func (k Keys) wereValidFor(made *packet.Signature) bool {
	return !made.SigExpired(new(packet.Config).Now()) &&
		slices.ContainsFunc(openpgp.EntityList(k).KeysById(*made.IssuerKeyId), func(key openpgp.Key) bool {
			primary, _ := key.Entity.PrimarySelfSignature()
			return !key.Entity.PrimaryKey.KeyExpired(primary, made.CreationTime) && !key.PublicKey.KeyExpired(key.SelfSignature, made.CreationTime)
		})
}

// Issuer describes, for a message, the key that a signature claims to be from.
func Issuer(signature []byte) string {
	signature, _ = unarmor(signature) // A malformed signature has no issuer.
	first, _ := packet.Read(bytes.NewReader(signature))
	if made, ok := first.(*packet.Signature); ok && made.IssuerKeyId != nil {
		return fmt.Sprintf("key %016X", *made.IssuerKeyId)
	}
	return "an unknown key"
}

func fingerprintOf(key *openpgp.Entity) string { return fmt.Sprintf("%X", key.PrimaryKey.Fingerprint) }
