package dialect

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got the error %v, want one with %q", err, words)
	}
}

func wantNotListed(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, attach.ErrNotListed) {
		t.Errorf("looking up an absent plugin gave %v, want ErrNotListed", err)
	}
}

func TestNamesOfFiles(t *testing.T) {
	for _, test := range []struct {
		shorten    func(string) string
		file, want string
	}{
		{providerType, "terraform-provider-aws_v5.0.0_x5.exe", "aws"},
		{providerType, "terraform-provider-azure_vault", "azure_vault"},
		{pulumiName, "pulumi-resource-azure-native.exe", "azure-native"},
		{pulumiName, "pulumi-language-go", "go"},
		{pulumiName, "store", "store"},
	} {
		if got := test.shorten(test.file); got != test.want {
			t.Errorf("the file %s is the plugin %q, want %q", test.file, got, test.want)
		}
	}
}

func TestPulumiKinds(t *testing.T) {
	both := []string{pulumiConverter.service, pulumiProvider.service}
	for _, test := range []struct {
		program Program
		want    pulumiKind
	}{
		{Program{Name: "__debug_bin", Services: []string{pulumiLanguage.service}}, pulumiLanguage},
		{Program{Name: "main", Services: both[:1]}, pulumiConverter},
		{Program{Name: "main", Services: both}, pulumiProvider},
		{Program{Name: "pulumi-converter-x", Services: both}, pulumiConverter},
		{Program{Name: "main"}, pulumiProvider},
	} {
		if got := pulumiKindOf(test.program); got != test.want {
			t.Errorf("%+v is of the kind %v, want %v", test.program, got, test.want)
		}
	}
}

func TestTerraformRoundTrip(t *testing.T) {
	family := Protocol{CookieKey: "KEY", Preset: "terraform", Version: 6}
	want := attach.Details{Name: "terraform-provider-demo", PID: 7, Network: "unix", Address: "/tmp/s", Protocols: []handshake.Protocol{family.Describe()}}
	waiting, err := terraform{}.AnnounceWaiting(want, "")
	must(t, err)
	value := waiting.Value
	const text = `{"hashicorp/demo":{"Protocol":"grpc","ProtocolVersion":6,"Pid":7,"Test":true,"Addr":{"Network":"unix","String":"/tmp/s"}}}`
	if value != text {
		t.Errorf("got  %s\nwant %s", value, text)
	}
	family.Version = 5 // The version in the variable must win over the host's.
	got, err := terraform{}.FindRunning(value, want.Name, family)
	must(t, err)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTerraformFindsByType(t *testing.T) {
	const value = `{
		"example.com/test/old": {"Protocol":"grpc","Addr":{"Network":"unix","String":"/tmp/s"}},
		"example.com/test/rpc": {"Protocol":"netrpc","Addr":{"Network":"unix","String":"/tmp/s"}},
		"example.com/test/far": {"Protocol":"grpc","Addr":{"Network":"tcp","String":"example.com:1"}}}`
	find := func(name string) (attach.Details, error) {
		return terraform{}.FindRunning(value, name, Protocol{Version: 6})
	}

	old, err := find("terraform-provider-old_v1.0.0")
	must(t, err)
	if old.Protocols[0].Version != 5 {
		t.Errorf("with no ProtocolVersion, got version %d, want 5", old.Protocols[0].Version)
	}
	_, err = find("other")
	wantNotListed(t, err)
	_, err = find("rpc")
	wantError(t, err, "net/rpc")
	_, err = find("far")
	wantError(t, err, "is not local")
	_, err = terraform{}.FindRunning("'{}'", "old", Protocol{})
	wantError(t, err, "want the JSON that the provider printed")
}

func TestPulumiFindsByName(t *testing.T) {
	find := func(name string) (attach.Details, error) {
		return pulumi{}.FindRunning("aws:1, demo:4242,bare,big:70000", name, Protocol{Preset: "pulumi"})
	}
	details, err := find("pulumi-resource-demo")
	must(t, err)
	if details.Network != "tcp" || details.Address != "127.0.0.1:4242" {
		t.Errorf("got %+v, want the TCP address 127.0.0.1:4242", details)
	}
	_, err = find("other")
	wantNotListed(t, err)
	for _, name := range []string{"bare", "big"} {
		_, err = find(name)
		wantError(t, err, "is not name:port")
	}
}

func TestNoErrorShowsThePrivateKey(t *testing.T) {
	data, err := os.ReadFile("../attach/testdata/format1.json")
	must(t, err)
	stored := strings.TrimSpace(string(data))
	details, err := attach.Decode(stored)
	must(t, err)
	key := base64.StdEncoding.EncodeToString(details.TLS.HostKey)
	encoded := base64.StdEncoding.EncodeToString([]byte(stored))
	var indented bytes.Buffer
	must(t, json.Indent(&indented, []byte(stored), "", "  "))
	file := filepath.Join(t.TempDir(), "details")
	readers := map[string]func(value string) (attach.Details, error){
		attach.Env:              func(value string) (attach.Details, error) { return goplugin{}.FindRunning(value, "store", Protocol{}) },
		terraformVariable:       func(value string) (attach.Details, error) { return terraform{}.FindRunning(value, "store", Protocol{}) },
		pulumiProvidersVariable: func(value string) (attach.Details, error) { return pulumi{}.FindRunning(value, "store", Protocol{}) },
	}
	check := func(what string, err error) {
		t.Helper()
		const window = 12
		for _, secret := range []string{key, encoded} {
			for i := 0; err != nil && i+window <= len(secret); i += window / 2 {
				if strings.Contains(err.Error(), secret[i:i+window]) {
					t.Fatalf("%s: the error shows the key: %v", what, err)
				}
			}
		}
	}
	for form, value := range map[string]string{
		"as written": stored, "indented": indented.String(), "in quotes": "'" + stored + "'", "as a string": strconv.Quote(stored),
		"without quotes": strings.ReplaceAll(stored, `"`, ""), "after a path": file + string(filepath.ListSeparator) + stored,
		"its end": `"host_key":"` + key + `"}}`, "after a name": "store:" + stored,
	} {
		for variable, read := range readers {
			_, err := read(value)
			wantError(t, err, "attach details")
			check(variable+", "+form, err)
		}
	}
	for form, value := range map[string]string{"the key alone": key, "the key after a name": "store:" + key, "in base64": encoded} {
		for variable, read := range readers {
			_, err := read(value)
			if check(variable+", "+form, err); err == nil {
				t.Errorf("%s, %s: got no error", variable, form)
			}
		}
	}
	for i := range len(stored) {
		for _, damaged := range []string{stored[:i], stored[:i] + stored[i+1:]} {
			_, err := attach.Decode(damaged)
			check("details damaged at byte "+strconv.Itoa(i), err)
		}
	}
}
