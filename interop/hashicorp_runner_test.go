package interop_test

// These tests run gRPC plugins under hashicorp/go-plugin's host, with hashicorp.Runner.

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/hashicorp"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/interop/gen/echo/v1/echov1plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
	"github.com/goplugin/goplugin/sandbox"
)

func newRunnerHost(t *testing.T, r role, opts ...goplugin.LaunchOption) *underTheirHost {
	t.Helper()
	host := newTheirHost(t, r)
	host.config.Cmd = nil
	host.config.RunnerFunc = hashicorp.Runner(harness.Self(t), append(opts, goplugin.WithEnv(r.env()))...)
	return host
}

// eachConfinement runs a test twice, without a sandbox and in one.
func eachConfinement(t *testing.T, test func(t *testing.T, confine goplugin.LaunchOption)) {
	t.Helper()
	t.Run("plain", func(t *testing.T) { test(t, goplugin.WithLaunchOptions()) })
	t.Run("sandboxed", func(t *testing.T) {
		sandboxtest.Require(t)
		test(t, sandbox.With(sandbox.Policy{}))
	})
}

// A multiplexing plugin's exit status is not checked, because go-plugin's Serve then races with itself
// on os.Stderr, and the race detector changes that status.
func TestRunnerWithEitherBroker(t *testing.T) {
	eachConfinement(t, func(t *testing.T, confine goplugin.LaunchOption) {
		eachSecurity(t, func(t *testing.T, security string, mutual bool) {
			for _, test := range []struct {
				plugin    role
				multiplex bool
			}{{ourPlugin, false}, {theirPlugin, false}, {theirPlugin, true}} {
				host := newRunnerHost(t, test.plugin, confine)
				host.config.AutoMTLS, host.config.GRPCBrokerMultiplex = mutual, test.multiplex
				client := dispense[theirClient](t, host.Client)
				harness.Equal(t, "security", say(t, client, "security", ""), security)
				checkEveryKind(t, client)
				checkBroker(t, client, theirBrokerOps(client.broker), security)
				say(t, client, "stdout", "printed")
				host.stdout.Await(t, "printed\n")
				host.Kill()
			}
		})
	})
}

func TestMultiplexingHostRunsGeneratedCode(t *testing.T) {
	eachSecurity(t, func(t *testing.T, security string, mutual bool) {
		alone := newTheirHost(t, theirAdapterPlugin)
		alone.config.Cmd.Env = append(alone.config.Cmd.Env, "TMPDIR="+shortDir(t)) // It leaves its socket behind.
		for _, host := range []*underTheirHost{alone, newRunnerHost(t, theirAdapterPlugin)} {
			host.config.AutoMTLS, host.config.GRPCBrokerMultiplex = mutual, true
			host.config.VersionedPlugins = map[int]plugin.PluginSet{1: {"echo": &echov1plugin.EchoGRPCPlugin{}}}
			client := dispense[echov1plugin.Echo](t, host.Client)
			harness.Equal(t, "security", say(t, client, "security", ""), security)
			checkEveryKind(t, client)
			host.Kill()
		}
	})
}

// shortDir leaves room in its path for a socket's name.
func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "")
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, os.RemoveAll(dir)) })
	return dir
}

// ownTLS returns the settings of both sides, from the key and the certificate that they share.
func ownTLS(key, certificate string) (*tls.Config, error) {
	keyDER, keyErr := base64.StdEncoding.DecodeString(key)
	private, parseErr := x509.ParseECPrivateKey(keyDER)
	der, err := mtls.DecodePEM(certificate)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(certificate))
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		RootCAs:      roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert, ServerName: "localhost",
	}, errors.Join(keyErr, parseErr, err)
}

func serveOwnTLS() {
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: echov1plugin.EchoHandshakeConfig, VersionedPlugins: theirVersions(1),
		GRPCServer:  plugin.DefaultGRPCServer,
		TLSProvider: func() (*tls.Config, error) { return ownTLS(os.Getenv("KEY"), os.Getenv("CERTIFICATE")) },
	})
}

func TestRunnerWithTheHostsOwnTLS(t *testing.T) {
	identity, err := mtls.NewIdentity()
	harness.Must(t, err)
	der, err := x509.MarshalECPrivateKey(identity.Key)
	harness.Must(t, err)
	key, certificate := base64.StdEncoding.EncodeToString(der), mtls.EncodePEM(identity.Certificate)
	eachConfinement(t, func(t *testing.T, confine goplugin.LaunchOption) {
		harness.Sandbox(t)
		host := newRunnerHost(t, theirTLSPlugin, confine, goplugin.WithEnv("KEY="+key, "CERTIFICATE="+certificate))
		host.config.AutoMTLS = false
		host.config.TLSConfig, err = ownTLS(key, certificate)
		harness.Must(t, err)
		client := dispense[theirClient](t, host.Client)
		harness.Equal(t, "security", say(t, client, "security", ""), "mutual TLS")
		checkBroker(t, client, theirBrokerOps(client.broker), "mutual TLS")
		host.Kill()
		harness.Lacks(t, host.log.String(), "crashed")
	})
}

func playRunnerHost(opts ...goplugin.LaunchOption) error {
	launched := role(os.Getenv(pluginVariable))
	config := theirConfig(os.Args[0], launched)
	config.AutoMTLS, config.Logger, config.Cmd = false, hclog.NewNullLogger(), nil
	// The argument marks the plugin as the test's, since a sandbox changes its TMPDIR.
	opts = append(opts, goplugin.WithEnv(launched.env()), goplugin.WithArgs(os.TempDir()+"/"))
	config.RunnerFunc = hashicorp.Runner(os.Args[0], opts...)
	client := plugin.NewClient(config)
	if _, err := client.Client(); err != nil {
		return err
	}
	fmt.Println("plugin", client.ID(), "at", client.ReattachConfig().Addr)
	return awaitEndOfInput()
}

func TestRunnersPluginEndsWithKilledHost(t *testing.T) {
	for _, r := range []role{runnerHost, sandboxedRunnerHost} {
		t.Run(string(r), func(t *testing.T) {
			if r == sandboxedRunnerHost {
				sandboxtest.Require(t)
			}
			dir := harness.Sandbox(t)
			host := startHost(t, r, theirPlugin)
			pid, err := strconv.Atoi(host.Output.Await(t, `plugin (\d+)`))
			harness.Must(t, err)
			harness.Contains(t, harness.Processes(t, dir)[pid], harness.Self(t))
			harness.Must(t, host.Kill())
			harness.AwaitEmpty(t, dir)
			harness.AwaitNoFiles(t, dir)
		})
	}
}

func TestRunnersPluginCanOutliveItsHost(t *testing.T) {
	dir := harness.Sandbox(t)
	first := startHost(t, outlivingRunnerHost, theirPlugin)
	pid, err := strconv.Atoi(first.Output.Await(t, `plugin (\d+)`))
	harness.Must(t, err)
	address := &net.UnixAddr{Net: "unix", Name: first.Output.Await(t, ` at (.*)\n`)}
	harness.Must(t, first.Kill())
	harness.Fails(t, first.Exit(t), "killed")

	second := newTheirHost(t, theirPlugin)
	second.config.Cmd, second.config.AutoMTLS, second.config.Plugins = nil, false, theirVersions(1)[1]
	second.config.Reattach = &plugin.ReattachConfig{Protocol: plugin.ProtocolGRPC, Addr: address, Pid: pid}
	client := dispense[theirClient](t, second.Client)
	harness.Equal(t, "pid", say(t, client, "pid", ""), strconv.Itoa(pid))
	second.Kill()
	harness.AwaitEmpty(t, dir)
	harness.Must(t, os.RemoveAll(filepath.Dir(address.Name))) // A host that reattaches does not know the directory.
}
