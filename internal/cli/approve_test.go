//go:build unix

package cli_test

import (
	"os"
	"reflect"
	"strings"
	"testing"
)

const storeAddress = "example.com/acme/store"

// publishManifest publishes a script that leaves the file "ran" if it is ever started.
func publishManifest(t *testing.T, version, manifest string) {
	t.Helper()
	write(t, "source/acme-store", "#!/bin/sh\necho >"+must(os.Getwd())+"/ran\n")
	write(t, "source/goplugin.json", manifest)
	runLine(t, "publish --no-trial --to site --prefix acme- "+storeAddress+"@"+version+" source").want(t, 0)
}

func wantNoFile(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			t.Errorf("%s exists", path)
		}
	}
}

func TestShow(t *testing.T) {
	t.Chdir(t.TempDir())
	publishManifest(t, "1.0.0", `{"description": "Stores\u001b[2J", "services": ["a.v1.Store"], "runtime": "node",
		"needs": {"read": ["${rules}", "~"], "env": ["TOKEN"]}, "config": {"required": ["rules"]}}`)
	const show = "show --prefix acme- --from site " + storeAddress
	runLine(t, show).wantStdout(t, storeAddress+` 1.0.0
  description Stores\x1b[2J
  signer      none
  services    a.v1.Store
  runtime     node
  needs       read ${rules}
              read ~
              env TOKEN
              (each ${name} is a value that you give in the plugin's configuration)
  WARNING     it can read a whole home directory, with your keys and passwords
  config      {
                "required": [
                  "rules"
                ]
              }
`)
	got := decode[map[string]any](t, runLine(t, show+" --json").want(t, 0).stdout)
	if got["confined"] != true || !reflect.DeepEqual(got["needs"], []any{"read ${rules}", "read ~", "env TOKEN"}) ||
		!reflect.DeepEqual(got["config"], map[string]any{"required": []any{"rules"}}) {
		t.Errorf("the JSON is %v", got)
	}
	runLine(t, show+"@^2").want(t, 1, "1.0.0")

	fingerprint := writeKey(t)
	t.Setenv("GOPLUGIN_SIGN_PASSPHRASE", "release")
	runLine(t, show+" --key release.public").want(t, 1, "no signature")
	publishScript(t, "store", "1.1.0", "--sign-key release.secret").want(t, 0, "will run the plugin unconfined")
	runLine(t, show).want(t, 0, "signer      "+fingerprint, "it has no manifest, so it runs unconfined")
	wantNoFile(t, "ran", "goplugin.lock")
}

func TestApproveUpgradeAndRollBack(t *testing.T) {
	t.Chdir(t.TempDir())
	publishManifest(t, "1.0.0", `{"needs": {"env": ["TOKEN"]}}`)
	const install = "install" + where + "--from site "
	run(t, "y\n", strings.Fields(install+storeAddress)...).want(t, 1, "needs       env TOKEN", "pass --approve")
	for line := range strings.Lines(runLine(t, install+"--json "+storeAddress).want(t, 1, `"needs":["env TOKEN"]`).stderr) {
		decode[struct{}](t, line)
	}
	wantNoFile(t, "plugins", "goplugin.lock")
	runLine(t, install+"--approve "+storeAddress+"@^1").want(t, 0, "env TOKEN", "1.0.0, unsigned, confined")
	runLine(t, "list"+where).want(t, 0, " confined")
	first := string(must(os.ReadFile("goplugin.lock")))

	publishManifest(t, "1.1.0", `{"protocols": [1], "needs": {"env": ["TOKEN"], "network": true}}`)
	publishManifest(t, "1.2.0", `{"protocols": [2]}`)
	const upgrade = install + "--upgrade --protocol-version 1 "
	runLine(t, upgrade).want(t, 1, "1.1.0 (the lock has 1.0.0)", "new needs   network", "whole network")
	wantFile(t, "goplugin.lock", first)
	runLine(t, upgrade+"--approve").want(t, 0, "1.1.0 (was 1.0.0)")

	must(0, os.RemoveAll("site"))
	const rollback = "install" + where + "--offline --rollback "
	runLine(t, "show"+where+"store").want(t, 0, "1.1.0", "network")
	runLine(t, rollback).want(t, 2, "name a plugin")
	runLine(t, rollback+"--upgrade store").want(t, 2, "none of the others")
	runLine(t, rollback+"store").want(t, 0, "installed  "+storeAddress+" 1.0.0 (was 1.1.0)")
	wantFile(t, "goplugin.lock", first)
	runLine(t, rollback+"store").want(t, 1, "previous version")
	wantNoFile(t, "ran")
}

func TestAPackageThatWasOnlyLockedCanBeApproved(t *testing.T) {
	t.Chdir(t.TempDir())
	const dir = "plugins/" + storeAddress + "/1.0.0/linux_amd64/"
	write(t, dir+"acme-store", "#!/bin/sh\n")
	write(t, dir+"goplugin.json", `{"needs": {"network": true}}`)
	const flags = where + "--platform linux_amd64 "
	runLine(t, "lock"+flags).want(t, 0)
	runLine(t, "install"+flags+"--offline store").want(t, 1, "pass --approve")
	runLine(t, "install"+flags+"--offline --approve store").want(t, 0, "confined")
	runLine(t, "lock"+flags).want(t, 0)
	if lock := string(must(os.ReadFile("goplugin.lock"))); !strings.Contains(lock, "1.0.0 approved network\n") {
		t.Errorf("the lock is\n%s", lock)
	}
}
