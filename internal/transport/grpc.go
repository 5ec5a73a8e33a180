// Package transport opens local sockets and configures gRPC for them.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"runtime"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/stats"
)

const (
	// Fixed windows spare the pings with which gRPC measures a network.
	streamWindow = 1 << 20
	connWindow   = 16 << 20
	// MaxHeaderSize bounds a call's headers, and its trailers with the status.
	MaxHeaderSize = 16 << 20
	// MaxCallbacks and MaxCallbackConns bound what a plugin can make its host run at once. More wait.
	MaxCallbacks     = 4096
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

// ClientTLS is nil for plaintext.
func (c Config) ClientTLS() *tls.Config {
	config := c.TLS.Clone()
	if config != nil {
		// Every TLS 1.3 server has P-256. In Go it is faster than X25519, and its code is already paged in.
		config.CurvePreferences = []tls.CurveID{tls.CurveP256}
	}
	return config
}

func newCredentials(config *tls.Config) credentials.TransportCredentials {
	if config == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(config)
}

// NewServer returns a server with no services: a plugin's main one, or else one for calls back.
func (c Config) NewServer(main bool, extra ...grpc.ServerOption) *grpc.Server {
	opts := []grpc.ServerOption{
		grpc.Creds(newCredentials(c.TLS)),
		grpc.MaxRecvMsgSize(c.MaxMessage),
		grpc.MaxSendMsgSize(c.MaxMessage),
		grpc.MaxHeaderListSize(MaxHeaderSize),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
	}
	if main {
		// A worker keeps its grown stack. When all are taken, gRPC starts goroutines.
		opts = append(opts, grpc.NumStreamWorkers(uint32(min(2*runtime.GOMAXPROCS(0), 16))))
	} else {
		opts = append(opts, grpc.MaxConcurrentStreams(MaxCallbacks))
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
		grpc.WithTransportCredentials(watchedCredentials{newCredentials(c.ClientTLS()), lost}),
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
		grpc.WithIdleTimeout(0),
		grpc.WithDisableServiceConfig(),
	}
	for _, handler := range c.ClientStats {
		opts = append(opts, grpc.WithStatsHandler(applicationStats{handler}))
	}
	return grpc.NewClient("passthrough:///localhost", opts...)
}

// watchedCredentials watches above TLS, since a peer's goodbye is no error below it.
type watchedCredentials struct {
	credentials.TransportCredentials
	lost func()
}

func (c watchedCredentials) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if err != nil {
		c.lost()
		return nil, nil, err
	}
	return &watchedConn{Conn: conn, lost: c.lost}, info, nil
}

func (c watchedCredentials) Clone() credentials.TransportCredentials {
	return watchedCredentials{c.TransportCredentials.Clone(), c.lost}
}

// watchedConn tells a broken connection from a handler that returned Unavailable.
type watchedConn struct {
	net.Conn
	lost func()
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.check(err)
}

func (c *watchedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.check(err)
}

func (c *watchedConn) check(err error) error {
	if err != nil && !errors.Is(err, net.ErrClosed) {
		c.lost()
	}
	return err
}
