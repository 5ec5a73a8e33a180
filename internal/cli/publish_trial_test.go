//go:build unix

package cli_test

import (
	"os"
	"reflect"
	"testing"

	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
)

const publishStore = "publish --to site --prefix acme- " + storeAddress

func wantProtocols(t *testing.T, versionFile string, want ...int) {
	t.Helper()
	listed := decode[struct{ Protocols []int }](t, string(must(os.ReadFile(versionFile))))
	if !reflect.DeepEqual(listed.Protocols, want) {
		t.Errorf("the mirror lists the protocols %v, want %v", listed.Protocols, want)
	}
}

func TestPublishRecordsWhatThePluginServes(t *testing.T) {
	t.Chdir(t.TempDir())
	for manifest, want := range map[string]string{
		`{"services": ["a.v1.Store"], "needs": {"read": [SELF]}}`: "has a.v1.Store among its services",
		`{"protocols": [1, 3], "needs": {"read": [SELF]}}`:        "has 3 among its protocols",
		"{\n\"need\": {}}": `:2: goplugin.json has no field "need"`,
	} {
		writeWrapper(t, "acme-store", "echo", "", manifest)
		runLine(t, publishStore+"@1.4.0 source").want(t, 2, want)
	}
	writeWrapper(t, "acme-store", "echo", "", `{"needs": {"read": [SELF], "write": ["/no/such/dir"]}}`)
	runLine(t, publishStore+"@1.5.0 source").want(t, 2, "it is version 1.4.0, but the release is 1.5.0")
	wantNoFile(t, "site")

	runLine(t, publishStore+"@1.4.0 source").want(t, 0)
	wantProtocols(t, "site/"+storeAddress+"/1.4.0.json", 1, 2)
	for _, platform := range []string{"linux_amd64", "darwin_arm64"} {
		runLine(t, "show --prefix acme- --from site --platform "+platform+" "+storeAddress).
			want(t, 0, "greet.v1.Greeter", "probe.v1.Probe", "protocols   1 2\n")
	}
}

func TestPublishRefusesAPluginThatDies(t *testing.T) {
	t.Chdir(t.TempDir())
	// The file is beside the program, but is not published.
	write(t, "source/.env", "")
	writeWrapper(t, "acme-store", "echo", `[ -e "${0%/*}/.env" ] || { echo "no module" >&2; exit 1; }`, "")
	runLine(t, publishStore+"@1.4.0 source").want(t, 1, "does not start from its archive", "no module", "--no-trial")
	write(t, "source/goplugin.json", "{}")
	write(t, "source/acme-store", "#!/bin/sh\n")
	runLine(t, publishStore+"@1.4.0 source").want(t, 1, "before it served anything")
	wantNoFile(t, "site")

	runLine(t, publishStore+"@1.0.0 source --platform plan9_arm").want(t, 0, "untried", "no build for "+thisPlatform)
	write(t, "source/acme-store", "#!/usr/bin/env no-such-node\n")
	runLine(t, publishStore+"@1.1.0 source").want(t, 0, "untried", "no-such-node")
}

func TestTheTrialIsConfinedToTheNeeds(t *testing.T) {
	sandboxtest.Require(t)
	t.Chdir(t.TempDir())
	write(t, "data", "text\n")
	data := must(os.Getwd()) + "/data"
	writeWrapper(t, "acme-store", "echo", "read -r text <"+data+" || exit 1", `{"needs": {"read": [SELF]}}`)
	runLine(t, publishStore+"@1.4.0 source").want(t, 1, data, "what else it needs")
	writeWrapper(t, "acme-store", "echo", "read -r text <"+data+" || exit 1", `{"needs": {"read": [SELF, "`+data+`"]}}`)
	runLine(t, publishStore+"@1.4.0 source").want(t, 0)
}

func TestPublishStartsAProvider(t *testing.T) {
	t.Chdir(t.TempDir())
	const publish = "publish --to site --prefix terraform-provider- example.com/acme/x@1.0.0 source"
	writeWrapper(t, "terraform-provider-x", "terraform-provider-x", "exit 7", "")
	runLine(t, publish).want(t, 1, "does not start from its archive")
	writeWrapper(t, "terraform-provider-x", "terraform-provider-x", "", "")
	runLine(t, publish).want(t, 0)
	wantProtocols(t, "site/example.com/acme/x/1.0.0.json", terraformProvider.versions...)

	writeWrapper(t, "pulumi-resource-y", "pulumi-resource-x", "", "")
	runLine(t, "publish --to site --prefix pulumi-resource- example.com/acme/y@1.0.0 source").want(t, 0)
	wantProtocols(t, "site/example.com/acme/y/1.0.0.json")

	writeWrapper(t, "acme-store", "foreign", "", "")
	runLine(t, publishStore+"@1.0.0 source").want(t, 0, "not built with goplugin")
}
