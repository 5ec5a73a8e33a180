// This provider is built on Pulumi's SDK, and has none of goplugin. It reports on stderr how it is stopped.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync/atomic"

	"github.com/pulumi/pulumi/sdk/v3/go/common/diag"
	"github.com/pulumi/pulumi/sdk/v3/go/common/resource"
	"github.com/pulumi/pulumi/sdk/v3/go/pulumi/provider"
	pulumirpc "github.com/pulumi/pulumi/sdk/v3/proto/go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

func main() {
	err := provider.Main("sdk", func(engine *provider.HostClient) (pulumirpc.ResourceProviderServer, error) {
		s := new(server)
		s.engine.Store(engine)
		return s, nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprintln(os.Stderr, "interrupted") // Main returns on SIGINT.
}

type server struct {
	pulumirpc.UnimplementedResourceProviderServer
	// engine is nil until Attach, if the provider was started with no argument.
	engine atomic.Pointer[provider.HostClient]
}

func (s *server) Handshake(_ context.Context, req *pulumirpc.ProviderHandshakeRequest) (*pulumirpc.ProviderHandshakeResponse, error) {
	if target := s.engine.Load().EngineConn().Target(); req.GetEngineAddress() != target {
		return nil, fmt.Errorf("the handshake names the engine at %q, but it was at %q", req.GetEngineAddress(), target)
	}
	return &pulumirpc.ProviderHandshakeResponse{AcceptSecrets: true}, nil
}

func (s *server) Attach(_ context.Context, req *pulumirpc.PluginAttach) (*emptypb.Empty, error) {
	engine, err := provider.NewHostClient(req.GetAddress())
	s.engine.Store(engine)
	return new(emptypb.Empty), err
}

func (*server) GetPluginInfo(context.Context, *emptypb.Empty) (*pulumirpc.PluginInfo, error) {
	return &pulumirpc.PluginInfo{Version: "1.2.3"}, nil
}

func (*server) GetSchema(context.Context, *pulumirpc.GetSchemaRequest) (*pulumirpc.GetSchemaResponse, error) {
	return &pulumirpc.GetSchemaResponse{Schema: `{"name":"sdk"}`}, nil
}

func (*server) Check(_ context.Context, req *pulumirpc.CheckRequest) (*pulumirpc.CheckResponse, error) {
	resp := &pulumirpc.CheckResponse{Inputs: req.GetNews()}
	if req.GetNews().GetFields()["color"] == nil {
		resp.Failures = []*pulumirpc.CheckFailure{{Property: "color", Reason: "is required"}}
	}
	return resp, nil
}

func (s *server) Create(ctx context.Context, req *pulumirpc.CreateRequest) (*pulumirpc.CreateResponse, error) {
	engine := s.engine.Load()
	// The SDK checks the engine's health every five minutes, and exits on any error but Unimplemented.
	_, err := grpc_health_v1.NewHealthClient(engine.EngineConn()).Check(ctx, new(grpc_health_v1.HealthCheckRequest))
	if err != nil && status.Code(err) != codes.Unimplemented {
		return nil, err
	}
	color := req.GetProperties().GetFields()["color"].GetStringValue()
	if err := engine.Log(ctx, diag.Warning, resource.URN(req.GetUrn()), "painting it "+color); err != nil {
		return nil, err
	}
	return &pulumirpc.CreateResponse{Id: color + "-1", Properties: req.GetProperties()}, nil
}

func (*server) Cancel(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
	fmt.Fprintln(os.Stderr, "cancelled")
	return new(emptypb.Empty), nil
}
