package interop_test

// These tests run hashicorp/go-plugin's own examples, which are built from its module.

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	basic "github.com/hashicorp/go-plugin/examples/basic/shared"
	kv "github.com/hashicorp/go-plugin/examples/grpc/shared"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/hashicorp"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
	"github.com/goplugin/goplugin/sandbox"
)

const theirExamples = "github.com/hashicorp/go-plugin/examples/"

// examples is a directory with the examples' programs.
type examples string

func (e examples) plugin(name string) string {
	return filepath.Join(string(e), "acme-"+strings.ReplaceAll(name, "/", "-"))
}

func (e examples) buildPlugin(t *testing.T, name string) {
	t.Helper()
	testtool.Run(t, ".", "go", "build", "-o", e.plugin(name), theirExamples+name)
}

func (e examples) host(name string) string { return filepath.Join(string(e), name) }

// buildHost changes one line of an example's host, and drops the import that only this line needed.
func (e examples) buildHost(t *testing.T, name string) {
	t.Helper()
	original := strings.TrimSpace(testtool.Run(t, ".", "go", "list", "-f", "{{.Dir}}", theirExamples+name))
	source, err := os.ReadFile(filepath.Join(original, "main.go"))
	harness.Must(t, err)
	line := regexp.MustCompile(`Cmd: +exec\.Command\(.*`)
	harness.Equal(t, "lines to change", len(line.FindAll(source, -1)), 1)
	changed := strings.Replace(line.ReplaceAllString(string(source), "RunnerFunc: runner,"), `"os/exec"`, "", 1)

	dir := t.TempDir()
	harness.Must(t, os.CopyFS(dir, os.DirFS("testdata/examples")))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(changed), 0o600))
	testtool.Run(t, ".", "go", "build", "-o", e.host(name),
		filepath.Join(dir, "main.go"), filepath.Join(dir, "runner.go"))
}

func TestTheirExamples(t *testing.T) {
	e := examples(t.TempDir())
	for _, name := range []string{"basic", "grpc", "bidirectional", "negotiated"} {
		e.buildHost(t, name)
	}
	for _, name := range []string{
		"basic/plugin", "grpc/plugin-go-grpc", "grpc/plugin-go-netrpc", "bidirectional/plugin-go-grpc",
		"negotiated/plugin-go",
	} {
		e.buildPlugin(t, name)
	}
	for name, confined := range map[string]bool{"plain": false, "sandboxed": true} {
		t.Run(name, func(t *testing.T) {
			if confined {
				sandboxtest.Require(t)
			}
			t.Run("Runner", func(t *testing.T) { e.checkRunner(t, confined) })
			t.Run("Launch", func(t *testing.T) { e.checkLaunch(t, confined) })
		})
	}
	t.Run("the manual's first step", e.checkFirstStep)
	t.Run("a reload keeps the protocol", e.checkReload)
}

func (e examples) checkRunner(t *testing.T, confined bool) {
	for _, test := range []struct{ host, plugin, protocol, want string }{
		{"basic", "basic/plugin", "", "Hello!"},
		{"grpc", "grpc/plugin-go-grpc", "grpc", "7\n\nWritten from plugin-go-grpc"},
		{"grpc", "grpc/plugin-go-netrpc", "netrpc", "7\n\nWritten from plugin-go-netrpc"},
		{"bidirectional", "bidirectional/plugin-go-grpc", "", "14\n"},
		{"negotiated", "negotiated/plugin-go", "netrpc", "Written from plugin version 2\nRead by plugin version 2"},
		{"negotiated", "negotiated/plugin-go", "grpc", "Written from plugin version 3\nRead by plugin version 3"},
	} {
		t.Run(test.host+" "+test.protocol, func(t *testing.T) {
			dir := t.TempDir()
			// The examples end with os.Exit, and so leave it to the guard to end their plugins.
			box := harness.Sandbox(t)
			defer harness.AwaitNoFiles(t, box)
			defer harness.AwaitEmpty(t, box)
			run := func(writes string, args ...string) (string, error) {
				cmd := exec.Command(e.host(test.host), args...)
				cmd.Dir = dir
				cmd.Env = append(os.Environ(), "EXAMPLE_PLUGIN="+e.plugin(test.plugin), "KV_PROTO="+test.protocol)
				if confined {
					cmd.Env = append(cmd.Env, "EXAMPLE_WRITES="+writes)
				}
				out, err := cmd.Output()
				return string(out), err
			}
			for _, args := range [][]string{{"put", "key", "7"}, {"put", "key", "7"}, {"get", "key"}} {
				out, err := run(dir, args...)
				if err != nil {
					t.Fatalf("%s: %v\n%s", args, err, out)
				}
				if args[0] == "get" {
					harness.Contains(t, out, test.want)
				}
			}
			if confined && test.host != "basic" {
				out, err := run("", "put", "key", "7")
				harness.Fails(t, err, "exit status 1")
				harness.Contains(t, out, "kv_key")
			}
		})
	}
}

func (e examples) checkLaunch(t *testing.T, confined bool) {
	dir := t.TempDir()
	harness.Sandbox(t)
	var log harness.Transcript
	opts := []goplugin.LaunchOption{
		goplugin.WithWorkDir(dir),
		hashicorp.WithLogger(hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Debug})),
	}
	if confined {
		opts = append(opts, sandbox.With(sandbox.Policy{Write: []string{dir}}))
	}
	start := func(name string, version uint, plugins plugin.PluginSet) *goplugin.Plugin {
		handshake := kv.Handshake
		handshake.ProtocolVersion = version
		p, err := hashicorp.Launch(t.Context(), e.plugin(name), handshake, plugins, opts...)
		harness.Must(t, err)
		t.Cleanup(func() { harness.Must(t, p.Close()) })
		return p
	}

	p := start("basic/plugin", 1, plugin.PluginSet{"greeter": &basic.GreeterPlugin{}})
	greeter, err := hashicorp.Dispense[basic.Greeter](t.Context(), p, "greeter")
	harness.Must(t, err)
	harness.Equal(t, "greeting", greeter.Greet(), "Hello!")
	log.Await(t, `\[DEBUG\] acme-basic-plugin: message from plugin: .*foo=bar`)

	for want, p := range map[string]*goplugin.Plugin{
		"Written from plugin-go-netrpc": start("grpc/plugin-go-netrpc", 1, kv.PluginMap),
		"Written from plugin version 2": start("negotiated/plugin-go", 2, kv.PluginMap),
	} {
		value, err := putAndGet(t.Context(), p)
		harness.Must(t, err)
		harness.Contains(t, value, "value\n\n"+want)
	}
}

func putAndGet(ctx context.Context, p *goplugin.Plugin) (string, error) {
	store, err := hashicorp.Dispense[kv.KV](ctx, p, kv.PluginNetRPC)
	if err != nil {
		return "", err
	}
	putErr := store.Put("key", []byte("value"))
	value, err := store.Get("key")
	return string(value), errors.Join(putErr, err)
}

// useRunner is the first step of docs/migrating.md.
func useRunner(config *plugin.ClientConfig, path string, found discovery.Plugin, policy sandbox.Policy) {
	config.RunnerFunc = hashicorp.Runner(path, found.Pin(), sandbox.With(policy))
}

func (e examples) checkFirstStep(t *testing.T) {
	sandboxtest.Require(t)
	harness.Sandbox(t)
	found, err := discovery.Finder{Prefix: "acme-", Dirs: []string{string(e)}}.Find("grpc-plugin-go-netrpc", "")
	harness.Must(t, err)
	start := func(path string) error {
		config := &plugin.ClientConfig{HandshakeConfig: kv.Handshake, Plugins: kv.PluginMap}
		config.Logger = hclog.NewNullLogger()
		useRunner(config, path, found, sandbox.Policy{})
		client := plugin.NewClient(config)
		defer client.Kill()
		_, err := client.Client()
		return err
	}
	harness.Must(t, start(found.Path))
	harness.Is(t, "running another file", start(e.plugin("basic/plugin")), goplugin.ErrChecksum)
}

// checkReload uses two plugins that have one version, but not one protocol.
func (e examples) checkReload(t *testing.T) {
	dir := t.TempDir()
	harness.Sandbox(t)
	p, err := hashicorp.Launch(t.Context(), e.plugin("grpc/plugin-go-netrpc"), kv.Handshake, kv.PluginMap,
		goplugin.WithWorkDir(dir), hashicorp.WithLogger(hclog.NewNullLogger()))
	harness.Must(t, err)
	harness.Fails(t, p.Reload(t.Context(), e.plugin("grpc/plugin-go-grpc")), "one being net/rpc and the other gRPC")
	_, err = putAndGet(t.Context(), p)
	harness.Must(t, errors.Join(err, p.Close()))
}

func TestTusd(t *testing.T) {
	m := assemble(t, "tusd")
	// tusd has many requirements, so it is not among those of this module.
	const tusd, version, sum = "github.com/tus/tusd/v2", "@v2.9.1", "h1:SXVqJX/TfBB66KNwbLCDiY7SQ+Z4Pt1Hjn0QhYE8cos="
	m.goCommand(t, "get", tusd+"/examples/hooks/plugin"+version)
	harness.Equal(t, "tusd's checksum", m.goCommand(t, "list", "-m", "-f", "{{.Sum}}", tusd), sum)
	m.goCommand(t, "build", "-o", "hook", tusd+"/examples/hooks/plugin")
	m.test(t)
}
