package interop_test

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin/interop/internal/harness"
)

func TestPluginEndsWithKilledHost(t *testing.T) {
	for name, test := range map[string]struct {
		host, plugin role
		running      []string
	}{
		"their plugin and its child": {ourHost, theirPlugin, []string{"sleep 120"}},
		"our plugin":                 {theirHost, ourPlugin, nil},
	} {
		t.Run(name, func(t *testing.T) {
			sandbox := harness.Sandbox(t)
			host := startHost(t, test.host, test.plugin)
			var running strings.Builder
			for _, command := range harness.Processes(t, sandbox) {
				running.WriteString(command + "\n")
			}
			harness.Equal(t, "hosts and plugins", strings.Count(running.String(), harness.Self(t)), 2)
			harness.Contains(t, running.String(), test.running...)

			harness.Must(t, host.Kill())
			harness.AwaitEmpty(t, sandbox)
			harness.AwaitNoFiles(t, sandbox)
		})
	}
}

func TestOurPluginOutlivesTheirHost(t *testing.T) {
	sandbox := harness.Sandbox(t)
	first := startHost(t, theirHost, ourOutlivingPlugin)
	pid, err := strconv.Atoi(first.Output.Await(t, `plugin (\d+)`))
	harness.Must(t, err)
	address := &net.UnixAddr{Net: "unix", Name: first.Output.Await(t, ` at (.*)\n`)}
	harness.Must(t, first.Kill())
	harness.Fails(t, first.Exit(t), "killed")

	// Orphan an ordinary plugin too, and wait for it to exit. By then the first plugin, which
	// was orphaned earlier, has had time to notice that its host is gone.
	t.Run("control", func(t *testing.T) {
		sandbox := harness.Sandbox(t)
		harness.Must(t, startHost(t, theirHost, ourPlugin).Kill())
		harness.AwaitEmpty(t, sandbox)
	})

	second := newTheirHost(t, ourOutlivingPlugin)
	second.config.Cmd, second.config.AutoMTLS, second.config.Plugins = nil, false, theirVersions(1)[1]
	second.config.Reattach = &plugin.ReattachConfig{Protocol: plugin.ProtocolGRPC, ProtocolVersion: 1, Addr: address, Pid: pid}
	client := dispense[theirClient](t, second.Client)
	harness.Equal(t, "pid", say(t, client, "pid", ""), strconv.Itoa(pid))
	say(t, client, "log", "") // Nobody reads the plugin's stderr now, and writing to it must not end the plugin.
	say(t, client, "stdout", "to the second host")
	second.stdout.Await(t, "to the second host\n")
	checkBroker(t, client, theirBrokerOps(client.broker), "plaintext")

	second.Kill()
	harness.AwaitEmpty(t, sandbox)
}
