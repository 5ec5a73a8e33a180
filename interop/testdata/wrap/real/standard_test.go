package real_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"io/fs"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"golang.org/x/net/nettest"

	"example.com/real/realplugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
)

var tree = fstest.MapFS{"a.txt": {Data: []byte("hello")}, "dir/b.txt": {Data: []byte("world")}, "dir/sub/empty": {}}

func serveTree() {
	switch os.Args[1] {
	case "memory":
		realplugin.ServeTree(tree)
	case "only Open":
		realplugin.ServeTree(struct{ fs.FS }{tree})
	default:
		realplugin.ServeTree(os.DirFS(os.Args[1]))
	}
}

func TestFS(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, tree))
	check(t, os.Symlink("a.txt", filepath.Join(dir, "link")))
	for _, kind := range []string{"memory", "only Open", dir} {
		files, _ := goplugintest.Launch(t, realplugin.TreeSpec, goplugintest.Subprocess("tree"), goplugin.WithArgs(kind))
		check(t, fstest.TestFS(files, "a.txt", "dir/b.txt", "dir/sub/empty"))
	}
}

func serveListener() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	realplugin.ServeListener(listener)
}

func TestConn(t *testing.T) {
	listener, _ := goplugintest.Launch(t, realplugin.ListenerSpec, goplugintest.Subprocess("listener"), failOnSilent(t))
	address := listener.Addr().(*net.TCPAddr)
	for name, swap := range map[string]bool{"wrapped first": false, "wrapped second": true} {
		t.Run(name, func(t *testing.T) {
			nettest.TestConn(t, func() (first, second net.Conn, stop func(), err error) {
				if second, err = net.DialTCP("tcp", nil, address); err != nil {
					return nil, nil, nil, err
				}
				if first, err = listener.Accept(); err != nil {
					return nil, nil, nil, err
				}
				if swap {
					first, second = second, first
				}
				return first, second, func() { _, _ = first.Close(), second.Close() }, nil
			})
		})
	}
}

func serveSigner() {
	var signer crypto.Signer
	var err error
	switch os.Args[1] {
	case "rsa":
		signer, err = rsa.GenerateKey(rand.Reader, 1024)
	case "ecdsa":
		signer, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	default:
		_, signer, err = ed25519.GenerateKey(rand.Reader)
	}
	if err != nil {
		panic(err)
	}
	realplugin.ServeSigner(signer)
}

type unregisteredOptions struct{ crypto.Hash }

func TestSigner(t *testing.T) {
	for kind, algorithms := range map[string][]x509.SignatureAlgorithm{
		"rsa": {x509.SHA256WithRSA, x509.SHA256WithRSAPSS}, "ecdsa": {x509.ECDSAWithSHA256}, "ed25519": {x509.PureEd25519},
	} {
		signer, _ := goplugintest.Launch(t, realplugin.SignerSpec, goplugintest.Subprocess("signer"), goplugin.WithArgs(kind), failOnSilent(t))
		for _, algorithm := range algorithms {
			template := &x509.Certificate{SerialNumber: big.NewInt(1), SignatureAlgorithm: algorithm}
			encoded, err := x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer)
			check(t, err)
			certificate, err := x509.ParseCertificate(encoded)
			check(t, err)
			check(t, certificate.CheckSignature(algorithm, certificate.RawTBSCertificate, certificate.Signature))
		}
		digest := sha256.Sum256(nil)
		if _, err := signer.Sign(rand.Reader, digest[:], unregisteredOptions{crypto.SHA256}); err == nil {
			t.Errorf("the %s key signed with options whose type it could not see", kind)
		}
	}
}
