package serve

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/broker"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/schema"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// newGRPCServer serves the protocol's own services beside the application's.
func (s *server) newGRPCServer() *grpc.Server {
	grpcServer := s.dispatcher.NewServer(s.transport, true)
	// An application's own health or reflection service wins.
	registrar := conn.RegistrarFunc(func(desc *grpc.ServiceDesc, impl any) {
		if !s.plan.services.Has(desc.ServiceName) {
			grpcServer.RegisterService(desc, impl)
		}
	})
	healthServer := health.NewServer()
	healthServer.SetServingStatus(wire.HealthService, grpc_health_v1.HealthCheckResponse_SERVING)
	grpc_health_v1.RegisterHealthServer(registrar, healthServer)
	grpc_reflection_v1.RegisterServerReflectionServer(registrar, reflection.NewServerV1(reflection.ServerOptions{Services: s.plan.services}))

	wire.RegisterUnary(registrar, wire.MethodHello, append(s.dispatcher.ControlMethods(),
		wire.Unary(wire.MethodHello, s.hello),
		wire.Unary(wire.MethodStart, func(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
			return new(emptypb.Empty), s.start()
		}),
		wire.Unary(wire.MethodCountHandles, func(context.Context, *emptypb.Empty) (*wire.HandleCount, error) {
			return &wire.HandleCount{Live: s.handles.Count()}, nil
		}),
		wire.Unary(wire.MethodDrain, func(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
			s.endpoint.Notice().Give()
			return new(emptypb.Empty), nil
		}),
		wire.Unary(wire.MethodStacks, func(_ context.Context, request *wire.StacksRequest) (*wire.Stacks, error) {
			text := make([]byte, min(int(request.GetSize()), s.transport.MaxMessage/2))
			return &wire.Stacks{Text: text[:runtime.Stack(text, true)]}, nil
		}),
		wire.Unary(wire.MethodReadSchema, func(_ context.Context, request *wire.SchemaRequest) (*wire.SchemaPart, error) {
			return schema.Read(request), nil
		}),
	)...)
	if !s.config.Endpoint.NoLane {
		wire.RegisterStream(registrar, wire.MethodLanes, func(stream grpc.ServerStream) error { return s.dispatcher.ServeLanes(s.serving, stream) })
	}
	if !s.plan.traits().SideServices {
		return grpcServer
	}
	wire.RegisterUnary(registrar, wire.MethodShutdown, wire.Unary(wire.MethodShutdown, func(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
		s.dismiss()
		return new(emptypb.Empty), nil
	}))
	wire.RegisterStream(registrar, wire.MethodStdio, func(stream grpc.ServerStream) error { return s.stdio.serve(s.serving, stream) })
	wire.RegisterStream(registrar, wire.MethodBroker, s.serveBroker)
	return grpcServer
}

// prepareHello does what would make the first Hello slow, while the host connects. It computes the
// digests, and has protobuf build its tables for the greeting's messages.
func (s *server) prepareHello() {
	greeting := s.endpoint.Greeting(s.plan.services)
	greeting.Address = new(wire.Address)
	greeting.Schemas = schema.Digests(slices.Concat(s.plan.services.Names(), s.config.Required))
	proto.Size(greeting)
}

// hello makes the caller this plugin's host.
func (s *server) hello(_ context.Context, hello *wire.Hello) (*wire.Hello, error) {
	for _, required := range s.config.Required {
		if !slices.ContainsFunc(hello.GetServices(), func(s *wire.Service) bool { return s.GetName() == required }) {
			return nil, status.Errorf(codes.FailedPrecondition, "it requires the host service %s; pass a binding to goplugin.WithHostServices", required)
		}
	}
	host := s.newHost()
	host.Introduce(hello)
	early := hello.GetAddress().GetNetwork() == "unix"
	if err := s.dialHost(host, hello.GetAddress(), early); err != nil {
		host.Close(err)
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	s.handles.EndAll()
	s.endpoint.Notice().Revoke()
	s.host.Swap(host).Close(errors.New("another host has attached"))

	reply := s.endpoint.Greeting(s.plan.services)
	services := s.plan.services.Names()
	for _, service := range hello.GetServices() {
		services = append(services, service.GetName())
	}
	reply.Schemas = schema.Digests(services)
	reply.NeedsStart = len(s.config.StartHooks) > 0
	if !reply.GetNeedsStart() {
		return reply, s.start()
	}
	return reply, nil
}

func (s *server) serveBroker(stream grpc.ServerStream) error {
	select {
	case <-wait.Go(func() { broker.Of(s.Latest()).Serve(stream) }):
	case <-s.serving.Done():
	}
	return nil
}
