package signature_test

import (
	"bytes"
	"crypto"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/goplugin/goplugin/internal/install/signature"
)

func TestVerify(t *testing.T) {
	const day = 24 * time.Hour
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ago := func(age time.Duration) *packet.Config {
		return &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA, Time: func() time.Time { return time.Now().Add(-age) }}
	}
	expireAfter := func(lifetime time.Duration) func(*openpgp.Entity) {
		return func(key *openpgp.Entity) {
			identity := key.PrimaryIdentity()
			identity.SelfSignature.KeyLifetimeSecs = new(uint32(lifetime.Seconds()))
			must(identity.SelfSignature.SignUserId(identity.Name, key.PrimaryKey, key.PrivateKey, nil))
		}
	}
	// Each key is ten days old, and signed five days ago.
	for name, test := range map[string]struct {
		before, after func(*openpgp.Entity)
		want          string
		lapsed        bool
	}{
		"primary key":            {},
		"subkey":                 {before: func(key *openpgp.Entity) { must(key.AddSigningSubkey(ago(9 * day))) }},
		"expired since":          {after: expireAfter(7 * day)},
		"expired before signing": {after: expireAfter(2 * day), lapsed: true},
		"subkey expired before signing": {
			before: func(key *openpgp.Entity) { must(key.AddSigningSubkey(ago(9 * day))) },
			after: func(key *openpgp.Entity) {
				subkey := key.Subkeys[1]
				subkey.Sig.KeyLifetimeSecs = new(uint32(1))
				must(subkey.Sig.SignKey(subkey.PublicKey, key.PrivateKey, nil))
			},
			lapsed: true,
		},
		"revoked": {after: func(key *openpgp.Entity) { must(key.RevokeKey(packet.KeyCompromised, "", nil)) }, want: "revoked"},
	} {
		key, err := openpgp.NewEntity("Test", "", "", ago(10*day))
		must(err)
		if test.before != nil {
			test.before(key)
		}
		var armored, public bytes.Buffer
		must(openpgp.ArmoredDetachSign(&armored, key, strings.NewReader("sums"), ago(5*day)))
		if test.after != nil {
			test.after(key)
		}
		must(key.Serialize(&public))
		keys, err := signature.ReadKeys(public.Bytes())
		must(err)
		signers, err := keys.Verify([]byte("sums"), armored.Bytes())
		want := []signature.Signer{{Fingerprint: fmt.Sprintf("%X", key.PrimaryKey.Fingerprint), Lapsed: test.lapsed}}
		if test.want == "" && !slices.Equal(signers, want) {
			t.Errorf("%s: Verify = %v, %v, want %v", name, signers, err, want)
		}
		if test.want != "" && (!errors.Is(err, signature.ErrInvalid) || !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%s: Verify returned %v, want an error that says %q", name, err, test.want)
		}
		if _, err := keys.Verify([]byte("other sums"), armored.Bytes()); !errors.Is(err, signature.ErrInvalid) {
			t.Errorf("%s: Verify of another message returned %v, want ErrInvalid", name, err)
		}
	}
}

func TestSHA1IsRefused(t *testing.T) {
	key, err := openpgp.NewEntity("Test", "", "", &packet.Config{RSABits: 2048})
	if err != nil {
		t.Fatal(err)
	}
	made := &packet.Signature{Version: 4, PubKeyAlgo: key.PrimaryKey.PubKeyAlgo, Hash: crypto.SHA1, CreationTime: time.Now(), IssuerKeyId: &key.PrimaryKey.KeyId}
	var out bytes.Buffer
	if err := errors.Join(made.Sign(crypto.SHA1.New(), key.PrivateKey, &packet.Config{NonDeterministicSignaturesViaNotation: new(false)}), made.Serialize(&out)); err != nil {
		t.Fatal(err)
	}
	if _, err := (signature.Keys{key}).Verify(nil, out.Bytes()); !errors.Is(err, signature.ErrInvalid) || !strings.Contains(err.Error(), "can be forged") {
		t.Errorf("Verify returned %v, want a refusal of SHA-1", err)
	}
}

func TestSignaturesThatAreRefusedWhoeverMadeThem(t *testing.T) {
	config := &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA, Time: func() time.Time { return time.Now().Add(-time.Hour) }}
	key, err := openpgp.NewEntity("Test", "", "", config)
	if err != nil {
		t.Fatal(err)
	}
	config.SigLifetimeSecs = 1
	var made bytes.Buffer
	if err := openpgp.DetachSign(&made, key, strings.NewReader("sums"), config); err != nil {
		t.Fatal(err)
	}
	for copies, want := range map[int]string{1: "has expired", 101: "limit of 100"} {
		_, err := signature.Keys{key}.Verify([]byte("sums"), bytes.Repeat(made.Bytes(), copies))
		if !errors.Is(err, signature.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("Verify returned %v, want an error that says %q", err, want)
		}
	}
}
