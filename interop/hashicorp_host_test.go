package interop_test

// These tests run our plugin under hashicorp/go-plugin's host.

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/gen/echo/v1/echov1plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

func serveOurs(opts ...goplugin.ServeOption) {
	ops := ourBrokerOps(goplugin.Host)
	ops["log"] = logAwkwardly
	ops["host"] = func(ctx context.Context, _ *echov1.Note) (*echov1.Note, error) {
		return identify(ctx, goplugin.Host(ctx))
	}
	goplugin.Serve(append(opts,
		echov1plugin.BindEcho(echo{name: "version 1", ops: ops}),
		echov1plugin.BindEcho(echo{name: "version 2", ops: ops}).At(echoAt(2)),
	)...)
}

// identify asks the echo behind conn for its name and its security.
func identify(ctx context.Context, conn grpc.ClientConnInterface) (*echov1.Note, error) {
	name, nameErr := newStubClient(conn).Say(ctx, &echov1.Note{Op: "name"})
	how, err := newStubClient(conn).Say(ctx, &echov1.Note{Op: "security"})
	return &echov1.Note{Text: name.GetText() + " over " + how.GetText()}, errors.Join(nameErr, err)
}

// theirClient is what hashicorp/go-plugin's host dispenses. It has none of our code.
type theirClient struct {
	stubClient
	broker *plugin.GRPCBroker
}

// theirEcho is Echo as a user of hashicorp/go-plugin writes it.
type theirEcho struct {
	plugin.NetRPCUnsupportedPlugin
	name string
}

func (theirEcho) GRPCClient(_ context.Context, broker *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return theirClient{newStubClient(conn), broker}, nil
}

func theirVersions(versions ...int) map[int]plugin.PluginSet {
	sets := map[int]plugin.PluginSet{}
	for _, version := range versions {
		sets[version] = plugin.PluginSet{"echo": theirEcho{name: fmt.Sprint("version ", version)}}
	}
	return sets
}

func theirConfig(path string, r role) *plugin.ClientConfig {
	return &plugin.ClientConfig{
		HandshakeConfig:  echov1plugin.EchoHandshakeConfig,
		VersionedPlugins: theirVersions(1),
		Cmd:              harness.Command(path, r.env()),
		SkipHostEnv:      true, // Otherwise the host's environment would override the plugin's role.
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		AutoMTLS:         true,
	}
}

// underTheirHost is a plugin that runs under hashicorp/go-plugin, with the output and logs that the host received.
type underTheirHost struct {
	*plugin.Client
	config *plugin.ClientConfig
	// log has hclog's JSON.
	log, stdout harness.Transcript
}

func newTheirHost(t *testing.T, r role) *underTheirHost {
	t.Helper()
	h := &underTheirHost{config: theirConfig(harness.Self(t), r)}
	h.config.Logger = hclog.New(&hclog.LoggerOptions{Output: &h.log, Level: hclog.Trace, JSONFormat: true})
	h.config.SyncStdout = &h.stdout
	h.Client = plugin.NewClient(h.config) // The client reads the configuration only when it starts, so a test can still change it.
	t.Cleanup(h.Kill)
	return h
}

func dispense[T any](t *testing.T, client *plugin.Client) T {
	t.Helper()
	conn, err := client.Client()
	harness.Must(t, err)
	harness.Must(t, conn.Ping())
	dispensed, err := conn.Dispense("echo")
	harness.Must(t, err)
	typed, ok := dispensed.(T)
	if !ok {
		t.Fatalf("dispensed a %T", dispensed)
	}
	return typed
}

// checkPromptShutdown fails if the host had to wait two seconds and kill the plugin.
func (h *underTheirHost) checkPromptShutdown(t *testing.T) {
	t.Helper()
	h.Kill()
	if state := h.config.Cmd.ProcessState; !state.Success() || strings.Contains(h.log.String(), "failed to exit gracefully") {
		t.Errorf("the plugin did not stop by itself (%v):\n%s", state, &h.log)
	}
}

// eachSecurity runs a test twice, with mutual TLS and without, each time in a new sandbox.
func eachSecurity(t *testing.T, test func(t *testing.T, security string, mutual bool)) {
	t.Helper()
	for security, mutual := range map[string]bool{"mutual TLS": true, "plaintext": false} {
		t.Run(security, func(t *testing.T) {
			harness.Sandbox(t)
			test(t, security, mutual)
		})
	}
}

func TestTheirHostCalls(t *testing.T) {
	eachSecurity(t, func(t *testing.T, security string, mutual bool) {
		host := newTheirHost(t, ourPlugin)
		host.config.AutoMTLS = mutual
		client := dispense[theirClient](t, host.Client)
		harness.Equal(t, "security", say(t, client, "security", ""), security)
		checkEveryKind(t, client)

		_, err := client.Say(t.Context(), &echov1.Note{Op: "host"})
		harness.Fails(t, err, "Unimplemented", "not built with goplugin")
		host.checkPromptShutdown(t)
	})
}

func TestTheirHostBroker(t *testing.T) {
	eachSecurity(t, func(t *testing.T, security string, mutual bool) {
		host := newTheirHost(t, ourPlugin)
		host.config.AutoMTLS = mutual
		client := dispense[theirClient](t, host.Client)
		checkBroker(t, client, theirBrokerOps(client.broker), security)
		host.checkPromptShutdown(t)
	})
}

func TestTheirHostNegotiates(t *testing.T) {
	harness.Sandbox(t)
	for want, offered := range map[int][]int{1: {1}, 2: {1, 2, 3}} {
		host := newTheirHost(t, ourPlugin)
		host.config.VersionedPlugins = theirVersions(offered...)
		client := dispense[theirClient](t, host.Client)
		harness.Equal(t, "negotiated", host.NegotiatedVersion(), want)
		harness.Equal(t, "served", say(t, client, "name", ""), fmt.Sprint("version ", want))
	}
}

func TestTheirHostRefuses(t *testing.T) {
	for name, test := range map[string]struct {
		configure  func(*plugin.ClientConfig)
		err, cause string
	}{
		"no shared version": {
			func(c *plugin.ClientConfig) { c.VersionedPlugins = theirVersions(3) },
			"Plugin version: 1, Client versions: [3]", "",
		},
		"multiplexing": {
			func(c *plugin.ClientConfig) { c.GRPCBrokerMultiplex = true },
			plugin.ErrGRPCBrokerMuxNotSupported.Error(), `"@level":"error".*hashicorp_adapter.*turn GRPCBrokerMultiplex off`,
		},
		"another cookie": {
			func(c *plugin.ClientConfig) { c.MagicCookieValue = "other" },
			"plugin", "built for another host",
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Sandbox(t)
			host := newTheirHost(t, ourPlugin)
			test.configure(host.config)
			_, err := host.Client.Client()
			harness.Fails(t, err, test.err)
			if test.cause != "" {
				host.log.Await(t, test.cause)
			}
		})
	}
}

func TestTheirHostRunsAdapter(t *testing.T) {
	for _, r := range []role{ourPlugin, theirPlugin, theirAdapterPlugin} {
		t.Run(string(r), func(t *testing.T) {
			harness.Sandbox(t)
			host := newTheirHost(t, r)
			host.config.VersionedPlugins = nil
			host.config.Plugins = plugin.PluginSet{"echo": &echov1plugin.EchoGRPCPlugin{}}
			checkEveryKind(t, dispense[echov1plugin.Echo](t, host.Client))
		})
	}
}
