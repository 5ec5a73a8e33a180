package conn

import (
	"context"
	"net/url"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/stats"
)

// Middleware has the fields of goplugin.Middleware.
type Middleware struct {
	UnaryClient  grpc.UnaryClientInterceptor
	StreamClient grpc.StreamClientInterceptor
	ClientStats  stats.Handler
	UnaryServer  grpc.UnaryServerInterceptor
	StreamServer grpc.StreamServerInterceptor
	ServerStats  stats.Handler
}

// interceptors is a side's middleware, chained. Its fields are nil if there is none.
type interceptors struct {
	unaryClient              grpc.UnaryClientInterceptor
	streamClient             grpc.StreamClientInterceptor
	unaryServer              grpc.UnaryServerInterceptor
	streamServer             grpc.StreamServerInterceptor
	clientStats, serverStats []stats.Handler
	standIn                  *grpc.ClientConn
}

func chainMiddleware(middleware []Middleware, target string) interceptors {
	var c interceptors
	for _, m := range slices.Backward(middleware) {
		c.unaryClient = chainUnaryClient(m.UnaryClient, c.unaryClient)
		c.streamClient = chainStreamClient(m.StreamClient, c.streamClient)
		c.unaryServer = chainUnaryServer(m.UnaryServer, c.unaryServer)
		c.streamServer = chainStreamServer(m.StreamServer, c.streamServer)
		if m.ClientStats != nil {
			c.clientStats = slices.Insert(c.clientStats, 0, m.ClientStats)
		}
		if m.ServerStats != nil {
			c.serverStats = slices.Insert(c.serverStats, 0, m.ServerStats)
		}
	}
	if c.unaryClient != nil || c.streamClient != nil {
		// Interceptors commonly call Target, which a nil connection would not survive.
		conn, err := grpc.NewClient("passthrough:///"+url.PathEscape(target), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err == nil && conn.Close() == nil {
			c.standIn = conn
		}
	}
	return c
}

func chainUnaryClient(outer, inner grpc.UnaryClientInterceptor) grpc.UnaryClientInterceptor {
	if outer == nil {
		return inner
	} else if inner == nil {
		return outer
	}
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, last grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		return outer(ctx, method, req, reply, cc, func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, opts ...grpc.CallOption) error {
			return inner(ctx, method, req, reply, cc, last, opts...)
		}, opts...)
	}
}

func chainStreamClient(outer, inner grpc.StreamClientInterceptor) grpc.StreamClientInterceptor {
	if outer == nil {
		return inner
	} else if inner == nil {
		return outer
	}
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, last grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		return outer(ctx, desc, cc, method, func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return inner(ctx, desc, cc, method, last, opts...)
		}, opts...)
	}
}

func chainUnaryServer(outer, inner grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	if outer == nil {
		return inner
	} else if inner == nil {
		return outer
	}
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, last grpc.UnaryHandler) (any, error) {
		return outer(ctx, req, info, func(ctx context.Context, req any) (any, error) { return inner(ctx, req, info, last) })
	}
}

func chainStreamServer(outer, inner grpc.StreamServerInterceptor) grpc.StreamServerInterceptor {
	if outer == nil {
		return inner
	} else if inner == nil {
		return outer
	}
	return func(impl any, stream grpc.ServerStream, info *grpc.StreamServerInfo, last grpc.StreamHandler) error {
		return outer(impl, stream, info, func(impl any, stream grpc.ServerStream) error { return inner(impl, stream, info, last) })
	}
}
