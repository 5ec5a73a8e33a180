//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

// These tests hold the smaller statements of docs/sandbox.md and of the doc comments of Policy.

func TestRootPackageLinksNoSandbox(t *testing.T) {
	if _, err := os.Stat("sandbox.go"); err != nil {
		t.Skip("this run of the tests is outside the source tree")
	}
	for pkg, want := range map[string]bool{"..": false, ".": true} {
		out, err := exec.Command("go", "list", "-deps", pkg).Output()
		must(t, err)
		if got := strings.Contains(string(out), "/internal/sandbox/"); got != want {
			t.Errorf("package %q links the sandbox: %v, want %v", pkg, got, want)
		}
	}
}

func TestSystemLibrariesCanBeRead(t *testing.T) {
	r := launch(t, confined(t, sandbox.Policy{}))
	for _, dir := range []string{"/usr/lib", "/usr/lib64", "/lib", "/lib64", "/usr/local/lib", "/usr/share/nodejs"} {
		if _, err := os.Stat(dir); err == nil { // A small system may lack the directory.
			r.expect(t, "list", dir, "")
			r.expectDenied(t, "write", dir+"/written-by-a-plugin", 0)
		}
	}
	for _, path := range []string{"/etc/passwd", "/usr/include"} {
		r.expectDenied(t, "open", path, 0)
	}
}

func TestEachGrantIsAMountOfItsOwn(t *testing.T) {
	if !hasNamespaces(t) {
		t.Skip("only namespaces have mounts")
	}
	first, second := shortDir(t), shortDir(t)
	replaced := writeFile(t, shortDir(t), "replaced")
	r := launch(t, confined(t, sandbox.Policy{Write: []string{first, second}, Read: []string{replaced}}))
	move := writeFile(t, first, "file") + " " + second + "/file"
	_, err := r.do("rename", move, 0)
	expectError(t, err, "cross-device")
	launch(t).expect(t, "rename", move, "")

	must(t, os.WriteFile(replaced+".new", []byte("new"), 0o600))
	must(t, os.Rename(replaced+".new", replaced))
	r.expect(t, "read", replaced, "content")
}

func TestSandboxSetsOnlyTheTemporaryDirectory(t *testing.T) {
	r := launch(t, goplugin.WithEnv("TMPDIR=/given", "HTTPS_PROXY=http://given.test"), confined(t, sandbox.Policy{}))
	r.expect(t, "env", "HTTPS_PROXY", "http://given.test")
	r.expect(t, "env", "HTTP_PROXY", "")
	r.expect(t, "write", "$TMPDIR/file", "")
}

func TestConnectHasNoEffectWithNetwork(t *testing.T) {
	granted, _ := echo(t, "tcp", "127.0.0.1:0")
	other, _ := echo(t, "tcp", "127.0.0.1:0")
	launch(t, confined(t, sandbox.Policy{Network: true, Connect: []string{granted}})).expect(t, "dial", "tcp "+other, "ping")
}

func TestHostUsesNoFurtherProxy(t *testing.T) {
	sandboxtest.ResolveToLoopback(t)
	proxy, proxyAccepted := echo(t, "tcp", "127.0.0.1:0")
	t.Setenv("HTTP_PROXY", "http://"+proxy)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "direct") }))
	defer server.Close()
	address := server.Listener.Addr().String()
	name := fmt.Sprint("api.test:", port(address))
	launch(t, confined(t, sandbox.Policy{Connect: []string{address, name}})).expect(t, "post", "http://"+name, "200 direct")
	if len(proxyAccepted) > 0 {
		t.Error("the host's own proxy got a connection")
	}
}

func TestDotsAfterALinkGoWhereTheKernelGoes(t *testing.T) {
	near, far := shortDir(t), shortDir(t)
	decoy, meant := writeFile(t, near, "data/file"), writeFile(t, far, "data/file")
	must(t, os.Symlink(filepath.Dir(writeFile(t, far, "inner/file")), near+"/link"))
	t.Chdir(near)
	for _, grant := range []string{near + "/link/../data", "link/../data"} {
		r := launch(t, confined(t, sandbox.Policy{Read: []string{grant}}))
		r.expect(t, "read", meant, "content")
		r.expectDenied(t, "read", decoy, 0)
	}
}

func TestRootHostLendsNoPrivilege(t *testing.T) {
	if sandboxtest.Require(t); os.Geteuid() != 0 {
		t.Skip("only root can make another user's files")
	}
	dir := shortDir(t)
	private, deep := writeFile(t, dir, "private"), writeFile(t, dir, "closed/deep")
	must(t, os.Chown(private, nobody, nobody))
	must(t, os.Chown(filepath.Dir(deep), nobody, nobody))
	launch(t).expect(t, "read", private, "content")
	launch(t, confined(t, sandbox.Policy{Read: []string{dir}})).expectDenied(t, "read", private, 0)

	// The supervisor makes these calls, in the host's own process.
	socket, _ := echo(t, "unix", dir+"/socket")
	must(t, errors.Join(os.Chown(socket, nobody, nobody), os.Chmod(socket, 0o600)))
	r := launch(t, confined(t, sandbox.Policy{Write: []string{dir, socket}}))
	r.expectDenied(t, "chmod", private, 0o644)
	r.expectDenied(t, "chmod", filepath.Dir(deep), 0o2755)
	r.expectDenied(t, "chown", private, 0)
	r.expectDenied(t, "dial", "unix "+socket, 0)
	launch(t).expect(t, "dial", "unix "+socket, "ping")

	policy := sandbox.Policy{Read: []string{deep}}
	_, err := tryLaunch(t, executable(t), sandbox.With(policy))
	for _, err := range []error{err, sandbox.Check(policy)} {
		expectError(t, err, "closed(/deep)?, which the host's user must be able to reach without privileges")
	}
}
