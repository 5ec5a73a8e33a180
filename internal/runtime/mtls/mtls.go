// Package mtls makes the throwaway identities with which a host and a plugin
// authenticate each other.
package mtls

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"
)

// serverName is the name that hashicorp/go-plugin verifies.
const serverName = "localhost"

// Identity is a private key and its self-signed certificate, in DER form.
type Identity struct {
	Key         *ecdsa.PrivateKey
	Certificate []byte
}

// NewIdentity makes an identity with a P-256 key, the only kind of key that every known peer accepts.
func NewIdentity() (Identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Identity{}, fmt.Errorf("generate a key: %w", err)
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: serverName},
		DNSNames: []string{serverName},
		// The key lasts for one launch, so dates would add nothing but a failure when the clock is wrong or is reset.
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		// Each side is both a client and a server, because a plugin dials its host to call back.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
		// BoringSSL, which Python's gRPC uses, takes a certificate as a root only if it may sign others.
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return Identity{}, fmt.Errorf("create a certificate: %w", err)
	}
	return Identity{Key: key, Certificate: der}, nil
}

// EncodePEM returns a DER certificate as PEM.
func EncodePEM(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// DecodePEM returns the DER of a PEM certificate.
func DecodePEM(text string) ([]byte, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("not a PEM certificate")
	}
	if _, err := x509.ParseCertificate(block.Bytes); err != nil {
		return nil, err
	}
	return block.Bytes, nil
}

// Config returns a configuration, for a client or a server, that trusts only the
// certificate that peer returns. Each handshake calls peer again, because a host
// starts to listen before its plugin has announced a certificate.
func (id Identity) Config(peer func() []byte) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{id.Certificate}, PrivateKey: id.Key}},
		MinVersion:   tls.VersionTLS13,
		// Nothing leaves the machine, so a post-quantum exchange would only slow the launch.
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256},
		ServerName:       serverName,
		// VerifyConnection replaces the standard checks, in both roles.
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			return verify(state.PeerCertificates, peer())
		},
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}
}

// AllowTLS12 lets a configuration from [Identity.Config] fall back to TLS 1.2, whenever allowed returns
// true. Programs built before Go 1.13 have nothing later. Two sides that both have TLS 1.3 still use it.
func AllowTLS12(config *tls.Config, allowed func() bool) {
	config.MinVersion = tls.VersionTLS12
	config.CipherSuites = []uint16{
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
		tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
	}
	verifyPeer := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if state.Version < tls.VersionTLS13 && !allowed() {
			return errors.New("the peer offered only TLS 1.2, although it is built with goplugin")
		}
		return verifyPeer(state)
	}
}

func verify(chain []*x509.Certificate, trusted []byte) error {
	if len(chain) == 0 {
		return errors.New("the peer sent no certificate")
	}
	if bytes.Equal(chain[0].Raw, trusted) {
		return nil
	}
	// A peer may also announce an authority and present a leaf that it signed.
	root, err := x509.ParseCertificate(trusted)
	if err == nil {
		roots := x509.NewCertPool()
		roots.AddCert(root)
		_, err = chain[0].Verify(x509.VerifyOptions{
			Roots: roots, DNSName: serverName, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
		})
	}
	if err != nil {
		return fmt.Errorf("the peer's certificate is not the one that it announced: %w", err)
	}
	return nil
}
