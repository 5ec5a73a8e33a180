package egress

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/goplugin/goplugin/internal/sandbox/bounded"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"API.Example.com.:443":  "[api.example.com:443]",
		"*.example.org:80":      "[*.example.org:80]",
		"[::ffff:127.0.0.1]:80": "[127.0.0.1:80]",
		"localhost:5432":        "[127.0.0.1:5432 [::1]:5432]",
		"example.com":           "want HOST:PORT",
		"http://example.com:80": "want HOST:PORT",
		"10.0.0.0/8:80":         "want HOST:PORT",
		"example.com:https":     "want a port",
		"example.com:0":         "want a port",
		":80":                   "want an IP address or",
		"*:80":                  "want an IP address or",
		"a.*.com:80":            "want an IP address or",
		"2130706433:80":         "want an IP address or",
		"0.0.0.0:80":            "want the address of one machine",
		"*.127.0.0.1:80":        "a wildcard needs a name",
	} {
		grants, err := Parse(text)
		if got := fmt.Sprint(grants, err); !strings.Contains(got, want) {
			t.Errorf("Parse(%q) gave %s, want %s", text, got, want)
		}
	}
}

// newGate returns a gate for which every name has the given addresses, and its log.
func newGate(t testing.TB, connect, addrs string) (*Gate, *[]string) {
	t.Helper()
	var log []string
	config := Config{
		Warn: func(message string, args ...any) { log = append(log, fmt.Sprint(message, args)) },
		Lookup: func(_ context.Context, _, name string) (found []netip.Addr, _ error) {
			if !strings.HasSuffix(name, "a.test") || name == "ba.test" {
				t.Errorf("the resolver has heard of %s", name)
			}
			for addr := range strings.FieldsSeq(addrs) {
				found = append(found, netip.MustParseAddr(addr))
			}
			return found, nil
		},
	}
	for text := range strings.FieldsSeq(connect) {
		grants, err := Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		config.Grants = append(config.Grants, grants...)
	}
	return New(config), &log
}

// TestAddressesThatANameMayLeadTo makes no connection: a gate only decides.
func TestAddressesThatANameMayLeadTo(t *testing.T) {
	const private = "127.0.0.1 ::1 0.0.0.0 :: 10.1.2.3 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 " +
		"fd00::1 fe80::1 ::ffff:10.1.2.3 64:ff9b::a01:203 2002:a01:203::1"
	for _, c := range []struct{ connect, name, addrs, want string }{
		{"a.test:443", "a.test", private, "[]"},
		{"a.test:443", "a.test", private + " 203.0.113.1 2001:db8::1", "[203.0.113.1 2001:db8::1]"},
		{"a.test:443 192.168.0.1:443", "a.test", private, "[192.168.0.1]"},
		{"a.test:443 192.168.0.1:80", "a.test", private, "[]"},
		{"*.a.test:443", "b.a.test", "203.0.113.1", "[203.0.113.1]"},
		{"*.a.test:443", "ba.test", "203.0.113.1", "[]"},
		{"203.0.113.2:443", "a.test", "203.0.113.1", "[]"},
	} {
		g, log := newGate(t, c.connect, c.addrs)
		if g.Allows(netip.MustParseAddrPort("203.0.113.1:443")) {
			t.Errorf("with %s, an address is open before any lookup", c.connect)
		}
		answered, _ := g.resolve(t.Context(), c.name)
		var opened []netip.Addr
		for text := range strings.FieldsSeq(c.addrs) {
			if addr := netip.MustParseAddr(text).Unmap(); g.Allows(netip.AddrPortFrom(addr, 443)) {
				opened = append(opened, addr)
			}
		}
		if fmt.Sprint(answered) != c.want || fmt.Sprint(opened) != c.want || (len(*log) > 0) != (c.want == "[]") {
			t.Errorf("with %s, %s gave %v, opened %v and logged %q; want %s", c.connect, c.name, answered, opened, *log, c.want)
		}
	}
}

func TestOtherPortIsLoggedByName(t *testing.T) {
	g, log := newGate(t, "a.test:443", "203.0.113.1")
	_, err := g.resolve(t.Context(), "a.test")
	other := netip.MustParseAddrPort("203.0.113.1:80")
	g.Refuse(other)
	if err != nil || g.Allows(other) || !strings.Contains(fmt.Sprint(*log), "grant a.test:80") {
		t.Errorf("another port is open: %v, and the log is %q (%v); want a refusal that names a.test:80", g.Allows(other), *log, err)
	}
}

func TestNamesKeepResolvingWithinBounds(t *testing.T) {
	g, log := newGate(t, "*.a.test:443", "")
	first := netip.MustParseAddr("2001:db8::")
	used, latest := first.Next(), first
	g.config.Lookup = func(context.Context, string, string) ([]netip.Addr, error) { return []netip.Addr{latest}, nil }
	for i := range 3 * bounded.MapSize {
		if _, err := g.resolve(t.Context(), fmt.Sprint(i, ".a.test")); err != nil || !g.Allows(netip.AddrPortFrom(latest, 443)) {
			t.Fatalf("name %d opened nothing (%v)", i, err)
		}
		if i > 0 && !g.Allows(netip.AddrPortFrom(used, 443)) {
			t.Fatalf("after %d names, an address that is in use has been forgotten", i)
		}
		g.Refuse(netip.AddrPortFrom(first, uint16(i/2)))
		latest = latest.Next()
	}
	if g.Allows(netip.AddrPortFrom(first, 443)) {
		t.Error("the gate still holds the first address, which has gone unused")
	}
	if len(*log) != bounded.LogSize || !strings.Contains((*log)[len(*log)-1], "not logged") {
		t.Errorf("the gate logged %d refusals, want %d, of which the last says so", len(*log), bounded.LogSize)
	}
}

func FuzzAnswer(f *testing.F) {
	const header = "\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00"
	f.Add([]byte(header + "\x01b\x01a\x04test\x00\x00\x1c\x00\x01"))
	f.Add([]byte(header + "\x02ba\x04test\x00\x00\x01\x00\x01"))
	f.Add([]byte(header + "\xc0\x0c\x00\x01\x00\x01"))
	f.Fuzz(func(t *testing.T, query []byte) {
		g, _ := newGate(t, "*.a.test:443", strings.Repeat("2001:db8::1 10.0.0.1 ", 20))
		reply, err := g.Answer(t.Context(), query)
		if err == nil && (len(reply) > 512 || new(dnsmessage.Message).Unpack(reply) != nil) {
			t.Errorf("the reply %q is too long or malformed", reply)
		}
	})
}
