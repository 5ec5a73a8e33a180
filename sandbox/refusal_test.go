//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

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
	r.expectLogged(t, "grant="+other, "grant="+byName)
}

func TestRefusedAddressIsLogged(t *testing.T) {
	if !inOwnNamespaces(t) {
		return
	}
	configureInterface(t, "lo:1", unix.SIOCSIFADDR, func(request *unix.Ifreq) { must(t, request.SetInet4Addr([]byte{192, 0, 2, 1})) })
	address, _ := echo(t, "tcp", "192.0.2.1:80")
	launch(t).expect(t, "dial", "tcp "+address, "ping")
	r := launch(t, sandbox.With(sandbox.Policy{}))
	r.expectDenied(t, "dial", "tcp "+address, 0)
	r.expectLogged(t, "grant="+address)
}

// The sandbox accepts a connection on either loopback address, so a client never falls back to the other by itself.
func TestLocalhostReachesAServerOnOneLoopbackAddress(t *testing.T) {
	sandboxtest.Require(t)
	address, _ := echo(t, "tcp", "127.0.0.1:0")
	name := fmt.Sprint("localhost:", port(address))
	launch(t, confined(t, sandbox.Policy{Connect: []string{name}})).expect(t, "dial", "tcp "+name, "ping")
}
