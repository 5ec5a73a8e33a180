// Package middleware chains a side's gRPC interceptors, which gRPC does only inside its own clients
// and servers.
package middleware

import (
	"context"
	"net/url"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/stats"
)

// Set has the fields of goplugin.Middleware.
type Set struct {
	UnaryClient  grpc.UnaryClientInterceptor
	StreamClient grpc.StreamClientInterceptor
	ClientStats  stats.Handler
	UnaryServer  grpc.UnaryServerInterceptor
	StreamServer grpc.StreamServerInterceptor
	ServerStats  stats.Handler
}

// Chain is several sets as one. A field is nil if no set has it.
type Chain struct {
	UnaryClient              grpc.UnaryClientInterceptor
	StreamClient             grpc.StreamClientInterceptor
	UnaryServer              grpc.UnaryServerInterceptor
	StreamServer             grpc.StreamServerInterceptor
	ClientStats, ServerStats []stats.Handler
	// StandIn is a closed connection to give to client interceptors, which commonly call Target.
	StandIn *grpc.ClientConn
}

// NewChain makes the first set the outermost. Interceptors see target as the other side's name.
func NewChain(sets []Set, target string) Chain {
	var c Chain
	for _, set := range slices.Backward(sets) {
		c.UnaryClient = chainUnaryClient(set.UnaryClient, c.UnaryClient)
		c.StreamClient = chainStreamClient(set.StreamClient, c.StreamClient)
		c.UnaryServer = chainUnaryServer(set.UnaryServer, c.UnaryServer)
		c.StreamServer = chainStreamServer(set.StreamServer, c.StreamServer)
		if set.ClientStats != nil {
			c.ClientStats = slices.Insert(c.ClientStats, 0, set.ClientStats)
		}
		if set.ServerStats != nil {
			c.ServerStats = slices.Insert(c.ServerStats, 0, set.ServerStats)
		}
	}
	if c.UnaryClient != nil || c.StreamClient != nil {
		c.StandIn = closedConn(target)
	}
	return c
}

func closedConn(target string) *grpc.ClientConn {
	plaintext := grpc.WithTransportCredentials(insecure.NewCredentials())
	conn, err := grpc.NewClient("passthrough:///"+url.PathEscape(target), plaintext)
	if err != nil {
		return nil
	}
	_ = conn.Close() // It fails only for a connection that is closed already.
	return conn
}

func chainUnaryClient(outer, inner grpc.UnaryClientInterceptor) grpc.UnaryClientInterceptor {
	if outer == nil {
		return inner
	}
	if inner == nil {
		return outer
	}
	return func(
		ctx context.Context, method string, req, reply any,
		cc *grpc.ClientConn, last grpc.UnaryInvoker, opts ...grpc.CallOption,
	) error {
		next := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, opts ...grpc.CallOption) error {
			return inner(ctx, method, req, reply, cc, last, opts...)
		}
		return outer(ctx, method, req, reply, cc, next, opts...)
	}
}

func chainStreamClient(outer, inner grpc.StreamClientInterceptor) grpc.StreamClientInterceptor {
	if outer == nil {
		return inner
	}
	if inner == nil {
		return outer
	}
	return func(
		ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn,
		method string, last grpc.Streamer, opts ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		next := func(
			ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, opts ...grpc.CallOption,
		) (grpc.ClientStream, error) {
			return inner(ctx, desc, cc, method, last, opts...)
		}
		return outer(ctx, desc, cc, method, next, opts...)
	}
}

func chainUnaryServer(outer, inner grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	if outer == nil {
		return inner
	}
	if inner == nil {
		return outer
	}
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, last grpc.UnaryHandler) (any, error) {
		next := func(ctx context.Context, req any) (any, error) { return inner(ctx, req, info, last) }
		return outer(ctx, req, info, next)
	}
}

func chainStreamServer(outer, inner grpc.StreamServerInterceptor) grpc.StreamServerInterceptor {
	if outer == nil {
		return inner
	}
	if inner == nil {
		return outer
	}
	return func(impl any, stream grpc.ServerStream, info *grpc.StreamServerInfo, last grpc.StreamHandler) error {
		next := func(impl any, stream grpc.ServerStream) error { return inner(impl, stream, info, last) }
		return outer(impl, stream, info, next)
	}
}
