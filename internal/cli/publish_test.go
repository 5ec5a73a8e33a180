//go:build unix

package cli_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

// runLine runs a command line that has no quoting.
func runLine(t *testing.T, line string) result {
	t.Helper()
	return run(t, "", strings.Fields(line)...)
}

// publishScript publishes a script as example.com/acme/NAME, to the directory site.
func publishScript(t *testing.T, name, version, flags string) result {
	t.Helper()
	source := t.TempDir()
	if err := os.WriteFile(source+"/acme-"+name, []byte("#!/bin/sh\necho "+version+"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	return run(t, "", append(strings.Fields("publish --to site --prefix acme- "+flags), "example.com/acme/"+name+"@"+version, source)...)
}

// writeKey writes release.secret, whose passphrase is "release", and release.public. It returns the fingerprint.
func writeKey(t *testing.T) string {
	t.Helper()
	const name = "release"
	entity := must(openpgp.NewEntity("", "", name+"@example.com", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA}))
	var secret, public bytes.Buffer
	if err := errors.Join(entity.EncryptPrivateKeys([]byte(name), nil), entity.SerializePrivateWithoutSigning(&secret, nil), entity.Serialize(&public)); err != nil {
		t.Fatal(err)
	}
	write(t, name+".secret", secret.String())
	write(t, name+".public", public.String())
	return fmt.Sprintf("%X", entity.PrimaryKey.Fingerprint)
}

func TestPublish(t *testing.T) {
	t.Chdir(t.TempDir())
	publishScript(t, "store", "v1.0.0", "").want(t, 0, "darwin_arm64   h1:", "\npublished example.com/acme/store 1.0.0 to site/example.com/acme/store, unsigned\n")
	publishScript(t, "store", "1.0.0", "").want(t, 1, "already released", "publish a new version")

	fingerprint := writeKey(t)
	t.Setenv("GOPLUGIN_SIGN_PASSPHRASE", "")
	publishScript(t, "store", "1.1.0", "--sign-key release.secret").want(t, 1, "put it in the variable GOPLUGIN_SIGN_PASSPHRASE")
	t.Setenv("GOPLUGIN_SIGN_PASSPHRASE", "release")
	got := decode[struct {
		Address, Version, Location, Signer string
		Archives                           []struct {
			Platform, File, SHA256, Hash string
			Size                         int64
		}
	}](t, publishScript(t, "store", "1.1.0", "--json --sign-key release.secret --platform linux_arm64,linux_amd64").want(t, 0).stdout)
	if got.Address != "example.com/acme/store" || got.Version != "1.1.0" || got.Signer != fingerprint || len(got.Archives) != 2 {
		t.Fatalf("the result is %+v, want two archives of store 1.1.0, signed by %s", got, fingerprint)
	}
	first, second := got.Archives[0], got.Archives[1]
	wantFile(t, got.Location+"/acme-store_1.1.0_SHA256SUMS", first.SHA256+"  "+first.File+"\n"+second.SHA256+"  "+second.File+"\n")
	if size := must(os.Stat(got.Location + "/" + first.File)).Size(); first.Size != size || first.Platform != "linux_amd64" || !strings.HasPrefix(first.Hash, "h1:") {
		t.Errorf("the first archive is %+v, want %d bytes for linux_amd64, with an h1: hash", first, size)
	}
}

func TestPublishUsageErrors(t *testing.T) {
	t.Chdir(t.TempDir())
	const publish, secret = "publish --to site --prefix acme- ", "s3cr3t"
	for line, want := range map[string]string{
		"publish example.com/acme/store@1.0.0 .":                                     `"prefix", "to" not set`,
		publish + "example.com/acme/store@1.0.0":                                     "PATH is missing",
		publish + "example.com/acme/store .":                                         "has no version",
		publish + "store@1.0.0 .":                                                    "HOST/NAMESPACE/NAME",
		publish + "example.com/acme/store@^1 .":                                      "is not a version",
		publish + "example.com/acme/store@1.0.0 .  --platform linux":                 "is not a platform",
		publish + "example.com/acme/store@1.0.0 . --sign-key=":                       "--sign-key is empty",
		publish + "example.com/a/b@1.0.0 . --sign-key=-----BEGIN" + secret:           "--sign-key takes the path",
		publish + "example.com/a/b@1.0.0 . --to oci://me:" + secret + "@127.0.0.1/b": "docker login",
	} {
		if got := runLine(t, line).want(t, 2, want); strings.Contains(got.stderr, secret) {
			t.Errorf("%s: the error shows the secret: %s", line, got.stderr)
		}
	}
	if left := must(os.ReadDir(".")); len(left) > 0 {
		t.Errorf("the refusals left %v", left)
	}
}
