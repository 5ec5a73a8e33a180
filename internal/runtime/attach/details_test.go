package attach

import (
	"crypto/x509"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

// format1 is what the first release wrote, with a key that was made only for this test.
// Users have stored such files, so never change the file: add a file for a new format.
func format1(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("testdata/format1.json")
	must(t, err)
	return strings.TrimSpace(string(data))
}

func TestFormat1OpensForEver(t *testing.T) {
	stored := format1(t)
	for name, text := range map[string]string{
		"as written":         stored,
		"saved on Windows":   "\uFEFF" + stored + "\r\n",
		"in UTF-16":          "\xff\xfe" + strings.Join(strings.Split(stored, ""), "\x00") + "\x00",
		"with a later field": `{"later":[1],` + stored[1:],
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Decode(text)
			must(t, err)
			want := Details{
				Format: 1, Name: "store", PID: 4242, Network: "unix", Address: "/tmp/gopluginexample/socket",
				Launched: true, Dir: "/tmp/gopluginexample", TLS: got.TLS,
				Protocols: []handshake.Protocol{{Family: "acme.store", Version: 2, CookieKey: "ACME_COOKIE", CookieValue: "store", Preset: "terraform"}},
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}

			host, err := got.TLS.Host()
			must(t, err)
			hostCertificate, err := x509.ParseCertificate(host.Certificate)
			must(t, err)
			pluginCertificate, err := x509.ParseCertificate(got.TLS.PluginCertificate)
			must(t, err)
			if key := host.Key.PublicKey; !key.Equal(hostCertificate.PublicKey) || key.Equal(pluginCertificate.PublicKey) {
				t.Error("the host key must match the host's certificate, and must not match the plugin's")
			}
		})
	}
}

// An older host must be able to read what a newer host wrote at the same format.
func TestEncodeWritesFormat1(t *testing.T) {
	details, err := Decode(format1(t))
	must(t, err)
	host, err := details.TLS.Host()
	must(t, err)
	details.Format = 0
	details.TLS, err = NewTLS(host, details.TLS.PluginCertificate)
	must(t, err)
	got, err := details.Encode()
	must(t, err)
	if got != format1(t) {
		t.Errorf("got  %s\nwant %s", got, format1(t))
	}
}

func TestDecodeRefuses(t *testing.T) {
	stored := format1(t)
	for _, test := range []struct{ text, want string }{
		{"", "not the JSON that goplugin wrote"},
		{stored[:len(stored)/2], "not the JSON that goplugin wrote"},
		{`{"name":"store"}`, "these are not attach details"},
		{`{"goplugin_attach":1}`, "these are not attach details"},
		{`{"goplugin_attach":2}`, "upgrade the host"},
		{strings.Replace(stored, `"unix"`, `"tcp"`, 1), "is not local"},
	} {
		_, err := Decode(test.text)
		wantError(t, err, test.want)
	}
}

func TestDamagedKey(t *testing.T) {
	identity, err := mtls.NewIdentity()
	must(t, err)
	keys, err := NewTLS(identity, nil)
	must(t, err)
	keys.HostKey = keys.HostKey[1:]
	_, err = keys.Host()
	wantError(t, err, "damaged")
}
