package goplugin

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/goplugin/goplugin/internal/runtime/conn"
)

// Middleware is a set of gRPC interceptors and stats handlers, any of which may be
// nil. The client fields see the calls that this side makes, and the server fields
// the calls that it serves. None sees the protocol's own calls.
//
// A client interceptor runs once for each call, however many processes the call
// waits for, and sees this package's errors. Its *grpc.ClientConn is a closed
// stand-in, of use only for its Target.
type Middleware struct {
	UnaryClient  grpc.UnaryClientInterceptor
	StreamClient grpc.StreamClientInterceptor
	ClientStats  stats.Handler
	UnaryServer  grpc.UnaryServerInterceptor
	StreamServer grpc.StreamServerInterceptor
	ServerStats  stats.Handler
}

// WithMiddleware adds middleware. The first that is added is the outermost.
func WithMiddleware(middleware Middleware) Option {
	return commonOption(func(c *commonConfig) { c.middleware = append(c.middleware, conn.Middleware(middleware)) })
}
