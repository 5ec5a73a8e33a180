// Package signature verifies detached OpenPGP signatures.
package signature

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"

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

// Binary returns a signature without its armor, so that several can be joined.
func Binary(signature []byte) []byte {
	packets, _ := unarmor(signature) // What is malformed has no packets.
	return packets
}

func fingerprintOf(key *openpgp.Entity) string { return fmt.Sprintf("%X", key.PrimaryKey.Fingerprint) }
