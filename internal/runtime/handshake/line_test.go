package handshake

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"reflect"
	"strings"
	"testing"
)

func certificate(tb testing.TB) []byte {
	tb.Helper()
	key, template := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), new(x509.Certificate)
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		tb.Fatal(err)
	}
	return der
}

func TestParse(t *testing.T) {
	der := certificate(t)
	encoded := base64.RawStdEncoding.EncodeToString(der)
	for text, want := range map[string]Line{
		"1|5|unix|/tmp/s|grpc":                        {Version: 5, Network: "unix", Address: "/tmp/s"},
		"1|5|unix|/tmp/s|grpc|short\r":                {Version: 5, Network: "unix", Address: "/tmp/s"},
		"1|0|tcp|[::1]:80|grpc||true":                 {Network: "tcp", Address: "[::1]:80"},
		"1|1|tcp|localhost:80|grpc|" + encoded:        {Version: 1, Network: "tcp", Address: "localhost:80", Certificate: der},
		"1|2|tcp|127.0.0.1:80|grpc||false|2,3|future": {Version: 2, Network: "tcp", Address: "127.0.0.1:80", Served: []int{2, 3}},
	} {
		if got, err := Parse(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Parse(%q) = %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                                    ErrNotHandshake.Error(),
		"2024":                                ErrNotHandshake.Error(),
		"| a | table |":                       ErrNotHandshake.Error(),
		"2|1|unix|/s|grpc":                    "core protocol 2",
		"1|1|unix":                            "malformed",
		"1|x|unix|/s|grpc":                    "not a number",
		"1|1|unix|/s":                         "net/rpc",
		"1|1|unix|/s|netrpc":                  "net/rpc",
		"1|1|unix|/s|http":                    "fifth field",
		"1|1|unix||grpc":                      "not a local path",
		"1|1|udp|127.0.0.1:1|grpc":            "not local",
		"1|1|tcp|192.0.2.1:80|grpc":           "not local",
		"1|1|tcp|[2001:db8::1]:80|grpc":       "not local",
		"1|1|tcp|0.0.0.0:80|grpc":             "not local",
		"1|1|tcp|:80|grpc":                    "not local",
		"1|1|tcp|127.0.0.1:0|grpc":            "not local",
		"1|1|tcp|localhost.invalid:80|grpc":   "not local",
		"1|1|tcp|localhost:80@x.invalid|grpc": "not local",
		"1|1|unix|/s|grpc|" + strings.Repeat("A", 62) + "==": "unpadded base64",
		"1|1|unix|/s|grpc|" + strings.Repeat("A", 64):        "must be DER",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) fails with %v, want %q", text, err, want)
		}
	}
}

func TestParsePort(t *testing.T) {
	if line, err := ParsePort("8080\r"); err != nil || line.Address != "127.0.0.1:8080" {
		t.Errorf("ParsePort = %+v, %v; want that port on 127.0.0.1", line, err)
	}
	if _, err := ParsePort("banner"); !errors.Is(err, ErrNotHandshake) {
		t.Errorf("a banner gives %v, want ErrNotHandshake", err)
	}
	if _, err := ParsePort("70000"); err == nil || errors.Is(err, ErrNotHandshake) {
		t.Errorf("a port out of range gives %v, want an error about the address", err)
	}
}

func TestNegotiate(t *testing.T) {
	for offered, want := range map[string]int{"6,5": 6, "1, 5,x,9": 5, "9": 2, "": 2} {
		got, shared := Negotiate([]int{5, 2, 6}, ParseVersions(offered))
		if got != want || shared != (want != 2) {
			t.Errorf("offered %q: got %d, %t; want %d", offered, got, shared, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(Line{Version: 6, Network: "unix", Address: "/tmp/s", Certificate: certificate(f), Served: []int{5, 6}}.String())
	for _, seed := range []string{"1|1|tcp|127.0.0.1:1|grpc", "1|1|tcp|[::1]:1|grpc||true\r", "1|1|unix|/s", "1|", "8080", "Welcome!"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if line, err := ParsePort(text); err == nil && !strings.HasPrefix(line.Address, "127.0.0.1:") {
			t.Fatalf("the port %q leads to %s", text, line.Address)
		}
		line, err := Parse(text)
		if err != nil {
			return
		}
		again, err := Parse(line.String())
		if err != nil || again.String() != line.String() || !bytes.Equal(again.Certificate, line.Certificate) {
			t.Fatalf("%q became %q, %v", line, again, err)
		}
		if err := CheckLocal(line.Network, line.Address); err != nil {
			t.Fatal(err)
		}
	})
}
