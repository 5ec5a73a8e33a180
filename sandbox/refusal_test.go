//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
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

func TestIPv6Addresses(t *testing.T) {
	if _, err := os.Stat("/proc/sys/net/ipv6"); err != nil {
		t.Skipf("this kernel has no IPv6: %v", err)
	}
	if !inOwnNamespaces(t) {
		return
	}
	granted, other := netip.MustParseAddrPort("[2001:db8::1]:80"), netip.MustParseAddrPort("[2001:db8::2]:80")
	for _, address := range []netip.AddrPort{granted, other} {
		addIPv6Address(t, address.Addr())
		echo(t, "tcp", address.String())
		launch(t).expect(t, "dial", "tcp "+address.String(), "ping")
	}
	r := launch(t, sandbox.With(sandbox.Policy{Connect: []string{granted.String()}}))
	r.expectDenied(t, "dial", "tcp "+other.String(), 0)
	r.expectDenied(t, "dial", "tcp [::1]:80", 0)
	r.expect(t, "dial", "tcp "+granted.String(), "ping")
	r.expectLogged(t, regexp.QuoteMeta("grant="+other.String()), regexp.QuoteMeta("grant=[::1]:80"))
}

// addIPv6Address gives the loopback interface an address, which can be used at once.
func addIPv6Address(t *testing.T, addr netip.Addr) {
	t.Helper()
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	must(t, err)
	request := struct {
		unix.NlMsghdr
		unix.IfAddrmsg
		unix.RtAttr
		Addr [16]byte
	}{
		unix.NlMsghdr{Type: unix.RTM_NEWADDR, Flags: unix.NLM_F_REQUEST | unix.NLM_F_CREATE},
		unix.IfAddrmsg{Family: unix.AF_INET6, Prefixlen: 128, Flags: unix.IFA_F_NODAD, Index: 1},
		unix.RtAttr{Len: unix.SizeofRtAttr + 16, Type: unix.IFA_LOCAL}, addr.As16(),
	}
	request.NlMsghdr.Len = uint32(binary.Size(request))
	file := os.NewFile(uintptr(socket), "netlink")
	must(t, errors.Join(binary.Write(file, binary.NativeEndian, request), file.Close()))
}
