//go:build unix

package interop_test

// This file runs the programs that publishing and installing are tested against. Each gets an environment
// of its own, so that none reads the user's settings or has a reason to reach for another host.

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

const thisPlatform = runtime.GOOS + "_" + runtime.GOARCH

// user is a home directory, which is also the working directory, and an environment.
type user struct {
	home string
	env  []string
}

func newUser(t *testing.T, env ...string) user {
	t.Helper()
	home := t.TempDir()
	return user{home, append([]string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "CHECKPOINT_DISABLE=1"}, env...)}
}

func (u user) path(name string) string { return filepath.Join(u.home, name) }

func (u user) write(t *testing.T, name, content string) string {
	t.Helper()
	harness.Must(t, os.MkdirAll(filepath.Dir(u.path(name)), 0o755))
	harness.Must(t, os.WriteFile(u.path(name), []byte(content), 0o600))
	return u.path(name)
}

func (u user) read(t *testing.T, name string) string {
	t.Helper()
	return contentOf(t, u.path(name))
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	harness.Must(t, err)
	return string(content)
}

// try returns a program's stdout. If the program fails, the error has all that it printed, on one line.
func (u user) try(t *testing.T, program string, args ...string) (string, error) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = u.home, u.env, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", filepath.Base(program), args[0], err, strings.Join(strings.Fields(string(out)+stderr.String()), " "))
	}
	return string(out), nil
}

func (u user) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := u.try(t, program, args...)
	harness.Must(t, err)
	return out
}

// buildCommand builds the goplugin command with the requirements of its own module.
func buildCommand(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "goplugin")
	testtool.Run(t, testtool.Root(t), "go", "build", "-buildvcs=false", "-o", path, "./cmd/goplugin")
	return path
}

// loopbackTLS is the certificate that httptest serves, which is valid for 127.0.0.1.
type loopbackTLS struct{ certificate, key string }

func newLoopbackTLS(t *testing.T) loopbackTLS {
	t.Helper()
	server := serveTLS(t, http.NotFoundHandler())
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	harness.Must(t, err)
	files := newUser(t)
	return loopbackTLS{
		files.write(t, "certificate.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))),
		files.write(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))),
	}
}

// trust is the variable that makes a Go program trust the certificate.
func (l loopbackTLS) trust() string { return "SSL_CERT_FILE=" + l.certificate }

func serveTLS(t *testing.T, handler http.Handler) *httptest.Server {
	t.Helper()
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	return server
}

// ociRegistry is a running docker-registry.
type ociRegistry struct{ host, storage string }

const (
	registryPassword = "correct-horse-battery"
	// registryUsers is an htpasswd file with the bcrypt hash of registryPassword.
	registryUsers = "publisher:$2a$04$ora2ULKeDzWT9PGsmbHhKehwu8Dq1TRP3OA1NvEpTkN7epVXtuJ9a\n"
)

// startOCIRegistry serves plain HTTP to anybody, or with secure, HTTPS to those who have the password.
func startOCIRegistry(t *testing.T, secure *loopbackTLS) ociRegistry {
	t.Helper()
	owner := newUser(t)
	config := fmt.Sprintf("version: 0.1\nstorage:\n  filesystem:\n    rootdirectory: %q\nhttp:\n  addr: 127.0.0.1:0\n", owner.path("storage"))
	if secure != nil {
		config += fmt.Sprintf("  tls:\n    certificate: %q\n    key: %q\nauth:\n  htpasswd:\n    realm: test\n    path: %q\n",
			secure.certificate, secure.key, owner.write(t, "htpasswd", registryUsers))
	}
	cmd := exec.Command(harness.Installed(t, "docker-registry"), "serve", owner.write(t, "config.yml", config))
	cmd.Env = owner.env
	return ociRegistry{harness.Start(t, cmd).Output.Await(t, `listening on (127\.0\.0\.1:\d+)\D`), owner.path("storage")}
}

// login writes what docker login does.
func (u user) login(t *testing.T, registry ociRegistry, password string) {
	t.Helper()
	u.write(t, ".docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, registry.host, base64.StdEncoding.EncodeToString([]byte("publisher:"+password))))
}

// keyring is a GnuPG home.
type keyring struct {
	user
	program string
}

func newKeyring(t *testing.T) keyring {
	t.Helper()
	program, gpgconf := testtool.Require(t, "gpg"), testtool.Require(t, "gpgconf")
	// The agent's socket may be put here, and a path under t.TempDir can be too long for a socket.
	home, err := os.MkdirTemp("", "gpg")
	harness.Must(t, err)
	k := keyring{user{home, []string{"HOME=" + home, "GNUPGHOME=" + home, "PATH=" + os.Getenv("PATH"), "LC_ALL=C"}}, program}
	// gpg reaches the network only through dirmngr.
	k.write(t, "gpg.conf", "disable-dirmngr\nbatch\npinentry-mode loopback\n")
	// By default the agent makes each use of a passphrase slow on purpose.
	k.write(t, "gpg-agent.conf", "s2k-count 65536\n")
	t.Cleanup(func() {
		stop := exec.Command(gpgconf, "--homedir", home, "--kill", "gpg-agent") // It stops only this home's agent.
		stop.Env = k.env
		harness.Must(t, errors.Join(stop.Run(), os.RemoveAll(home)))
	})
	return k
}

func (k keyring) gpg(t *testing.T, args ...string) string {
	t.Helper()
	return k.run(t, k.program, args...)
}

// gpgKey is a key that gpg has made. secret and public are the paths of its armored exports.
type gpgKey struct{ fingerprint, passphrase, secret, public string }

// generate makes a key. usage is "sign", or "cert" for a key that leaves signing to a subkey.
func (k keyring) generate(t *testing.T, name, algorithm, usage, passphrase string) gpgKey {
	t.Helper()
	status := k.gpg(t, "--status-fd=1", "--passphrase="+passphrase, "--quick-generate-key", name+"@example.com", algorithm, usage, "never")
	key := gpgKey{fingerprint: regexp.MustCompile(`KEY_CREATED \w (\w+)`).FindStringSubmatch(status)[1], passphrase: passphrase}
	export := "--export-secret-keys"
	if usage == "cert" {
		k.gpg(t, "--passphrase="+passphrase, "--quick-add-key", key.fingerprint, algorithm, "sign", "never")
		export = "--export-secret-subkeys"
	}
	key.secret = k.write(t, name+".secret.asc", k.gpg(t, "--passphrase="+passphrase, "--armor", export, key.fingerprint))
	key.public = k.write(t, name+".asc", k.gpg(t, "--armor", "--export", key.fingerprint))
	return key
}

// sign replaces the detached signature beside a file.
func (k keyring) sign(t *testing.T, key gpgKey, path string, flags ...string) {
	t.Helper()
	k.gpg(t, append(flags, "--yes", "--passphrase="+key.passphrase, "--local-user", key.fingerprint, "--output", path+".sig", "--detach-sign", path)...)
}

// newTofuUser has a configuration that uses the provider, and a CLI configuration with one method of installation.
// With that method tofu asks no other source. Without one it asks the address's own host, which is on loopback.
func newTofuUser(t *testing.T, address, method string, env ...string) user {
	t.Helper()
	u := newUser(t, append(env, "TF_CLI_CONFIG_FILE=tofurc", "TF_IN_AUTOMATION=1")...)
	if method == "" {
		method = `direct { include = ["` + address + `"] }`
	}
	u.write(t, "tofurc", "provider_installation {\n"+method+"\n}\n")
	u.write(t, "main.tf", fmt.Sprintf(`
terraform {
  required_providers {
    framework = { source = %q }
  }
}
resource "framework_file" "test" {
  path    = "made-by-the-provider"
  content = "hello"
}
`, address))
	return u
}

func (u user) tofu(t *testing.T, args ...string) string {
	t.Helper()
	return u.run(t, harness.Installed(t, "tofu"), args...)
}

// apply has tofu run the provider that it has installed.
func (u user) apply(t *testing.T) {
	t.Helper()
	u.tofu(t, "apply", "-no-color", "-auto-approve")
	harness.Equal(t, "the file that the provider wrote", u.read(t, "made-by-the-provider"), "hello")
}
