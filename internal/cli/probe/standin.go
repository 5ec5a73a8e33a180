package probe

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// standIns serves the host services that the plugin requires, with no methods but
// those that the user has a reply for.
func (p *Plugin) standIns() goplugin.Binding {
	methods := map[string][]grpc.MethodDesc{}
	if p.Description != nil {
		for _, service := range p.Description.Requires {
			methods[service] = nil
		}
	}
	for path, reply := range p.Replies {
		service, method := wire.Split(path)
		handler := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			if err := decode(new(emptypb.Empty)); err != nil {
				return nil, err
			}
			message, err := p.cannedReply(ctx, service, method, reply)
			if err != nil {
				return nil, status.Errorf(codes.FailedPrecondition, "--host-reply %s: %v", path, err)
			}
			return message, nil
		}
		methods[service] = append(methods[service], grpc.MethodDesc{MethodName: method, Handler: handler})
	}
	return goplugin.BindGRPC(func(registrar grpc.ServiceRegistrar) {
		for service, methods := range methods {
			registrar.RegisterService(&grpc.ServiceDesc{ServiceName: service, Methods: methods}, struct{}{})
		}
	})
}

// cannedReply reads a reply as the type that the method returns. The descriptor set may
// have that type. Otherwise the calling plugin does, because its client of the host needs it.
func (p *Plugin) cannedReply(ctx context.Context, service, method, reply string) (proto.Message, error) {
	schema := p.Schema(ctx, goplugin.Caller(ctx))
	descriptor, err := schema.Service(service)
	if err != nil && p.DescriptorSet != nil {
		schema = Reflect(ctx, goplugin.Caller(ctx))
		if reflected, reflectErr := schema.Service(service); reflectErr == nil {
			descriptor, err = reflected, nil
		}
	}
	if err != nil {
		return nil, err
	}
	for _, m := range Methods(descriptor) {
		if string(m.Name()) == method {
			return schema.Decode(m.Output(), []byte(reply))
		}
	}
	return nil, fmt.Errorf("%s has no method %s", service, method)
}
