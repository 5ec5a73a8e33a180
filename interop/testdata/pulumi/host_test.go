package pulumi_test

// These tests run providers under our host.

import (
	"context"
	"fmt"
	"strings"
	"testing"

	pulumirpc "github.com/pulumi/pulumi/sdk/v3/proto/go"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/interop/gen/pulumiplugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// engine is the service that a provider calls back.
type engine struct {
	pulumiplugin.UnimplementedEngine
	log *harness.Transcript
}

func (e engine) Log(_ context.Context, req *pulumirpc.LogRequest) (*emptypb.Empty, error) {
	_, err := fmt.Fprintln(e.log, req.GetSeverity(), req.GetUrn(), req.GetMessage())
	return new(emptypb.Empty), err
}

// deploy takes a provider from its launch to its close, and returns all that it logged.
func deploy(t *testing.T, path string, opts ...goplugin.LaunchOption) string {
	t.Helper()
	ctx, log := t.Context(), new(harness.Transcript)
	opts = append(opts, goplugin.WithLogger(log.Logger()), goplugin.WithHostServices(pulumiplugin.BindEngine(engine{log: log})))
	client, p, err := pulumiplugin.LaunchResourceProvider(ctx, path, opts...)
	harness.Must(t, err)
	defer func() { harness.Must(t, p.Close()) }()

	handshake, err := client.Handshake(ctx, &pulumirpc.ProviderHandshakeRequest{EngineAddress: goplugin.HostAddress(p)})
	harness.Must(t, err)
	harness.Equal(t, "the handshake's AcceptSecrets", handshake.GetAcceptSecrets(), true)

	info, err := client.GetPluginInfo(ctx, new(emptypb.Empty))
	harness.Must(t, err)
	harness.Equal(t, "version", info.GetVersion(), "1.2.3")

	schema, err := client.GetSchema(ctx, new(pulumirpc.GetSchemaRequest))
	harness.Must(t, err)
	harness.Contains(t, schema.GetSchema(), `"name"`)

	checked, err := client.Check(ctx, new(pulumirpc.CheckRequest))
	harness.Must(t, err)
	harness.Equal(t, "failures with no color", len(checked.GetFailures()), 1)
	checked, err = client.Check(ctx, &pulumirpc.CheckRequest{News: &structpb.Struct{Fields: map[string]*structpb.Value{"color": structpb.NewStringValue("red")}}})
	harness.Must(t, err)

	created, err := client.Create(ctx, &pulumirpc.CreateRequest{Urn: "door", Properties: checked.GetInputs()})
	harness.Must(t, err)
	harness.Equal(t, "id", created.GetId(), "red-1")
	harness.Contains(t, log.String(), "WARNING door painting it red")

	harness.Must(t, p.Close())
	return log.String()
}

func TestOurHostLaunchesSDKProvider(t *testing.T) {
	path := harness.Peer(t, "pulumi-resource-sdk")
	harness.Sandbox(t)
	log := deploy(t, path)
	_, afterCancel, _ := strings.Cut(log, "msg=cancelled")
	if !strings.Contains(afterCancel, "msg=interrupted") {
		t.Errorf("want Cancel and then SIGINT, got:\n%s", log)
	}
}

func TestOurHostAttachesToSDKProvider(t *testing.T) {
	path := harness.Peer(t, "pulumi-resource-sdk")
	harness.Sandbox(t)
	process := harness.Start(t, harness.Command(path))
	t.Setenv("PULUMI_DEBUG_PROVIDERS", "other:1, sdk:"+process.Output.Await(t, `^(\d+)\n`))
	for range 2 { // Close must leave the provider running for the second host.
		deploy(t, "/nowhere/pulumi-resource-sdk", goplugin.WithAttachFromEnv())
	}
	process.Interrupt(t)
	harness.Lacks(t, process.Output.String(), "cancelled")
}

func TestOurHostLaunchesOurProvider(t *testing.T) {
	harness.Sandbox(t)
	d := installDemo(t)
	deploy(t, d.path, goplugin.WithInheritedEnv())
	harness.Equal(t, "the provider ran its shutdown hook", d.hasStopped(), true)
}

func TestOurHostAttachesToOurProvider(t *testing.T) {
	harness.Sandbox(t)
	process := harness.Start(t, harness.Command(installDemo(t).path))
	t.Setenv("PULUMI_DEBUG_PROVIDERS", process.AwaitVariable(t, "PULUMI_DEBUG_PROVIDERS"))
	for range 2 {
		deploy(t, "/nowhere/pulumi-resource-demo", goplugin.WithAttachFromEnv())
	}
	process.Interrupt(t)
}

func TestOtherServicesAreGenerated(t *testing.T) {
	checkSpec(t, pulumiplugin.ResourceMonitorSpec, pulumirpc.ResourceMonitor_ServiceDesc)
	checkSpec(t, pulumiplugin.LanguageRuntimeSpec, pulumirpc.LanguageRuntime_ServiceDesc)
	checkSpec(t, pulumiplugin.AnalyzerSpec, pulumirpc.Analyzer_ServiceDesc)
	checkSpec(t, pulumiplugin.ConverterSpec, pulumirpc.Converter_ServiceDesc)
	checkSpec(t, pulumiplugin.CallbacksSpec, pulumirpc.Callbacks_ServiceDesc)
}

// checkSpec compares a generated service with the one in Pulumi's SDK.
func checkSpec[T any](t *testing.T, spec *goplugin.Spec[T], theirs grpc.ServiceDesc) {
	t.Helper()
	harness.Equal(t, "service", spec.Service, theirs.ServiceName)
	harness.Equal(t, spec.Service+"'s methods", len(spec.Methods), len(theirs.Methods)+len(theirs.Streams))
	harness.Equal(t, spec.Service+"'s preset", spec.Protocol.Preset, goplugin.PresetPulumi)
}
