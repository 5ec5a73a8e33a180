package mtls_test

import (
	"bytes"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/mtls"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newIdentity(t *testing.T) mtls.Identity {
	t.Helper()
	identity, err := mtls.NewIdentity()
	must(t, err)
	return identity
}

func trusting(own mtls.Identity, peerCertificate []byte) *tls.Config {
	return own.Config(func() []byte { return peerCertificate })
}

// connect runs a handshake over loopback, and returns each side's verdict.
func connect(t *testing.T, client, server *tls.Config) (clientErr, serverErr error) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { must(t, listener.Close()) }()
	clientEnd, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	serverEnd, err := listener.Accept()
	must(t, err)
	defer func() { _, _ = clientEnd.Close(), serverEnd.Close() }()
	verdict := make(chan error)
	go func() { verdict <- tls.Server(serverEnd, server).HandshakeContext(t.Context()) }()
	clientErr = tls.Client(clientEnd, client).HandshakeContext(t.Context())
	return clientErr, <-verdict
}

func wantError(t *testing.T, side string, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("the %s got the error %v, want an error with %q", side, err, words)
	}
}

func wantSuccess(t *testing.T, client, server *tls.Config) {
	t.Helper()
	if clientErr, serverErr := connect(t, client, server); clientErr != nil || serverErr != nil {
		t.Errorf("the handshake gave the client %v and the server %v, want no errors", clientErr, serverErr)
	}
}

const notAnnounced = "not the one that it announced"

func TestPeersAcceptEachOtherInBothRoles(t *testing.T) {
	host, plugin := newIdentity(t), newIdentity(t)
	hostConfig, pluginConfig := trusting(host, plugin.Certificate), trusting(plugin, host.Certificate)
	wantSuccess(t, hostConfig, pluginConfig)
	wantSuccess(t, pluginConfig, hostConfig)
}

func TestStrangersAreRefused(t *testing.T) {
	host, plugin, stranger := newIdentity(t), newIdentity(t), newIdentity(t)
	config := trusting(plugin, host.Certificate)
	impostor := mtls.Identity{Key: stranger.Key, Certificate: host.Certificate}
	for name, test := range map[string]struct {
		identity mtls.Identity
		want     string
	}{
		"another certificate":                   {stranger, notAnnounced},
		"the right certificate without its key": {impostor, "invalid signature"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := connect(t, trusting(test.identity, plugin.Certificate), config)
			wantError(t, "server", err, test.want)
			err, _ = connect(t, config, trusting(test.identity, plugin.Certificate))
			wantError(t, "client", err, test.want)
		})
	}
	t.Run("no certificate", func(t *testing.T) {
		anonymous := trusting(host, plugin.Certificate)
		anonymous.Certificates = nil
		_, err := connect(t, anonymous, config)
		wantError(t, "server", err, "didn't provide a certificate")
	})
	t.Run("TLS 1.2", func(t *testing.T) {
		old := trusting(host, plugin.Certificate)
		old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12
		_, err := connect(t, old, config)
		wantError(t, "server", err, "unsupported versions")
	})
}

// A host listens before its plugin has announced a certificate, and must trust nobody until then.
func TestTrustIsReadAtEachHandshake(t *testing.T) {
	host, plugin := newIdentity(t), newIdentity(t)
	var announced []byte
	server, client := host.Config(func() []byte { return announced }), trusting(plugin, host.Certificate)
	_, err := connect(t, client, server)
	wantError(t, "server", err, notAnnounced)
	announced = plugin.Certificate
	wantSuccess(t, client, server)
}

func TestLeafOfTheAnnouncedAuthority(t *testing.T) {
	host, authority := newIdentity(t), newIdentity(t)
	leaf := func(signer mtls.Identity, name string, lifetime time.Duration) *tls.Config {
		parent, err := x509.ParseCertificate(signer.Certificate)
		must(t, err)
		key := newIdentity(t).Key
		template := &x509.Certificate{DNSNames: []string{name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(lifetime)}
		der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, signer.Key)
		must(t, err)
		return trusting(mtls.Identity{Key: key, Certificate: der}, host.Certificate)
	}
	client := trusting(host, authority.Certificate)
	wantSuccess(t, client, leaf(authority, "localhost", time.Hour))
	for want, server := range map[string]*tls.Config{
		"unknown authority": leaf(newIdentity(t), "localhost", time.Hour),
		"not localhost":     leaf(authority, "elsewhere", time.Hour),
		"expired":           leaf(authority, "localhost", -time.Minute),
	} {
		err, _ := connect(t, client, server)
		wantError(t, "client", err, want)
	}
}

// hashicorp/go-plugin puts the announced certificate in a pool, and leaves the checks to crypto/tls.
func TestIdentityPassesStandardVerification(t *testing.T) {
	ours, theirs := newIdentity(t), newIdentity(t)
	if curve := ours.Key.Curve; curve != elliptic.P256() {
		t.Errorf("the key's curve is %s, want P-256", curve.Params().Name)
	}
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(mtls.EncodePEM(ours.Certificate)))
	standard := &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{theirs.Certificate}, PrivateKey: theirs.Key}},
		RootCAs:      pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert, ServerName: "localhost",
	}
	wantSuccess(t, standard, trusting(ours, theirs.Certificate))
	wantSuccess(t, trusting(ours, theirs.Certificate), standard)
}

func TestPEM(t *testing.T) {
	want := newIdentity(t).Certificate
	got, err := mtls.DecodePEM(mtls.EncodePEM(want))
	must(t, err)
	if !bytes.Equal(got, want) {
		t.Errorf("the certificate came back as %x, want %x", got, want)
	}
	_, err = mtls.DecodePEM("plain text")
	wantError(t, "decoder", err, "not a PEM certificate")
	_, err = mtls.DecodePEM(mtls.EncodePEM(want[:len(want)/2]))
	wantError(t, "decoder", err, "malformed certificate")
}

func TestTLS12IsOnlyAFallback(t *testing.T) {
	ours, theirs := newIdentity(t), newIdentity(t)
	allowed := true
	lenient := trusting(ours, theirs.Certificate)
	mtls.AllowTLS12(lenient, func() bool { return allowed })
	old := func(identity mtls.Identity, version uint16, suites ...uint16) *tls.Config {
		config := trusting(identity, ours.Certificate)
		config.MinVersion, config.MaxVersion, config.CipherSuites = version, version, suites
		return config
	}
	wantSuccess(t, lenient, old(theirs, tls.VersionTLS12))
	wantSuccess(t, old(theirs, tls.VersionTLS12), lenient)
	for want, client := range map[string]*tls.Config{
		notAnnounced:           old(newIdentity(t), tls.VersionTLS12),
		"unsupported versions": old(theirs, tls.VersionTLS11),
		"no cipher suite":      old(theirs, tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA),
	} {
		_, err := connect(t, client, lenient)
		wantError(t, "server", err, want)
	}

	allowed = false
	_, err := connect(t, old(theirs, tls.VersionTLS12), lenient)
	wantError(t, "server", err, "only TLS 1.2")
	wantSuccess(t, trusting(theirs, ours.Certificate), lenient)
}

// A foreign peer checks the certificate's dates against a clock that may have been reset since the launch.
func TestIdentityIsValidAtAnyTime(t *testing.T) {
	certificate, err := x509.ParseCertificate(newIdentity(t).Certificate)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	for _, now := range []time.Time{time.Unix(1, 0), time.Now().AddDate(0, 0, -1), time.Now().AddDate(100, 0, 0)} {
		if _, err := certificate.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now}); err != nil {
			t.Errorf("at %v, the certificate is refused: %v", now, err)
		}
	}
}
