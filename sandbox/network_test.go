//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

func port(address string) uint16 { return netip.MustParseAddrPort(address).Port() }

func TestConnect(t *testing.T) {
	sandboxtest.ResolveToLoopback(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%s %s %s", r.Host, r.URL, body)
	}))
	defer server.Close()
	web := server.Listener.Addr().String()
	granted, _ := echo(t, "tcp", "127.0.0.1:0")
	private, privateAccepted := echo(t, "tcp", "127.0.0.1:0")
	neighbour, neighbourAccepted := echo(t, "tcp", fmt.Sprint("127.0.0.2:", port(granted)))
	at := func(name, address string) string { return fmt.Sprint(name, ":", port(address)) }

	r := launch(t, confined(t, sandbox.Policy{Connect: []string{
		web, at("api.test", web), at("*.wild.test", web), granted, at("db.test", granted), at("private.test", private),
	}}))
	r.expect(t, "dial", "tcp "+granted, "ping")
	r.expect(t, "dial", "tcp "+at("localhost", granted), "ping")
	r.expect(t, "dial", "tcp "+at("db.test", granted), "ping")
	for _, host := range []string{web, at("api.test", web), at("a.b.wild.test", web)} {
		r.expect(t, "post", "http://"+host+"/path?q=1", "200 "+host+" /path?q=1 ping")
	}

	r.expectDenied(t, "dial", "tcp "+neighbour, 0)
	r.expectDenied(t, "dial", "tcp "+private, 0)
	r.expectDenied(t, "dial", "tcp "+at("private.test", private), 0)
	r.expectDenied(t, "dial", "tcp "+at("unknown.test", granted), 0)
	for _, host := range []string{at("other.test", web), at("wild.test", web), at("api.test", private)} {
		r.expectDenied(t, "post", "http://"+host, 0)
	}
	if len(privateAccepted)+len(neighbourAccepted) > 0 {
		t.Error("a listener that was not granted got a connection")
	}
	r.expectLogged(t, "refused a connection.* grant="+neighbour, "grant=unknown.test:PORT", `private address" grant=`+private)

	control := launch(t)
	control.expect(t, "dial", "tcp "+neighbour, "ping")
	control.expect(t, "dial", "tcp "+private, "ping")
}

func TestNetwork(t *testing.T) {
	sandboxtest.Require(t)
	tcp, _ := echo(t, "tcp", "127.0.0.1:0")
	abstract, _ := echo(t, "unix", "@"+shortDir(t))
	r := launch(t, sandbox.With(sandbox.Policy{Network: true}))
	r.expect(t, "dial", "tcp "+tcp, "ping")
	r.expect(t, "dial", "udp "+udpEcho(t), "ping")
	r.expectDenied(t, "read", writeFile(t, t.TempDir(), "secret"), 0)
	r.expectDenied(t, "dial", "unix "+abstract, 0)
	own, err := r.do("serve", "tcp 127.0.0.1:0", 0)
	must(t, err)
	launch(t).expect(t, "dial", "tcp "+own, "ping")
}

func TestConnectByAddress(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	granted, _ := echo(t, "tcp", "192.0.2.1:8080")
	otherHost, _ := echo(t, "tcp", "192.0.2.2:8080")
	otherPort, _ := echo(t, "tcp", "192.0.2.1:8081")
	r, control := launch(t, sandbox.With(sandbox.Policy{Connect: []string{granted, "192.0.2.3:8081"}})), launch(t)
	r.expect(t, "dial", "tcp "+granted, "ping")
	for _, address := range []string{otherHost, otherPort} {
		r.expectDenied(t, "dial", "tcp "+address, 0)
		control.expect(t, "dial", "tcp "+address, "ping")
	}
}

func TestLocalhostCoversIPv6(t *testing.T) {
	trial, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skipf("this machine has no IPv6 loopback: %v", err)
	}
	must(t, trial.Close())
	address, _ := echo(t, "tcp", "[::1]:0")
	granting := func(host string) *running {
		return launch(t, confined(t, sandbox.Policy{Connect: []string{fmt.Sprint(host, ":", port(address))}}))
	}
	granting("localhost").expect(t, "dial", "tcp "+address, "ping")
	granting("127.0.0.1").expectDenied(t, "dial", "tcp "+address, 0)
	launch(t).expect(t, "dial", "tcp "+address, "ping")
}

func TestSocketsWithinGrants(t *testing.T) {
	dir := shortDir(t)
	socket, _ := echo(t, "unix", dir+"/socket")
	launch(t, confined(t, sandbox.Policy{Write: []string{socket}})).expect(t, "dial", "unix "+socket, "ping")
	r := launch(t, confined(t, sandbox.Policy{Write: []string{dir}}))
	r.expectDenied(t, "dial", "unix "+socket, 0)
	for _, path := range []string{dir + "/own", "$TMPDIR/own"} {
		own, err := r.do("serve", "unix "+path, 0)
		must(t, err)
		r.expect(t, "dial", "unix "+own, "ping")
	}
	r.expect(t, "rename", socket+" "+dir+"/own", "")
	r.expectDenied(t, "dial", "unix "+dir+"/own", 0)
	r.expectLogged(t, "refused a file.* path="+socket+" grant=Write")
}
