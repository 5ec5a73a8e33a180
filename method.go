package goplugin

import (
	"context"
	"time"

	"google.golang.org/grpc"
)

// Method is one RPC of a [Spec]. Generated code makes them.
type Method[T any] struct {
	name     string
	timeout  time.Duration
	describe func(*grpc.ServiceDesc)
}

// WithTimeout sets the deadline of calls whose context has none.
func (m Method[T]) WithTimeout(timeout time.Duration) Method[T] {
	m.timeout = timeout
	return m
}

// UnaryMethod describes an RPC with one request and one response.
func UnaryMethod[T, Req, Resp any](name string, method func(T, context.Context, *Req) (*Resp, error)) Method[T] {
	return Method[T]{name: name, describe: func(desc *grpc.ServiceDesc) {
		path := "/" + desc.ServiceName + "/" + name
		handler := func(impl any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			req := new(Req)
			if err := decode(req); err != nil {
				return nil, err
			}
			if intercept == nil {
				return method(impl.(T), ctx, req)
			}
			info := &grpc.UnaryServerInfo{Server: impl, FullMethod: path}
			return intercept(ctx, req, info, func(ctx context.Context, req any) (any, error) {
				return method(impl.(T), ctx, req.(*Req))
			})
		}
		desc.Methods = append(desc.Methods, grpc.MethodDesc{MethodName: name, Handler: handler})
	}}
}

// ServerStreamMethod describes an RPC with one request and a stream of responses.
func ServerStreamMethod[T, Req, Resp any](name string, method func(T, context.Context, *Req, func(*Resp) error) error) Method[T] {
	return streamMethod(grpc.StreamDesc{StreamName: name, ServerStreams: true}, func(impl T, stream grpc.ServerStream) error {
		req, err := receiver[Req](stream)()
		if err != nil {
			return err
		}
		return method(impl, stream.Context(), req, sender[Resp](stream))
	})
}

// ClientStreamMethod describes an RPC with a stream of requests and one response.
func ClientStreamMethod[T, Req, Resp any](name string, method func(T, context.Context, func() (*Req, error)) (*Resp, error)) Method[T] {
	return streamMethod(grpc.StreamDesc{StreamName: name, ClientStreams: true}, func(impl T, stream grpc.ServerStream) error {
		resp, err := method(impl, stream.Context(), receiver[Req](stream))
		if err != nil {
			return err
		}
		return stream.SendMsg(resp)
	})
}

// BidiStreamMethod describes an RPC with a stream in each direction.
func BidiStreamMethod[T, Req, Resp any](name string, method func(T, context.Context, func() (*Req, error), func(*Resp) error) error) Method[T] {
	return streamMethod(grpc.StreamDesc{StreamName: name, ClientStreams: true, ServerStreams: true}, func(impl T, stream grpc.ServerStream) error {
		return method(impl, stream.Context(), receiver[Req](stream), sender[Resp](stream))
	})
}

func streamMethod[T any](stream grpc.StreamDesc, handle func(T, grpc.ServerStream) error) Method[T] {
	stream.Handler = func(impl any, ss grpc.ServerStream) error { return handle(impl.(T), ss) }
	return Method[T]{name: stream.StreamName, describe: func(desc *grpc.ServiceDesc) {
		desc.Streams = append(desc.Streams, stream)
	}}
}

// messageStream is either end of a stream.
type messageStream interface {
	SendMsg(m any) error
	RecvMsg(m any) error
}

func receiver[M any](stream messageStream) func() (*M, error) {
	return func() (*M, error) {
		message := new(M)
		if err := stream.RecvMsg(message); err != nil {
			return nil, asRemote(err)
		}
		return message, nil
	}
}

func sender[M any](stream messageStream) func(*M) error {
	return func(message *M) error { return asRemote(stream.SendMsg(message)) }
}
