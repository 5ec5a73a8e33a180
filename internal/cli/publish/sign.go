package publish

import (
	"bytes"
	"crypto"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/goplugin/goplugin/internal/install/signature"
)

// PassphraseVariable holds the passphrase of the signing key. On a command line, every user of the
// machine could read it.
const PassphraseVariable = "GOPLUGIN_SIGN_PASSPHRASE"

// A Signer signs sums with an OpenPGP key.
type Signer struct {
	entity *openpgp.Entity
	file   fs.FileInfo
}

// NewSigner reads a secret key, armored or binary. It calls passphrase only if the key is protected
// by one.
func NewSigner(path string, passphrase func() ([]byte, error)) (*Signer, error) {
	const export = "write one with 'gpg --export-secret-keys KEY-ID'"
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("read the signing key: %w", err)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the signing key: %w", err)
	}
	keys, err := signature.ReadKeys(content)
	if err != nil {
		return nil, fmt.Errorf("%s is not an OpenPGP key; %s", path, export)
	}
	var secret openpgp.EntityList
	for _, entity := range keys {
		if entity.PrivateKey != nil {
			secret = append(secret, entity)
		}
	}
	switch {
	case len(secret) == 0:
		return nil, fmt.Errorf("%s has only a public key, and signing needs the secret key; %s", path, export)
	case len(secret) > 1:
		return nil, fmt.Errorf("%s has %d secret keys, and must have only the one that signs; %s", path, len(secret), export)
	}
	key, ok := secret[0].SigningKey(time.Now())
	switch {
	case !ok:
		return nil, fmt.Errorf("the key in %s has expired, is revoked, or is not for signing", path)
	case key.PrivateKey == nil || key.PrivateKey.Dummy():
		return nil, fmt.Errorf("%s lacks the secret part of signing key %s, as happens when that is kept on a card", path, key.PublicKey.KeyIdString())
	case key.PrivateKey.Encrypted:
		phrase, err := passphrase()
		if err != nil {
			return nil, err
		}
		if err := key.PrivateKey.Decrypt(phrase); err != nil {
			return nil, fmt.Errorf("the passphrase does not unlock the key in %s: %w", path, err)
		}
	}
	return &Signer{entity: secret[0], file: info}, nil
}

// fingerprint is that of the primary key, whichever subkey signs.
func (s *Signer) fingerprint() string { return fmt.Sprintf("%X", s.entity.PrimaryKey.Fingerprint) }

// sign returns a detached signature in binary form, as Terraform's registries serve it, and the
// armored public key.
func (s *Signer) sign(sums []byte) (sig, key []byte, _ error) {
	var detached, armored bytes.Buffer
	if err := openpgp.DetachSign(&detached, s.entity, bytes.NewReader(sums), &packet.Config{DefaultHash: crypto.SHA256}); err != nil {
		return nil, nil, fmt.Errorf("sign the sums: %w", err)
	}
	w, err := armor.Encode(&armored, openpgp.PublicKeyType, nil)
	if err != nil {
		return nil, nil, err
	}
	if err := errors.Join(s.entity.Serialize(w), w.Close()); err != nil {
		return nil, nil, fmt.Errorf("export the public key: %w", err)
	}
	return detached.Bytes(), append(armored.Bytes(), '\n'), nil
}

// signed reports whether sig is this signer's, over sums. A nil signer has signed nothing.
func (s *Signer) signed(sums, sig []byte) bool {
	if s == nil {
		return false
	}
	_, err := signature.Keys{s.entity}.Verify(sums, sig)
	return err == nil
}

// isKeyFile reports whether path is the file that the key was read from. A nil signer has none.
func (s *Signer) isKeyFile(path string) bool {
	if s == nil {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, s.file)
}

// isIn reports whether content is a copy of the secret key. A nil signer has none.
func (s *Signer) isIn(content []byte) bool {
	if s == nil {
		return false
	}
	keys, _ := signature.ReadKeys(content) // Most files are no keys.
	return slices.ContainsFunc(keys, func(key *openpgp.Entity) bool {
		return key.PrivateKey != nil && bytes.Equal(key.PrimaryKey.Fingerprint, s.entity.PrimaryKey.Fingerprint)
	})
}
