//go:build unix

package interop_test

// These tests publish and install with the goplugin command, beside OpenTofu, docker-registry and gpg. Every server is on loopback.

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

const (
	providerPrefix  = "terraform-provider-"
	providerAddress = "example.com/test/framework"
)

// shipping is what the tests share.
type shipping struct {
	command string
	tls     loopbackTLS
	keyring keyring
	key     gpgKey
}

func TestShipping(t *testing.T) {
	s := &shipping{keyring: newKeyring(t), command: buildCommand(t), tls: newLoopbackTLS(t)}
	s.key = s.keyring.generate(t, "publisher", "ed25519", "sign", "open sesame")
	t.Run("provider", s.testProvider)
	t.Run("script", s.testScript)
	t.Run("gpg", s.testGPG)
	t.Run("tampering", s.testTampering)
	t.Run("registry password", s.testRegistryPassword)
	t.Run("registry rival", s.testRegistryRival)
}

func (s *shipping) newUser(t *testing.T) user {
	t.Helper()
	return newUser(t, s.tls.trust(), "GOPLUGIN_SIGN_PASSPHRASE="+s.key.passphrase)
}

// published is what publish prints.
type published struct {
	Location, Signer string
	Archives         []struct{ Platform, File, SHA256, Hash string }
}

// installed is what install prints about a plugin.
type installed struct{ Status, Version, Path, Signer, Hash string }

func decodeJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	harness.Must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func (s *shipping) publish(t *testing.T, u user, args ...string) published {
	t.Helper()
	return decodeJSON[published](t, u.run(t, s.command, append([]string{"publish", "--json", "--prefix", providerPrefix}, args...)...))
}

func installArgs(args ...string) []string {
	return append([]string{"install", "--dir", "plugins", "--prefix", providerPrefix}, args...)
}

func (s *shipping) install(t *testing.T, u user, args ...string) installed {
	t.Helper()
	plugins := decodeJSON[struct{ Plugins []installed }](t, u.run(t, s.command, installArgs(append(args, "--json")...)...)).Plugins
	if len(plugins) != 1 {
		t.Fatalf("install reported %+v, want one plugin", plugins)
	}
	return plugins[0]
}

// findLocked does what a host does before it launches a plugin.
func (u user) findLocked(t *testing.T) (discovery.Plugin, error) {
	t.Helper()
	lock, err := discovery.ReadLock(u.path("goplugin.lock"))
	harness.Must(t, err)
	return discovery.Finder{Prefix: providerPrefix, Dirs: []string{u.path("plugins")}, Lock: lock}.Find("framework", "")
}

// tofuHash returns the h1: hash that tofu has worked out, and put in its own lock file.
func (u user) tofuHash(t *testing.T) string {
	t.Helper()
	return strings.Join(regexp.MustCompile(`h1:[^"]+`).FindAllString(u.read(t, ".terraform.lock.hcl"), -1), " ")
}

// testProvider publishes a real provider from its source.
func (s *shipping) testProvider(t *testing.T) {
	harness.Installed(t, "tofu")
	registry, author := startOCIRegistry(t, &s.tls), s.newUser(t)
	author.login(t, registry, registryPassword)
	// The go command needs its usual environment.
	author.env = append(os.Environ(), s.tls.trust(), "GOPLUGIN_SIGN_PASSPHRASE="+s.key.passphrase, "DOCKER_CONFIG="+author.path(".docker"))
	source := filepath.Join(testtool.Root(t), "interop", "peers", "terraform-provider-framework")
	publishTo := func(to string) published {
		return s.publish(t, author, "--to", to, "--platform", thisPlatform, "--sign-key", s.key.secret, providerAddress+"@1.2.0", source)
	}
	site, repository := author.path("site"), registry.host+"/${namespace}/${type}"
	release := publishTo(site)
	hash := release.Archives[0].Hash
	harness.Equal(t, "the archive that a second build pushed to the registry", publishTo("oci://" + repository).Archives[0], release.Archives[0])

	t.Run("tofu network_mirror", func(t *testing.T) {
		mirror := serveTLS(t, http.FileServer(http.Dir(site)))
		u := newTofuUser(t, providerAddress, fmt.Sprintf("network_mirror { url = %q }", mirror.URL+"/"), s.tls.trust())
		harness.Contains(t, u.tofu(t, "init", "-no-color"), "v1.2.0 (verified checksum)")
		harness.Equal(t, "tofu's hash", u.tofuHash(t), hash)
		u.apply(t)
	})
	t.Run("tofu oci_mirror", func(t *testing.T) {
		u := newTofuUser(t, providerAddress, fmt.Sprintf("oci_mirror {\nrepository_template = %q\ninclude = [\"example.com/*/*\"]\n}", repository), s.tls.trust())
		u.login(t, registry, registryPassword)
		harness.Contains(t, u.tofu(t, "init", "-no-color"), "v1.2.0 (verified checksum)")
		harness.Equal(t, "tofu's hash", u.tofuHash(t), hash)
		u.apply(t)
	})
	fromPluginDir := func(t *testing.T, dir string) {
		u := newTofuUser(t, providerAddress, fmt.Sprintf("filesystem_mirror { path = %q }", t.TempDir()))
		u.tofu(t, "init", "-no-color", "-plugin-dir", dir)
		harness.Equal(t, "tofu's hash", u.tofuHash(t), hash)
		u.apply(t)
	}
	t.Run("tofu -plugin-dir", func(t *testing.T) { fromPluginDir(t, site) })
	t.Run("tofu -plugin-dir on what we installed", func(t *testing.T) {
		u := s.newUser(t)
		u.login(t, registry, registryPassword)
		s.install(t, u, "--from", "oci://"+repository, "--key", s.key.public, providerAddress)
		fromPluginDir(t, u.path("plugins"))
	})

	t.Run("the protocol that the trial found", func(t *testing.T) {
		for _, from := range []string{site, "oci://" + repository} {
			u := s.newUser(t)
			u.login(t, registry, registryPassword)
			_, err := u.try(t, s.command, installArgs("--from", from, "--protocol-version", "4", providerAddress)...)
			harness.Fails(t, err, "these speak only others: 1.2.0")
			s.install(t, u, "--from", from, "--protocol-version", "5,6", providerAddress)
		}
	})

	address := s.serveProviderRegistry(t, release.Location)
	t.Run("one registry for tofu and for us", func(t *testing.T) {
		u := newTofuUser(t, address, "", s.tls.trust())
		harness.Contains(t, u.tofu(t, "init", "-no-color"), "signed, key ID "+s.key.fingerprint[24:])
		ours := s.install(t, u, address+"@~> 1.0")
		harness.Equal(t, "our hash beside tofu's", ours.Hash, u.tofuHash(t))
		harness.Contains(t, u.read(t, "goplugin.lock"), u.tofuHash(t), s.key.fingerprint)
	})
	t.Run("what tofu providers mirror wrote", func(t *testing.T) {
		tofu := newTofuUser(t, address, "", s.tls.trust())
		tofu.tofu(t, "providers", "mirror", "mirror")
		for _, from := range []string{tofu.path("mirror"), serveTLS(t, http.FileServer(http.Dir(tofu.path("mirror")))).URL} {
			u := s.newUser(t)
			got := s.install(t, u, "--from", from, address)
			harness.Equal(t, "the hash from "+from, got.Hash, hash)
			harness.Equal(t, "the signer, which tofu does not copy", got.Signer, "")
			_, err := u.findLocked(t)
			harness.Must(t, err)
		}

		// Both tools can add to one mirror.
		s.publish(t, author, "--to", tofu.path("mirror"), address+"@1.3.0", writeScript(t, "1.3.0"))
		for _, version := range []string{"1.2.0", "1.3.0"} {
			harness.Equal(t, "the version from the shared mirror", s.install(t, s.newUser(t), "--from", tofu.path("mirror"), address+"@"+version).Version, version)
		}
	})
}

// writeScript returns a directory in the shape that npm leaves. Its program prints the text, through a link.
func writeScript(t *testing.T, text string) string {
	t.Helper()
	source := newUser(t)
	source.write(t, "node_modules/tool/text", text)
	harness.Must(t, os.Chmod(source.write(t, "node_modules/tool/cli", "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/text\"\n"), 0o755))
	harness.Must(t, os.Chmod(source.write(t, providerPrefix+"framework", "#!/bin/sh\nexec \"$(dirname \"$0\")/node_modules/.bin/tool\"\n"), 0o755))
	harness.Must(t, os.Mkdir(source.path("node_modules/.bin"), 0o755))
	harness.Must(t, os.Symlink("../tool/cli", source.path("node_modules/.bin/tool")))
	return source.home
}

func (s *shipping) testScript(t *testing.T) {
	for name, place := range map[string]string{"directory": t.TempDir(), "docker-registry": "oci://" + startOCIRegistry(t, nil).host + "/test/framework"} {
		t.Run(name, func(t *testing.T) {
			u := s.newUser(t)
			release := s.publish(t, u, "--to", place, providerAddress+"@1.0.0+b1", writeScript(t, "first"))
			_, err := u.try(t, s.command, "publish", "--prefix", providerPrefix, "--to", place, providerAddress+"@1.0.0+b1", writeScript(t, "second"))
			harness.Fails(t, err, "exit status 1", "already released")

			harness.Contains(t, u.run(t, s.command, installArgs("--from", place, providerAddress)...), "1.0.0+b1, unsigned")
			found, err := u.findLocked(t)
			harness.Must(t, err)
			harness.Equal(t, "what the installed script prints", u.run(t, found.Path, "run"), "first")
			harness.Equal(t, "the number of platforms", len(release.Archives), 4)
			for _, archive := range release.Archives {
				harness.Contains(t, u.read(t, "goplugin.lock"), archive.Platform, archive.Hash)
			}

			harness.Must(t, os.WriteFile(filepath.Join(filepath.Dir(found.Path), "node_modules/tool/text"), []byte("changed"), 0o644))
			_, err = u.findLocked(t)
			harness.Is(t, "finding a script whose dependency has changed", err, discovery.ErrChecksum)
		})
	}

	t.Run("tofu agrees on the hash", func(t *testing.T) {
		site := t.TempDir()
		release := s.publish(t, s.newUser(t), "--to", site, providerAddress+"@1.0.0+b1", writeScript(t, "first"))
		u := newTofuUser(t, providerAddress, fmt.Sprintf("network_mirror { url = %q }", serveTLS(t, http.FileServer(http.Dir(site))).URL+"/"), s.tls.trust())
		u.tofu(t, "init", "-no-color")
		harness.Equal(t, "tofu's hash of a package with a link", u.tofuHash(t), release.Archives[0].Hash)
	})
}

func (s *shipping) testGPG(t *testing.T) {
	binary := s.key
	binary.secret = s.keyring.write(t, "binary.secret", s.keyring.gpg(t, "--passphrase="+s.key.passphrase, "--export-secret-keys", s.key.fingerprint))
	binary.public = s.keyring.write(t, "binary.public", s.keyring.gpg(t, "--export", s.key.fingerprint))
	for name, key := range map[string]gpgKey{
		"armored":                s.key,
		"binary":                 binary,
		"RSA with no passphrase": s.keyring.generate(t, "rsa", "rsa2048", "sign", ""),
		"subkey alone":           s.keyring.generate(t, "subkey", "ed25519", "cert", s.key.passphrase),
	} {
		t.Run(name, func(t *testing.T) {
			site := t.TempDir()
			release := s.publish(t, s.newUser(t), "--to", site, "--sign-key", key.secret, providerAddress+"@1.0.0", writeScript(t, name))
			harness.Equal(t, "the signer that publish reports", release.Signer, key.fingerprint)
			stem := filepath.Join(release.Location, releaseFile("1.0.0", ""))
			sums := stem + "SHA256SUMS"

			// This keyring has only the key that we have published.
			stranger := newKeyring(t)
			stranger.gpg(t, "--import", stem+"signing-key.asc")
			harness.Equal(t, "the secret keys in the published key", stranger.gpg(t, "--list-secret-keys"), "")
			status := stranger.gpg(t, "--status-fd=1", "--verify", sums+".sig", sums)
			harness.Contains(t, regexp.MustCompile(`VALIDSIG .*`).FindString(status), key.fingerprint)
			_, err := stranger.try(t, stranger.program, "--verify", sums+".sig", stranger.write(t, "other", contentOf(t, sums)+"\n"))
			harness.Fails(t, err, "BAD signature")
			testtool.Run(t, release.Location, testtool.Require(t, "sha256sum"), "--check", "--strict", sums)

			// A publisher who signs with gpg alone leaves no key in the directory.
			harness.Must(t, os.Remove(stem+"signing-key.asc"))
			for _, form := range []string{"--no-armor", "--armor"} {
				harness.Must(t, os.Remove(sums+".sig"))
				s.keyring.sign(t, key, sums, form)
				got := s.install(t, s.newUser(t), "--from", site, "--key", key.public, providerAddress)
				harness.Equal(t, "the signer of gpg's signature, made with "+form, got.Signer, key.fingerprint)
			}
		})
	}
}
