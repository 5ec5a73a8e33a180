package attach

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

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

func wantNotListed(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ErrNotListed) {
		t.Errorf("got %v, want ErrNotListed", err)
	}
}

func TestShortName(t *testing.T) {
	for name, want := range map[string]string{
		"terraform-provider-aws_v5.0.0_x5.exe": "aws",
		"terraform-provider-azure_vault":       "azure_vault",
		"pulumi-resource-azure-native.exe":     "azure-native",
		"store":                                "store",
	} {
		if got := ShortName(name); got != want {
			t.Errorf("ShortName(%q) = %q, want %q", name, got, want)
		}
	}
}

func TestFromFiles(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) string {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	named := func(name string) string {
		return write(name, strings.Replace(format1(t), `"name":"store"`, `"name":"`+name+`"`, 1))
	}
	list := func(files ...string) string { return strings.Join(files, string(filepath.ListSeparator)) }
	v1, v2, gone := named("store_v1"), named("store_v2.exe"), filepath.Join(dir, "gone")

	details, err := FromFiles(list(gone, v1, v2), "store_v2")
	must(t, err)
	if details.Name != "store_v2.exe" {
		t.Errorf("found the plugin %q, want store_v2.exe", details.Name)
	}
	_, err = FromFiles(list("", v1, v2), "store")
	wantNotListed(t, err)
	// The unreadable file may have described this plugin, and launching a new process would hide the mistake.
	_, err = FromFiles(list(v1, gone), "store")
	wantError(t, err, "start it again or unset the variable")
	_, err = FromFiles(write("notes", "hello"), "store")
	wantError(t, err, "notes: the attach details are not the JSON")
}

func TestTerraformRoundTrip(t *testing.T) {
	family := handshake.Protocol{CookieKey: "KEY", Preset: "terraform", Version: 6}
	want := Details{Name: "terraform-provider-demo", PID: 7, Network: "unix", Address: "/tmp/s", Protocols: []handshake.Protocol{family}}
	value, err := FormatTerraform(want)
	must(t, err)
	const text = `{"hashicorp/demo":{"Protocol":"grpc","ProtocolVersion":6,"Pid":7,"Test":true,"Addr":{"Network":"unix","String":"/tmp/s"}}}`
	if value != text {
		t.Errorf("got  %s\nwant %s", value, text)
	}
	family.Version = 5 // The version in the variable must win over the host's.
	got, err := FromTerraform(value, want.Name, family)
	must(t, err)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestFromTerraform(t *testing.T) {
	const value = `{
		"example.com/test/old": {"Protocol":"grpc","Addr":{"Network":"unix","String":"/tmp/s"}},
		"example.com/test/rpc": {"Protocol":"netrpc","Addr":{"Network":"unix","String":"/tmp/s"}},
		"example.com/test/far": {"Protocol":"grpc","Addr":{"Network":"tcp","String":"example.com:1"}}}`
	find := func(name string) (Details, error) { return FromTerraform(value, name, handshake.Protocol{Version: 6}) }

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
	_, err = FromTerraform("'{}'", "old", handshake.Protocol{})
	wantError(t, err, "want the JSON that the provider printed")
}

func TestFromPulumi(t *testing.T) {
	find := func(name string) (Details, error) {
		return FromPulumi("aws:1, demo:4242,bare,big:70000", name, handshake.Protocol{Preset: "pulumi"})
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
	stored := format1(t)
	details, err := Decode(stored)
	must(t, err)
	key := base64.StdEncoding.EncodeToString(details.TLS.HostKey)
	encoded := base64.StdEncoding.EncodeToString([]byte(stored))
	var indented bytes.Buffer
	must(t, json.Indent(&indented, []byte(stored), "", "  "))
	file := filepath.Join(t.TempDir(), "details")
	readers := map[string]func(value string) (Details, error){
		Env:          func(value string) (Details, error) { return FromFiles(value, "store") },
		EnvTerraform: func(value string) (Details, error) { return FromTerraform(value, "store", handshake.Protocol{}) },
		EnvPulumi:    func(value string) (Details, error) { return FromPulumi(value, "store", handshake.Protocol{}) },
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
			_, err := Decode(damaged)
			check("details damaged at byte "+strconv.Itoa(i), err)
		}
	}
}
