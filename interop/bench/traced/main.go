// The benchmark's plugin with tracing, on the library of whichever host has started it.
package main

import (
	"context"
	"os"

	"github.com/hashicorp/go-plugin"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
	"github.com/goplugin/goplugin/interop/bench/gen/bench/v1/benchv1plugin"
	"github.com/goplugin/goplugin/interop/bench/stock"
	"github.com/goplugin/goplugin/interop/bench/tracing"
)

func main() {
	handler := otelgrpc.NewServerHandler(tracing.Options()...)
	if os.Getenv("GOPLUGIN_HOST") != "" {
		benchv1plugin.ServeBench(bench{}, goplugin.WithMiddleware(goplugin.Middleware{ServerStats: handler}))
		return
	}
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: stock.Handshake, Plugins: stock.Plugins,
		GRPCServer: func(opts []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(opts, grpc.StatsHandler(handler))...)
		},
	})
}

type bench struct {
	benchv1plugin.UnimplementedBench
}

func (bench) Echo(_ context.Context, req *benchv1.Data) (*benchv1.Data, error) { return req, nil }
