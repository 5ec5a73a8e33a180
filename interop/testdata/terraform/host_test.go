package terraform_test

// These tests run real providers under our host.

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/interop/gen/tfplugin6"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

func launch(t *testing.T, path string, opts ...goplugin.LaunchOption) (calls, *goplugin.Plugin) {
	t.Helper()
	c, p, err := protocols().Launch(t.Context(), path, append(opts, goplugin.WithLogger(slog.New(slog.NewTextHandler(t.Output(), nil))))...)
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, p.Close()) })
	return c, p
}

// security is "tls" or "insecure". Our host's TLS is always mutual.
func security(t *testing.T, p *goplugin.Plugin) string {
	t.Helper()
	var server peer.Peer
	_, err := grpc_health_v1.NewHealthClient(p).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "plugin"}, grpc.Peer(&server))
	harness.Must(t, err)
	return server.AuthInfo.AuthType()
}

func checkFrameworkFile(t *testing.T, c calls) {
	t.Helper()
	s := newSession(t, c, "framework_file")
	harness.Equal(t, "attributes in the schema", len(s.attributes), 3)

	invalid, err := s.validate(t.Context(), &tfplugin6.ValidateResourceConfig_Request{TypeName: s.typeName, Config: jsonValue(`{"content":""}`)})
	harness.Must(t, err)
	harness.Contains(t, fmt.Sprint(invalid.GetDiagnostics()), "Missing Configuration for Required Attribute")

	path := filepath.Join(t.TempDir(), "file")
	planned, state := s.create(t, fmt.Sprintf(`{"path":%q,"content":"hello"}`, path))
	harness.Equal(t, "planned size", s.attribute(t, planned, "size"), "unknown")
	harness.Equal(t, "applied size", s.attribute(t, state, "size"), "5")
	content, err := os.ReadFile(path)
	harness.Must(t, err)
	harness.Equal(t, "content", string(content), "hello")

	harness.Must(t, os.WriteFile(path, []byte("drifted"), 0o600))
	read, err := s.read(t.Context(), &tfplugin6.ReadResource_Request{TypeName: s.typeName, CurrentState: state})
	check(t, read, err)
	harness.Equal(t, "content when read", s.attribute(t, read.GetNewState(), "content"), "drifted")
}

func TestFrameworkProvider(t *testing.T) {
	path := harness.Peer(t, "terraform-provider-framework")
	for _, version := range []int{5, 6} {
		t.Run(fmt.Sprint("protocol ", version), func(t *testing.T) {
			harness.Sandbox(t)
			c, p := launch(t, path, goplugin.WithArgs("-protocol", strconv.Itoa(version)))
			harness.Equal(t, "version", p.Version(), version)
			harness.Equal(t, "security", security(t, p), "tls")
			checkFrameworkFile(t, c)
		})
	}
}

func TestReleasedRandomProvider(t *testing.T) {
	path := harness.Installed(t, "terraform-provider-random")
	harness.Sandbox(t)
	c, p := launch(t, path)
	harness.Equal(t, "security", security(t, p), "tls")

	s := newSession(t, c, "random_integer")
	planned, state := s.create(t, `{"min":100,"max":199}`)
	harness.Equal(t, "planned result", s.attribute(t, planned, "result"), "unknown")
	result, err := strconv.Atoi(s.attribute(t, state, "result"))
	harness.Must(t, err)
	harness.Equal(t, "the result's hundreds", result/100, 1)
}

func TestOurHostAttachesToFrameworkProvider(t *testing.T) {
	path := harness.Peer(t, "terraform-provider-framework")
	for _, version := range []int{5, 6} {
		t.Run(fmt.Sprint("protocol ", version), func(t *testing.T) {
			harness.Sandbox(t)
			cmd := harness.Command(path, "TF_LOG_SDK=off")
			cmd.Args = append(cmd.Args, "-debug", "-protocol", strconv.Itoa(version))
			process := harness.Start(t, cmd)
			t.Setenv("TF_REATTACH_PROVIDERS", process.AwaitVariable(t, "TF_REATTACH_PROVIDERS"))
			for range 2 { // Close must leave the provider running for the second host.
				c, p := launch(t, "/nowhere/terraform-provider-framework_v1.0.0", goplugin.WithAttachFromEnv())
				harness.Equal(t, "pid", p.PID(), process.Pid)
				harness.Equal(t, "version", p.Version(), version)
				checkFrameworkFile(t, c)
				harness.Must(t, p.Close())
			}
			process.Interrupt(t)
		})
	}
}
