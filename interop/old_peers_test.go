package interop_test

import (
	"crypto/tls"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

func TestCheckPassesOldProviders(t *testing.T) {
	providers := []string{harness.Installed(t, "terraform-provider-null_v2.1.2"), harness.Installed(t, "terraform-provider-random_v2.2.1")}
	command := filepath.Join(t.TempDir(), "goplugin")
	testtool.Run(t, testtool.Root(t), "go", "build", "-o", command, "./cmd/goplugin")
	t.Setenv("TMPDIR", t.TempDir()) // These providers leave their sockets there when they are killed.
	for _, provider := range providers {
		out, err := exec.Command(command, "check", provider).CombinedOutput()
		if err != nil {
			t.Errorf("checking %s ended with %v, want success:\n%s", provider, err, out)
		}
		harness.Contains(t, string(out), "negotiation")
	}
}

func TestTheirHostWithOnlyTLS12(t *testing.T) {
	harness.Sandbox(t)
	host := newTheirHost(t, ourPlugin)
	_, err := host.Start() // Start makes the configuration, and does not connect yet.
	harness.Must(t, err)
	host.config.TLSConfig.MaxVersion = tls.VersionTLS12
	client := dispense[theirClient](t, host.Client)
	checkEveryKind(t, client)
	checkBroker(t, client, theirBrokerOps(client.broker), "mutual TLS")
}
