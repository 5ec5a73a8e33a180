//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

func TestDirectRefusalsAreLogged(t *testing.T) {
	sandboxtest.ResolveToLoopback(t)
	granted, _ := echo(t, "tcp", "127.0.0.1:0")
	other, _ := echo(t, "tcp", "127.0.0.1:0")
	r := launch(t, confined(t, sandbox.Policy{Connect: []string{granted, fmt.Sprint("db.test:", port(granted))}}))
	byName := fmt.Sprint("db.test:", port(other))
	r.expectDenied(t, "dial", "tcp "+other, 0)
	r.expectDenied(t, "dial", "tcp "+byName, 0)
	r.expect(t, "dial", "tcp "+granted, "ping")
	r.expectLogged(t, "grant="+other)
}

func TestRefusedAddressIsLogged(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	address, _ := echo(t, "tcp", "192.0.2.1:8080")
	launch(t).expect(t, "dial", "tcp "+address, "ping")
	r := launch(t, sandbox.With(sandbox.Policy{}))
	r.expectDenied(t, "dial", "tcp "+address, 0)
	r.expectLogged(t, "grant="+address)
}

func TestLocalhostReachesAServerOnOneLoopbackAddress(t *testing.T) {
	sandboxtest.Require(t)
	address, _ := echo(t, "tcp", "127.0.0.1:0")
	name := fmt.Sprint("localhost:", port(address))
	launch(t, confined(t, sandbox.Policy{Connect: []string{name}})).expect(t, "dial", "tcp "+name, "ping")
}

func TestIPv6Addresses(t *testing.T) {
	if _, err := os.Stat("/proc/sys/net/ipv6"); err != nil {
		t.Skipf("this kernel has no IPv6: %v", err)
	}
	if !inOwnNetwork(t) {
		return
	}
	granted, other := netip.MustParseAddrPort("[2001:db8::1]:8080"), netip.MustParseAddrPort("[2001:db8::2]:8080")
	for _, address := range []netip.AddrPort{granted, other} {
		echo(t, "tcp", address.String())
		launch(t).expect(t, "dial", "tcp "+address.String(), "ping")
	}
	r := launch(t, sandbox.With(sandbox.Policy{Connect: []string{granted.String()}}))
	r.expectDenied(t, "dial", "tcp "+other.String(), 0)
	r.expectDenied(t, "dial", "tcp [::1]:8080", 0)
	r.expect(t, "dial", "tcp "+granted.String(), "ping")
	r.expectLogged(t, regexp.QuoteMeta("grant="+other.String()), regexp.QuoteMeta("grant=[::1]:8080"))
}

func TestRefusedFilesAreLogged(t *testing.T) {
	readable, outside := shortDir(t), shortDir(t)
	secret, linked, kept := writeFile(t, outside, "secret"), writeFile(t, outside, "linked"), writeFile(t, readable, "kept")
	must(t, os.Symlink(linked, readable+"/link"))
	t.Chdir(outside)
	r := launch(t, confined(t, sandbox.Policy{Read: []string{readable}}))
	r.expect(t, "read", kept, "content")
	r.expectDenied(t, "read", outside+"/missing", 0)
	for range 2 {
		r.expectDenied(t, "read", "secret", 0)
	}
	r.expectDenied(t, "read", readable+"/link", 0)
	r.expectDenied(t, "write", kept, 0)
	r.expectDenied(t, "write", outside+"/new", 0)
	r.expectDenied(t, "write", outside+"/missing/new", 0)
	want := []string{secret + " grant=Read", linked + " grant=Read", kept + " grant=Write", outside + " grant=Write"}
	r.expectLogged(t, want...)
	if got := strings.Count(r.log.String(), "level=WARN"); got != len(want) {
		t.Errorf("the log has %d warnings, want %d:\n%s", got, len(want), r.log)
	}
}

func TestLoggedGrantCuresAPathThroughALink(t *testing.T) {
	target, link := shortDir(t), shortDir(t)+"/current"
	writeFile(t, target, "file")
	must(t, os.Symlink(target, link))
	r := launch(t, confined(t, sandbox.Policy{}))
	r.expectDenied(t, "read", link+"/file", 0)
	r.expectLogged(t, "path="+link+"/file grant=Read")
	launch(t, confined(t, sandbox.Policy{Read: []string{link + "/file"}})).expect(t, "read", link+"/file", "content")

	// Only namespaces hide the link itself.
	r = launch(t, confined(t, sandbox.Policy{Read: []string{target}}))
	if _, err := r.do("read", link+"/file", 0); err != nil {
		r.expectLogged(t, "path="+link+"/file grant=Read")
	}
}

func TestRefusedSubprocessIsLogged(t *testing.T) {
	r := launch(t, confined(t, sandbox.Policy{}))
	r.expectDenied(t, "run", "exit", 0)
	r.expectLogged(t, "refused a subprocess.* grant=Subprocesses")
}

// git asks whether it can read its configuration, and gives up if it then cannot.
func TestUngrantedFileDoesNotSeemReadable(t *testing.T) {
	readable, outside := shortDir(t), shortDir(t)
	r := launch(t, confined(t, sandbox.Policy{Read: []string{readable}}))
	r.expect(t, "access", writeFile(t, readable, "file"), "")
	_, err := r.do("access", writeFile(t, outside, "file"), 0)
	expectError(t, err, "no such file")
}
