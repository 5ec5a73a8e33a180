package pulumi_test

// These tests run our converter and our language host.

import (
	"context"
	"os"
	"os/exec"
	"testing"

	pulumirpc "github.com/pulumi/pulumi/sdk/v3/proto/go"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/interop/gen/pulumiplugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

const (
	converterFile = "pulumi-converter-demo"
	languageFile  = "pulumi-language-demo"
)

type converter struct {
	pulumiplugin.UnimplementedConverter
}

func (converter) ConvertState(context.Context, *pulumirpc.ConvertStateRequest) (*pulumirpc.ConvertStateResponse, error) {
	return &pulumirpc.ConvertStateResponse{Resources: []*pulumirpc.ResourceImport{{Name: "door"}}}, nil
}

// language leaves Handshake to the runtime.
type language struct {
	pulumiplugin.UnimplementedLanguageRuntime
}

func (language) GetPluginInfo(context.Context, *emptypb.Empty) (*pulumirpc.PluginInfo, error) {
	return &pulumirpc.PluginInfo{Version: "4.5.6"}, nil
}

func runEngine(t *testing.T, engine string, args ...string) string {
	t.Helper()
	out, err := exec.Command(engine, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("the engine failed: %v\n%s", err, out)
	}
	return string(out)
}

func TestEngineLaunchesOurConverter(t *testing.T) {
	engine := harness.Peer(t, "pulumi-engine")
	harness.Sandbox(t)
	d := installAs(t, converterFile)
	out := runEngine(t, engine, "-converter", "demo")
	harness.Contains(t, out, "converted door")
	harness.Lacks(t, out, "waiting for a host")
	harness.Equal(t, "the converter ran its shutdown hook", d.hasStopped(), true)
}

func TestConverterEndsWithItsHost(t *testing.T) {
	sandbox := harness.Sandbox(t)
	// The shell starts the converter as the engine does, with no arguments.
	host := harness.Start(t, exec.Command("sh", "-c", `"$0" & wait`, installAs(t, converterFile).path))
	host.Output.Await(t, `^\d+\n`)
	harness.Must(t, host.Kill())
	harness.AwaitEmpty(t, sandbox)
}

func TestEngineLaunchesAndAttachesToOurLanguageHost(t *testing.T) {
	engine := harness.Peer(t, "pulumi-engine")
	harness.Sandbox(t)
	d := installAs(t, languageFile)
	harness.Contains(t, runEngine(t, engine, "-language", "demo"), "language version 4.5.6")

	process := harness.Start(t, harness.Command(d.path))
	t.Setenv("PULUMI_DEBUG_LANGUAGES", process.AwaitVariable(t, "PULUMI_DEBUG_LANGUAGES"))
	harness.Must(t, os.Remove(d.path)) // Without the file, a host can succeed only by attaching.
	harness.Contains(t, runEngine(t, engine, "-language", "demo"), "language version 4.5.6")

	client, p, err := pulumiplugin.LaunchLanguageRuntime(t.Context(), d.path, goplugin.WithAttachFromEnv())
	harness.Must(t, err)
	info, err := client.GetPluginInfo(t.Context(), new(emptypb.Empty))
	harness.Equal(t, "the version that our host got", info.GetVersion(), "4.5.6")
	harness.Must(t, err)
	harness.Must(t, p.Close())
	process.Interrupt(t)
}
