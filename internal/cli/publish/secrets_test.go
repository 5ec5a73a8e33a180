//go:build unix

package publish

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

// newPKCS8Key returns a private key in DER and in PEM.
func newPKCS8Key(t *testing.T) (der, armored string) {
	t.Helper()
	_, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	return string(encoded), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
}

func TestSecretsStayOutAndDependenciesShip(t *testing.T) {
	der, key := newPKCS8Key(t)
	public := files{
		"acme-store*": shellScript, ".gitignore": "node_modules\ndist\n.env\n", ".env.example": "TOKEN=",
		"dist/main.js": `const header = "-----BEGIN PRIVATE KEY-----";`, ".next/page.js": "", "secrets.py": "",
		"ca.pem": strings.ReplaceAll(key, "PRIVATE KEY", "CERTIFICATE"), "venv/.env/lib.py": "",
		"node_modules/jose/README.md": "An example:\n" + key, "node_modules/jose/token.json": "{}",
		"vendor/ecdsa/test.py": "# An example:\n" + key, "vendor/ecdsa-1.0.dist-info/RECORD": "ecdsa/test.py,,\r\n",
	}
	named := files{
		".env": "A=1", ".env.local": "", ".env~": "", "conf/prod.env": "", ".npmrc": "", ".netrc": "", ".pypirc": "",
		".git-credentials": "", "secrets.yaml": "", "master.key": "", ".secrets": "", "tls.p12": "", "terraform.tfstate": "", "node_modules/own/.env": "",
		"deploy": key, "tls/server.key": "\ufeff" + key, "key.der": der, "node_modules/own/key.pem": key,
		"account.json": fmt.Sprintf(`{"private_key": %q}`, key), "notes.txt": "ghp" + "_" + strings.Repeat("a", 36),
		"key.b64": base64.StdEncoding.EncodeToString([]byte(key)) + "\r\n",
	}
	all := files{".git": "gitdir: elsewhere", ".hg/hgrc": "", "lib/.svn/wc.db": "", ".jj/repo": "", ".ssh/config": ""}
	all[".config/gh/hosts.yml"] = ""
	public[".config/defaults.json"] = "{}"
	maps.Copy(all, public)
	maps.Copy(all, named)
	r, log := newRequest(t, all), new(strings.Builder)
	r.Logger = slog.New(slog.NewTextHandler(log, nil))
	if got := readArchive(t, mustPublish(t, r), 0); !maps.Equal(got, public) {
		t.Errorf("the archive has %q\nwant %q", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(public)))
	}
	for name := range named {
		if !strings.Contains(log.String(), "path="+name+" ") {
			t.Errorf("no warning names %s:\n%s", name, log)
		}
	}
}

func TestASecretIsPublishedOnlyIfAsked(t *testing.T) {
	_, key := newPKCS8Key(t)
	want := files{"acme-store*": shellScript, "main.js": "const key = `" + key + "`", ".ssh/known_hosts": "", "tls/a.pem": key}
	r := newRequest(t, want)
	must(t, os.WriteFile(filepath.Join(r.Path, ".ssh", "config"), nil, 0o600))
	_, err := r.Publish(t.Context())
	wantError(t, err, "holds a private key; take that out or, if it is meant to be public, pass --include main.js")
	r.Include = []string{"./main.js", ".ssh/known_hosts", "tls/", "misspelt"}
	_, err = r.Publish(t.Context())
	wantError(t, err, "--include misspelt names no file")
	r.Include = r.Include[:3]
	if got := readArchive(t, mustPublish(t, r), 0); !maps.Equal(got, want) {
		t.Errorf("the archive has %q", slices.Sorted(maps.Keys(got)))
	}
}

func TestASecretIsFoundAnywhereInALargeFile(t *testing.T) {
	_, key := newPKCS8Key(t)
	for _, offset := range []int{window - 40, 17 << 20} {
		bundle := strings.Repeat(";", offset) + key
		_, err := newRequest(t, files{"acme-store*": shellScript, "bundle.js": bundle}).Publish(t.Context())
		wantError(t, err, "bundle.js holds a private key")
	}
	mustPublish(t, newRequest(t, files{"acme-store*": shellScript, "bundle.js": strings.Repeat(";", window)}))
}

func TestACopyOfTheSigningKeyIsNeverPublished(t *testing.T) {
	entity, err := openpgp.NewEntity("Test", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	must(t, err)
	var key strings.Builder
	must(t, entity.SerializePrivate(&key, nil))
	r := newRequest(t, files{"acme-store*": shellScript, "backup": key.String()})
	r.Signer, err = NewSigner(filepath.Join(files{"key": key.String()}.write(t), "key"), nil)
	must(t, err)
	r.Include = []string{"backup"}
	_, err = r.Publish(t.Context())
	wantError(t, err, "the signing key would be published as backup")
	r.Include = nil
	if got := readArchive(t, mustPublish(t, r), 0); len(got) != 1 {
		t.Errorf("the archive has %q, want only the program", slices.Sorted(maps.Keys(got)))
	}
}

func TestAProgramThatCouldNotRunIsRefused(t *testing.T) {
	forAMD64 := "\x7fELF\x02\x01\x01" + strings.Repeat("\x00", 11) + "\x3e\x00\x01" + strings.Repeat("\x00", 43)
	for want, source := range map[string]files{
		"save it with LF":    {"acme-store*": "#!/bin/sh\r\n"},
		"no byte order mark": {"acme-store*": "\ufeff" + shellScript},
		"has no program":     {"acme-store.bak*": shellScript},
		"check --platform":   {"acme-store*": forAMD64},
	} {
		_, err := newRequest(t, source, "linux_arm64").Publish(t.Context())
		wantError(t, err, want)
	}
}

func TestAnIndexAsAnotherToolSavedIt(t *testing.T) {
	r := newRequest(t, files{"acme-store*": shellScript})
	r.To = files{"example.com/acme/store/index.json": "\ufeff" + `{"versions": {"v1.0.0": {}}}`}.write(t)
	_, err := r.Publish(t.Context())
	wantError(t, err, "already released")
	r.Version = "1.1.0"
	mustPublish(t, r)
}
