package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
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

// newGateway returns a gateway for which every name has the given addresses. It reaches the network only through dial.
func newGateway(t *testing.T, connect, addrs string, dial func(address string) (net.Conn, error)) (g *Gateway, warnings *int) {
	t.Helper()
	warnings = new(int)
	config := Config{
		Warn: func(string, ...any) { *warnings++ },
		Dial: func(_ context.Context, _, address string) (net.Conn, error) { return dial(address) },
		Lookup: func(context.Context, string, string) (found []netip.Addr, _ error) {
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
	g = New(config)
	t.Cleanup(g.Close)
	return g, warnings
}

// TestAddressesThatANameMayLeadTo makes no connection: its dialler only records.
func TestAddressesThatANameMayLeadTo(t *testing.T) {
	const private = "127.0.0.1 ::1 0.0.0.0 :: 10.1.2.3 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 " +
		"fd00::1 fe80::1 ::ffff:10.1.2.3 64:ff9b::a01:203 2002:a01:203::1"
	for _, c := range []struct {
		connect, target, addrs string
		want                   []string
	}{
		{"a.test:443", "a.test:443", private, nil},
		{"a.test:443", "a.test:443", private + " 203.0.113.1 2001:db8::1", []string{"203.0.113.1:443", "[2001:db8::1]:443"}},
		{"a.test:443 192.168.0.1:443", "a.test:443", private, []string{"192.168.0.1:443"}},
		{"a.test:443 192.168.0.1:80", "a.test:443", private, nil},
		{"a.test:443", "a.test:80", "203.0.113.1", nil},
		{"a.test:443", "203.0.113.1:443", "203.0.113.1", nil},
		{"203.0.113.1:443", "a.test:443", "203.0.113.1", nil},
		{"*.a.test:443", "b.a.test:443", "203.0.113.1", []string{"203.0.113.1:443"}},
		{"*.a.test:443", "ba.test:443", "203.0.113.1", nil},
	} {
		var dialled []string
		g, _ := newGateway(t, c.connect, c.addrs, func(address string) (net.Conn, error) {
			dialled = append(dialled, address)
			return nil, io.EOF
		})
		target, _ := parseTarget(c.target)
		_, err := g.dial(t.Context(), target)
		if _, refused := errors.AsType[refusal](err); !slices.Equal(dialled, c.want) || refused != (c.want == nil) {
			t.Errorf("with %s, %s led to %q (%v), want %q", c.connect, c.target, dialled, err, c.want)
		}
	}
}

func TestWhatTheHostKeepsIsBounded(t *testing.T) {
	g, warnings := newGateway(t, "", "", nil)
	for port := range uint16(3 * maxWarnings) {
		_, _ = g.dial(t.Context(), Grant{Name: "a.test", Port: port / 2})
	}
	if *warnings != maxWarnings {
		t.Errorf("the gateway logged %d refusals, want %d", *warnings, maxWarnings)
	}
	for i := range maxNames + 1 {
		addr, ok := g.names.standIn(fmt.Sprint(i))
		if ok != (i < maxNames) || ok && g.names.nameOf(netip.AddrFrom4(addr)) != fmt.Sprint(i) {
			t.Fatalf("name %d got the stand-in %v (%v)", i, addr, ok)
		}
	}
}

func TestProxy(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host) }))
	defer server.Close()
	g, _ := newGateway(t, "example.com:443", "203.0.113.1", func(string) (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) })
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	g.ServeProxy(listener)

	client := server.Client()
	client.Transport.(*http.Transport).Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: listener.Addr().String()})
	reply, err := client.Get("https://example.com")
	if err != nil {
		t.Fatal(err)
	}
	if body, err := io.ReadAll(reply.Body); string(body) != "example.com" {
		t.Errorf("the reply through the tunnel is %q (%v), want the server's", body, err)
	}
	if _, err := client.Get("https://example.com:444"); !strings.Contains(fmt.Sprint(err), "Forbidden") {
		t.Errorf("another port gave the error %v, want Forbidden", err)
	}
	for name, request := range map[string]string{
		"no URL":        "GET / HTTP/1.1\r\nHost: example.com:443\r\n\r\n",
		"a long header": "CONNECT example.com:443 HTTP/1.1\r\nA: " + strings.Repeat("a", maxHeader) + "\r\n\r\n",
	} {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(conn, request)
		if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, " 400 ") {
			t.Errorf("a request with %s got %q (%v), want status 400", name, line, err)
		}
		_ = conn.Close()
	}
}
