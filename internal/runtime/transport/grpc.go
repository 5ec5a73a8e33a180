// Package transport opens local sockets and configures gRPC for them.
package transport

import (
	"context"
	"crypto/tls"
	"net"
	"runtime"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"
)

const (
	// Fixed windows spare the pings with which gRPC measures a network.
	streamWindow = 4 << 20
	connWindow   = 16 << 20
	// MaxHeaderSize bounds a call's headers, and its trailers with the status.
	MaxHeaderSize = 16 << 20
	// maxCallbacks bounds what a plugin can make its host run at once, on each connection. More wait.
	maxCallbacks = 4096
	// MaxCallbackConns bounds those connections.
	MaxCallbackConns = 16
)

// Config is what both ends of a connection need.
type Config struct {
	// TLS is nil for plaintext.
	TLS        *tls.Config
	MaxMessage int
	// The stats handlers see only the application's calls.
	ClientStats, ServerStats []stats.Handler
}

// NewServer returns a server with no services: a plugin's main one, or else one for calls back.
func (c Config) NewServer(main bool, extra ...grpc.ServerOption) *grpc.Server {
	opts := []grpc.ServerOption{
		grpc.Creds(newCredentials(c.TLS, nil)),
		grpc.MaxRecvMsgSize(c.MaxMessage),
		grpc.MaxSendMsgSize(c.MaxMessage),
		grpc.MaxHeaderListSize(MaxHeaderSize),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.WriteBufferSize(batchSize),
	}
	if main {
		// A worker keeps its grown stack. When all are taken, gRPC starts goroutines.
		opts = append(opts, grpc.NumStreamWorkers(uint32(min(2*runtime.GOMAXPROCS(0), 16))))
	} else {
		// Stopping a server waits for its handshakes, so a stalled one must not last.
		opts = append(opts, grpc.MaxConcurrentStreams(maxCallbacks), grpc.ConnectionTimeout(10*time.Second))
	}
	for _, handler := range c.ServerStats {
		opts = append(opts, grpc.StatsHandler(applicationStats{handler}))
	}
	return grpc.NewServer(append(opts, extra...)...)
}

// NewClient returns a client that connects on its first call. It calls lost,
// before any call fails for that reason, when it cannot connect or the peer hangs up.
func (c Config) NewClient(network, address string, lost func()) (*grpc.ClientConn, error) {
	opts := []grpc.DialOption{
		grpc.WithTransportCredentials(newCredentials(c.clientTLS(), lost)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := Dial(ctx, network, address)
			if err != nil {
				lost()
			}
			return conn, err
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(c.MaxMessage), grpc.MaxCallSendMsgSize(c.MaxMessage)),
		grpc.WithMaxHeaderListSize(MaxHeaderSize),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
		grpc.WithWriteBufferSize(batchSize),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableServiceConfig(),
	}
	for _, handler := range c.ClientStats {
		opts = append(opts, grpc.WithStatsHandler(applicationStats{handler}))
	}
	return grpc.NewClient("passthrough:///localhost", opts...)
}
