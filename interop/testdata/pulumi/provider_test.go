package pulumi_test

// These tests run our provider under Pulumi's own plugin host.

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	pulumirpc "github.com/pulumi/pulumi/sdk/v3/proto/go"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/interop/gen/pulumiplugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// asProvider makes the test binary a plugin, of the kind that its name says. It names a file that the plugin writes when it stops gracefully.
const asProvider = "INTEROP_PROVIDER"

func TestMain(m *testing.M) {
	stopped := os.Getenv(asProvider)
	onShutdown := goplugin.OnShutdown(func(context.Context) error { return os.WriteFile(stopped, nil, 0o600) })
	switch name := filepath.Base(os.Args[0]); {
	case stopped == "":
		m.Run()
	case name == converterFile:
		pulumiplugin.ServeConverter(converter{}, onShutdown)
	case name == languageFile:
		pulumiplugin.ServeLanguageRuntime(language{}, onShutdown)
	default:
		pulumiplugin.ServeResourceProvider(provider{}, onShutdown)
	}
}

// provider is served by generated code. It leaves Attach and Cancel to the runtime.
type provider struct {
	pulumiplugin.UnimplementedResourceProvider
}

func (provider) Handshake(context.Context, *pulumirpc.ProviderHandshakeRequest) (*pulumirpc.ProviderHandshakeResponse, error) {
	return &pulumirpc.ProviderHandshakeResponse{AcceptSecrets: true}, nil
}

func (provider) GetPluginInfo(context.Context, *emptypb.Empty) (*pulumirpc.PluginInfo, error) {
	return &pulumirpc.PluginInfo{Version: "1.2.3"}, nil
}

func (provider) GetSchema(context.Context, *pulumirpc.GetSchemaRequest) (*pulumirpc.GetSchemaResponse, error) {
	return &pulumirpc.GetSchemaResponse{Schema: `{"name":"demo"}`}, nil
}

// CheckConfig fails, or is not implemented, as the provider's name in the URN asks.
func (p provider) CheckConfig(ctx context.Context, req *pulumirpc.CheckRequest) (*pulumirpc.CheckResponse, error) {
	switch {
	case strings.HasSuffix(req.GetUrn(), "::enotsup"):
		return nil, &os.PathError{Op: "flock", Path: "credentials", Err: syscall.ENOTSUP}
	case strings.HasSuffix(req.GetUrn(), "::nested"):
		return nil, goplugin.Host(ctx).Invoke(ctx, "/pulumirpc.Engine/FromTheFuture", new(emptypb.Empty), new(emptypb.Empty))
	}
	return p.UnimplementedResourceProvider.CheckConfig(ctx, req)
}

func (provider) Configure(context.Context, *pulumirpc.ConfigureRequest) (*pulumirpc.ConfigureResponse, error) {
	return new(pulumirpc.ConfigureResponse), nil
}

func (provider) Check(_ context.Context, req *pulumirpc.CheckRequest) (*pulumirpc.CheckResponse, error) {
	resp := &pulumirpc.CheckResponse{Inputs: req.GetNews()}
	if req.GetNews().GetFields()["color"] == nil {
		resp.Failures = []*pulumirpc.CheckFailure{{Property: "color", Reason: "is required"}}
	}
	return resp, nil
}

func (provider) Create(ctx context.Context, req *pulumirpc.CreateRequest) (*pulumirpc.CreateResponse, error) {
	color := req.GetProperties().GetFields()["color"].GetStringValue()
	if color == "panic" {
		panic("a bug in the handler")
	}
	if color == "crash" {
		go func() { panic("a bug in the background") }()
		select {}
	}
	engine, err := pulumiplugin.DispenseEngine(goplugin.Host(ctx))
	if err != nil {
		return nil, err
	}
	_, err = engine.Log(ctx, &pulumirpc.LogRequest{Severity: pulumirpc.LogSeverity_WARNING, Urn: req.GetUrn(), Message: "painting it " + color})
	return &pulumirpc.CreateResponse{Id: color + "-1", Properties: req.GetProperties()}, err
}

// demo is our provider, installed where Pulumi looks.
type demo struct{ path, stopped string }

func installDemo(t *testing.T) demo {
	t.Helper()
	return installAs(t, "pulumi-resource-demo")
}

func installAs(t *testing.T, file string) demo {
	t.Helper()
	dir := t.TempDir()
	d := demo{path: filepath.Join(dir, file), stopped: filepath.Join(dir, "stopped")}
	harness.Must(t, os.Symlink(harness.Self(t), d.path))
	t.Setenv("PATH", dir+string(filepath.ListSeparator)+os.Getenv("PATH"))
	t.Setenv("PULUMI_HOME", dir)
	t.Setenv("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "true")
	t.Setenv(asProvider, d.stopped)
	return d
}

func (d demo) hasStopped() bool {
	_, err := os.Stat(d.stopped)
	return err == nil
}

func checkEngineCreates(t *testing.T, engine string) {
	t.Helper()
	out, err := exec.Command(engine, "demo", "red").CombinedOutput()
	if err != nil || strings.Contains(string(out), "error") {
		t.Fatalf("the engine failed: %v\n%s", err, out)
	}
	harness.Contains(t, string(out), `version 1.2.3, schema {"name":"demo"}`, "warning: painting it red", "created red-1")
}

func TestEngineLaunchesOurProvider(t *testing.T) {
	engine := harness.Peer(t, "pulumi-engine")
	harness.Sandbox(t)
	d := installDemo(t)
	checkEngineCreates(t, engine)
	harness.Equal(t, "the provider ran its shutdown hook", d.hasStopped(), true)
}

func TestEngineShowsCrash(t *testing.T) {
	engine := harness.Peer(t, "pulumi-engine")
	harness.Sandbox(t)
	installDemo(t)
	out, err := exec.Command(engine, "demo", "crash").CombinedOutput()
	harness.Fails(t, err, "exit status 1")
	harness.Contains(t, string(out), "panic: a bug in the background")
}

func TestEngineShowsFailedCalls(t *testing.T) {
	engine := harness.Peer(t, "pulumi-engine")
	harness.Sandbox(t)
	installDemo(t)
	for color, want := range map[string][]string{
		"panic":   {"ResourceProvider.Create panicked: a bug in the handler", "provider_test.go"},
		"enotsup": {"flock credentials: operation not supported"},
		"nested":  {"Engine.FromTheFuture"},
	} {
		out, err := exec.Command(engine, "demo", color).CombinedOutput()
		harness.Fails(t, err, "exit status 1")
		harness.Contains(t, string(out), want...)
		harness.Lacks(t, string(out), "painting it")
	}
}

func TestEngineAttaches(t *testing.T) {
	engine := harness.Peer(t, "pulumi-engine")
	harness.Sandbox(t)
	d := installDemo(t)
	process := harness.Start(t, harness.Command(d.path))
	t.Setenv("PULUMI_DEBUG_PROVIDERS", process.AwaitVariable(t, "PULUMI_DEBUG_PROVIDERS"))
	harness.Must(t, os.Remove(d.path)) // Without the file, the engine can succeed only by attaching.

	for range 2 { // Each engine listens on a new port.
		checkEngineCreates(t, engine)
	}
	harness.Equal(t, "the attached provider ran its shutdown hook when an engine exited", d.hasStopped(), false)
	process.Interrupt(t)
}
