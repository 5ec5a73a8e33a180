package terraform_test

// These tests run providers from 2019 and 2020 under our host.

import (
	"crypto/tls"
	"errors"
	"fmt"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/interop/gen/tfplugin6/tfplugin6plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

func tlsVersion(t *testing.T, p *goplugin.Plugin) string {
	t.Helper()
	var server peer.Peer
	_, err := grpc_health_v1.NewHealthClient(p).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "plugin"}, grpc.Peer(&server))
	harness.Must(t, err)
	info, _ := server.AuthInfo.(credentials.TLSInfo)
	return tls.VersionName(info.State.Version)
}

func TestProviderWithOnlyTLS12(t *testing.T) {
	path := harness.Installed(t, "terraform-provider-null_v2.1.2")
	harness.Sandbox(t)
	c, p := launch(t, path)
	harness.Equal(t, "the old provider's TLS", tlsVersion(t, p), "TLS 1.2")
	s := newSession(t, c, "null_resource")
	planned, state := s.create(t, "{}")
	harness.Equal(t, "planned id", s.attribute(t, planned, "id"), "unknown")
	harness.Differs(t, "applied id", s.attribute(t, state, "id"), "unknown")

	_, p = launch(t, harness.Self(t), goplugin.WithEnv(asProvider+"=1"))
	harness.Equal(t, "our provider's TLS", tlsVersion(t, p), "TLS 1.3")
}

// The provider serves protocol 4 by net/rpc, and protocol 5 by gRPC.
func TestProviderWithNetRPCAndGRPC(t *testing.T) {
	path := harness.Installed(t, "terraform-provider-random_v2.2.1")
	harness.Sandbox(t)
	c, p := launch(t, path)
	harness.Equal(t, "version", p.Version(), 5)
	s := newSession(t, c, "random_integer")
	_, state := s.create(t, `{"min":7,"max":8}`)
	if result := s.attribute(t, state, "result"); result != "7" && result != "8" {
		t.Errorf("the random integer is %q, want 7 or 8", result)
	}

	// The provider ignores the host's socket directory, and has no chance to clean up when it is refused.
	elsewhere := goplugin.WithEnv("TMPDIR=" + t.TempDir())
	_, _, err := tfplugin6plugin.LaunchProvider(t.Context(), path, elsewhere)
	mismatch, ok := errors.AsType[*goplugin.VersionError](err)
	if !ok || errors.Is(err, goplugin.ErrNetRPC) {
		t.Fatalf("a host of protocol 6 got %v, want a VersionError and not ErrNetRPC", err)
	}
	harness.Equal(t, "the host's and the provider's versions", fmt.Sprint(mismatch.HostVersions, mismatch.PluginVersions), "[6] [4]")

	four := tfplugin6plugin.ProviderSpec.Protocol
	four.Version = 4
	_, err = goplugin.Launch(t.Context(), path, goplugin.Accept(four), elsewhere)
	harness.Is(t, "launching at protocol 4", err, goplugin.ErrNetRPC)
}
