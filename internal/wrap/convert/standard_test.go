package convert

import (
	"crypto/sha3"
	"crypto/x509"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// crossed returns what the other side makes of the value that a pointer points to.
func crossed(pointer any) (any, error) {
	value := reflect.ValueOf(pointer).Elem()
	m := marshallerOf(value.Type(), protoreflect.StringKind)
	if m == nil {
		m = marshallerOf(value.Type(), protoreflect.BytesKind)
	}
	f := m.declared
	data, err := f.write(value)
	if err != nil {
		return nil, err
	}
	second, err := m.secondForm(data, value)
	if err != nil {
		return nil, err
	}
	if second != nil {
		f, data = m.second, second
	}
	copied := reflect.New(value.Type())
	return copied.Interface(), f.read(data, copied.Elem())
}

func TestStandardTypesCrossExactly(t *testing.T) {
	longest := regexp.MustCompile(`a+?`)
	longest.Longest()
	level, oid := new(slog.LevelVar), new(x509.OID)
	level.Set(slog.LevelWarn + 1)
	if err := oid.UnmarshalText([]byte("1.2.840")); err != nil {
		t.Fatal(err)
	}
	hash := sha3.New256()
	_, _ = hash.Write([]byte("abc"))
	values := []any{
		&url.URL{Path: "a:b", RawPath: "stale"},
		&url.URL{Scheme: "HTTP", Host: "a b", Path: "rootless", RawQuery: "#\xff"},
		&url.URL{User: url.User(""), Opaque: "o", OmitHost: true, ForceQuery: true},
		regexp.MustCompile(`^(?P<n>a|b)\pL*$`), longest, regexp.MustCompilePOSIX(`^a|[^b]+`),
		new(netip.AddrPortFrom(netip.Addr{}, 80)), new(netip.MustParseAddrPort("[fe80::1%eth0]:80")),
		new(netip.MustParseAddr("::ffff:1.2.3.4")), new(netip.MustParsePrefix("10.1.2.3/8")),
		new(netip.PrefixFrom(netip.IPv6Loopback(), 200)), level, oid, hash,
		rand.NewPCG(1, 2), rand.NewChaCha8([32]byte{1}),
	}
	for _, text := range []string{"/é", "/a b", "/{id}/x", "#é", "/a%2Fb?", "//ada:@host/a|b", "//a:b@c/é#a b"} {
		u, err := url.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		values = append(values, u)
	}
	for _, want := range values {
		if got, err := crossed(want); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%#v arrived as %#v, with the error %v", want, got, err)
		}
	}
}

func TestOwnFormsRefuseMalformedData(t *testing.T) {
	for goType, f := range ownForms {
		for _, data := range []string{"", "\x09", "\x00(", "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00("} {
			if f.read([]byte(data), reflect.New(goType).Elem()) == nil {
				t.Errorf("%q was taken for a %s", data, goType)
			}
		}
	}
}
