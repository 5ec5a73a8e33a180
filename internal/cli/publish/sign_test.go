//go:build unix

package publish

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/goplugin/goplugin/internal/install/signature"
)

// newKey returns a secret key and its public key, in binary form. The tests in interop use keys that gpg has made.
func newKey(t *testing.T, config packet.Config, passphrase string) (secret, public string) {
	t.Helper()
	config.Algorithm = packet.PubKeyAlgoEdDSA
	entity, err := openpgp.NewEntity("", "", "publisher@example.com", &config)
	must(t, err)
	if passphrase != "" {
		must(t, entity.EncryptPrivateKeys([]byte(passphrase), nil))
	}
	var secretKey, publicKey bytes.Buffer
	must(t, errors.Join(entity.SerializePrivateWithoutSigning(&secretKey, nil), entity.Serialize(&publicKey)))
	return secretKey.String(), publicKey.String()
}

func openKey(t *testing.T, key, passphrase string) (*Signer, error) {
	t.Helper()
	return NewSigner(filepath.Join(files{"key": key}.write(t), "key"), func() ([]byte, error) {
		if passphrase == "" {
			return nil, errors.New("no passphrase was given")
		}
		return []byte(passphrase), nil
	})
}

func newTestSigner(t *testing.T) *Signer {
	t.Helper()
	secret, _ := newKey(t, packet.Config{}, "")
	signer, err := openKey(t, secret, "")
	must(t, err)
	return signer
}

func TestSignedRelease(t *testing.T) {
	secret, _ := newKey(t, packet.Config{}, "open sesame")
	r := newRequest(t, files{"acme-store*": shellScript})
	var err error
	r.Signer, err = openKey(t, secret, "open sesame")
	must(t, err)
	result := mustPublish(t, r)

	dir := readFS(t, os.DirFS(result.Location))
	keys, err := signature.ReadKeys([]byte(dir["acme-store_1.0.0_signing-key.asc"]))
	must(t, err)
	if keys[0].PrivateKey != nil || keys[0].Subkeys[0].PrivateKey != nil {
		t.Error("the published key has its secret part")
	}
	signer, err := keys.Verify([]byte(dir["acme-store_1.0.0_SHA256SUMS"]), []byte(dir["acme-store_1.0.0_SHA256SUMS.sig"]))
	if err != nil || signer[0].Fingerprint != result.Signer {
		t.Errorf("verifying gave the signers %v and the error %v, want %s", signer, err, result.Signer)
	}
}

func TestUnusableKeys(t *testing.T) {
	secret, public := newKey(t, packet.Config{}, "open sesame")
	other, _ := newKey(t, packet.Config{}, "")
	expired, _ := newKey(t, packet.Config{KeyLifetimeSecs: 60, Time: func() time.Time { return time.Now().Add(-time.Hour) }}, "")
	for _, test := range []struct{ key, passphrase, want string }{
		{"", "", "is not an OpenPGP key"},
		{"-----BEGIN OPENSSH PRIVATE KEY-----\n", "", "is not an OpenPGP key"},
		{public, "", "has only a public key"},
		{secret + other, "", "has 2 secret keys"},
		{expired, "", "has expired"},
		{secret, "", "no passphrase was given"},
		{secret, "wrong", "the passphrase does not unlock"},
	} {
		_, err := openKey(t, test.key, test.passphrase)
		wantError(t, err, test.want)
	}
}

func TestSecretKeyIsNotPublished(t *testing.T) {
	secret, _ := newKey(t, packet.Config{}, "")
	r := newRequest(t, files{"acme-store*": shellScript, "keys/release.gpg": secret})
	var err error
	r.Signer, err = NewSigner(filepath.Join(r.Path, "keys/release.gpg"), nil)
	must(t, err)
	_, err = r.Publish(t.Context())
	wantError(t, err, "the signing key would be published as keys/release.gpg")
}
