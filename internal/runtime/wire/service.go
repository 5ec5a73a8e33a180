package wire

import (
	"context"
	"net"

	"google.golang.org/grpc"
)

// Unary describes a protocol method. Interceptors do not see it.
func Unary[Req, Resp any](path string, handle func(context.Context, *Req) (*Resp, error)) grpc.MethodDesc {
	_, name := Split(path)
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			req := new(Req)
			if err := decode(req); err != nil {
				return nil, err
			}
			return handle(ctx, req)
		},
	}
}

// RegisterUnary registers methods of the service that path belongs to.
func RegisterUnary(r grpc.ServiceRegistrar, path string, methods ...grpc.MethodDesc) {
	service, _ := Split(path)
	r.RegisterService(&grpc.ServiceDesc{ServiceName: service, Methods: methods}, nil)
}

// RegisterStream registers a service that has one streaming method.
func RegisterStream(r grpc.ServiceRegistrar, path string, handle func(grpc.ServerStream) error) {
	service, name := Split(path)
	r.RegisterService(&grpc.ServiceDesc{ServiceName: service, Streams: []grpc.StreamDesc{{
		StreamName: name, ClientStreams: true, ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error { return handle(stream) },
	}}}, nil)
}

// AddressOf returns a listener's address as a message.
func AddressOf(addr net.Addr) *Address {
	return &Address{Network: addr.Network(), Address: addr.String()}
}
