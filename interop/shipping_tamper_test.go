//go:build unix

package interop_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/interop/internal/harness"
)

// pieces are the parts of a signed release.
type pieces struct{ archive, sums, signature string }

// A shelf is a source that has versions 1.0.0 and 1.1.0, and lets a test replace the pieces of the second.
type shelf struct {
	// from is empty for the address's own registry.
	name, from, address string
	put                 func(t *testing.T, p pieces)
}

// snapshot describes every file, link and directory that the user has.
func (u user) snapshot(t *testing.T) string {
	t.Helper()
	var text strings.Builder
	harness.Must(t, filepath.WalkDir(u.home, func(path string, entry fs.DirEntry, err error) error {
		harness.Must(t, err)
		fmt.Fprintln(&text, path, entry.Type())
		if !entry.IsDir() {
			text.WriteString(contentOf(t, path))
		}
		return nil
	}))
	return text.String()
}

func (s *shipping) testTampering(t *testing.T) {
	author, registry := s.newUser(t), startOCIRegistry(t, nil)
	site, repository := author.path("site"), "oci://"+registry.host+"/test/framework"
	archive, sums := releaseFile("1.1.0", thisPlatform+".zip"), releaseFile("1.1.0", "SHA256SUMS")
	publish := func(to, version, text string, key gpgKey) published {
		return s.publish(t, author, "--to", to, "--platform", thisPlatform, "--sign-key", key.secret, providerAddress+"@"+version, writeScript(t, text))
	}
	piecesOf := func(p published) pieces {
		read := func(file string) string { return contentOf(t, filepath.Join(p.Location, file)) }
		return pieces{read(archive), read(sums), read(sums + ".sig")}
	}
	var latest published
	for _, version := range []string{"1.0.0", "1.1.0"} {
		publish(repository, version, version, s.key)
		latest = publish(site, version, version, s.key)
	}
	good := piecesOf(latest)
	forged := piecesOf(publish(t.TempDir(), "1.1.0", "forged", s.keyring.generate(t, "forger", "ed25519", "sign", "")))

	putFiles := func(t *testing.T, p pieces) {
		for file, content := range map[string]string{archive: p.archive, sums: p.sums, sums + ".sig": p.signature} {
			path := filepath.Join(latest.Location, file)
			harness.Must(t, os.RemoveAll(path))
			if content != "" {
				harness.Must(t, os.WriteFile(path, []byte(content), 0o644))
			}
		}
	}
	putInRegistry := func(t *testing.T, p pieces) {
		// The registry serves a blob from its disk without checking it.
		sum := latest.Archives[0].SHA256
		harness.Must(t, os.WriteFile(filepath.Join(registry.storage, "docker/registry/v2/blobs/sha256", sum[:2], sum, "data"), []byte(p.archive), 0o644))
		index := decodeJSON[map[string]any](t, registry.index(t, "test/framework", "1.1.0"))
		annotations := index["annotations"].(map[string]any)
		annotations["dev.goplugin.sums"], annotations["dev.goplugin.sums.signature"] = p.sums, base64.StdEncoding.EncodeToString([]byte(p.signature))
		if p.signature == "" {
			delete(annotations, "dev.goplugin.sums.signature")
		}
		encoded, err := json.Marshal(index)
		harness.Must(t, err)
		registry.setTag(t, "test/framework", "1.1.0", string(encoded))
	}
	flipLast := func(text string) string { return text[:len(text)-1] + string([]byte{text[len(text)-1] ^ 1}) }

	for _, source := range []shelf{
		{"directory", site, providerAddress, putFiles},
		{"network mirror", serveTLS(t, http.FileServer(http.Dir(site))).URL, providerAddress, putFiles},
		{"provider registry", "", s.serveProviderRegistry(t, latest.Location), putFiles},
		{"docker-registry", repository, providerAddress, putInRegistry},
	} {
		t.Run(source.name, func(t *testing.T) {
			// One user has a version already, and its signer in the lock. The other starts with nothing but the key.
			veteran, newcomer := s.newUser(t), s.newUser(t)
			from := func(args ...string) []string {
				if source.from == "" {
					return args
				}
				return append(args, "--from="+source.from)
			}
			s.install(t, veteran, from(source.address+"@1.0.0")...)
			upgrade, first := from("--upgrade", source.address+"@^1"), from("--key", s.key.public, source.address)
			for _, test := range []struct {
				name, blamed string
				pieces
			}{
				{"another archive", "checksum", pieces{forged.archive, good.sums, good.signature}},
				{"one bit of the archive", "checksum", pieces{flipLast(good.archive), good.sums, good.signature}},
				{"other sums", "signature", pieces{good.archive, forged.sums, good.signature}},
				{"another archive and its sums", "signature", pieces{forged.archive, forged.sums, good.signature}},
				{"one bit of the signature", "signature", pieces{good.archive, good.sums, flipLast(good.signature)}},
				{"another signer", "signature", forged},
				{"no signature", "sig", pieces{good.archive, good.sums, ""}},
			} {
				t.Run(test.name, func(t *testing.T) {
					source.put(t, test.pieces)
					for u, args := range map[*user][]string{&veteran: upgrade, &newcomer: first} {
						before := u.snapshot(t)
						_, err := u.try(t, s.command, installArgs(args...)...)
						harness.Fails(t, err, "exit status 1", test.blamed)
						harness.Equal(t, "the user's files after the refusal", u.snapshot(t), before)
					}
				})
			}
			source.put(t, good)
			harness.Equal(t, "the upgrade, once the release is restored", s.install(t, veteran, upgrade...).Version, "1.1.0")
			harness.Equal(t, "the first install, once the release is restored", s.install(t, newcomer, first...).Version, "1.1.0")
		})
	}
}
