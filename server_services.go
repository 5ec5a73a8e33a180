package goplugin

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// newGRPCServer serves the protocol's own services beside the application's.
func (s *server) newGRPCServer() *grpc.Server {
	grpcServer := s.dispatcher.newServer(s.config, true)
	// An application's own health or reflection service wins.
	registrar := registrarFunc(func(desc *grpc.ServiceDesc, impl any) {
		if _, taken := s.plan.services.services[desc.ServiceName]; !taken {
			grpcServer.RegisterService(desc, impl)
		}
	})
	healthServer := health.NewServer()
	healthServer.SetServingStatus(wire.HealthService, grpc_health_v1.HealthCheckResponse_SERVING)
	grpc_health_v1.RegisterHealthServer(registrar, healthServer)
	grpc_reflection_v1.RegisterServerReflectionServer(registrar, reflection.NewServerV1(reflection.ServerOptions{Services: s.plan.services}))

	wire.RegisterUnary(registrar, wire.MethodHello, append(s.dispatcher.handleMethods(),
		wire.Unary(wire.MethodHello, s.hello),
		wire.Unary(wire.MethodStart, func(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
			return new(emptypb.Empty), s.start()
		}),
	)...)
	if s.servesLanes() {
		lanes := lane.Server{Place: s.place, Config: s.config, Serves: s.dispatcher.servesUnary, Handle: s.dispatcher.unary}
		wire.RegisterStream(registrar, wire.MethodLanes, func(stream grpc.ServerStream) error { return lanes.Serve(s.serving, stream) })
	}
	if !s.plan.protocol.traits().SideServices {
		return grpcServer
	}
	wire.RegisterUnary(registrar, wire.MethodShutdown, wire.Unary(wire.MethodShutdown, func(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
		s.stopNow()
		return new(emptypb.Empty), nil
	}))
	wire.RegisterStream(registrar, wire.MethodStdio, func(stream grpc.ServerStream) error { return s.stdio.serve(s.serving, stream) })
	wire.RegisterStream(registrar, wire.MethodBroker, s.serveBroker)
	return grpcServer
}

// GetServiceInfo lists the application's services for reflection, which reads only the names.
func (s *serviceSet) GetServiceInfo() map[string]grpc.ServiceInfo {
	info := map[string]grpc.ServiceInfo{}
	for name := range s.services {
		info[name] = grpc.ServiceInfo{}
	}
	return info
}

// servesLanes is false if there is a stats handler, which a lane would bypass.
func (s *server) servesLanes() bool { return !s.noLane && len(s.config.ServerStats) == 0 }

// hello makes the caller this plugin's host.
func (s *server) hello(_ context.Context, hello *wire.Hello) (*wire.Hello, error) {
	for _, required := range s.required {
		if !slices.ContainsFunc(hello.GetServices(), func(s *wire.Service) bool { return s.GetName() == required }) {
			return nil, status.Errorf(codes.FailedPrecondition, "it requires the host service %s; pass a binding to goplugin.WithHostServices", required)
		}
	}
	host := s.newHost()
	host.hello.Store(hello)
	if err := host.dialHost(hello.GetAddress()); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	s.endpoint.handles.End(func(uint64) bool { return true })
	s.current.Swap(host).close(errors.New("another host has attached"))

	reply := s.endpoint.introduce(s.plan.services)
	if s.servesLanes() {
		reply.LaneVersions = []uint32{lane.Version}
	}
	if reply.NeedsStart = len(s.startHooks) > 0; !reply.GetNeedsStart() {
		return reply, s.start()
	}
	return reply, nil
}

func (s *server) serveBroker(stream grpc.ServerStream) error {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = s.latest().numeric.Run(stream.Context(), stream) // A host may come back with another stream.
	}()
	select {
	case <-ended:
	case <-s.serving.Done():
	}
	return nil
}
