// Package transport opens local sockets and configures gRPC for them.
package transport

import (
	"context"
	"crypto/tls"
	"math"
	"net"
	"runtime"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/experimental"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// StreamWindow is how far the sender of a stream may be ahead of its receiver. Fixed windows
	// spare the pings with which gRPC measures a network.
	StreamWindow = 4 << 20
	connWindow   = 16 << 20
	// MaxCallbackConns bounds the connections to a server for calls back.
	MaxCallbackConns = 16
)

// Config is what both ends of a connection need.
type Config struct {
	// TLS is nil for plaintext.
	TLS                      *tls.Config
	MaxMessage               int
	ClientStats, ServerStats Stats
	// Dial, if it is set, replaces [Dial] for the addresses that the other side names.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Budget, if it is set, bounds what the other side can make this side hold.
	Budget *memory.Budget
	// Overrun is called when the other side has gone past Budget with data that cannot be refused.
	Overrun func()
}

// Codec returns the codec for the application's messages.
func (c Config) Codec() codec.Codec {
	return codec.Codec{Format: codec.Registered(""), Budget: c.Budget}
}

// OwnCodec returns the call option for a call that carries the runtime's own messages.
func (c Config) OwnCodec() grpc.CallOption { return grpc.ForceCodecV2(codec.Codec{Budget: c.Budget}) }

// Connect dials an address that the other side has named.
func (c Config) Connect(ctx context.Context, network, address string) (net.Conn, error) {
	if c.Dial != nil {
		return c.Dial(ctx, network, address)
	}
	return Dial(ctx, network, address)
}

// NewServer returns a server with no services: a plugin's main one, or else one for calls back.
// Its codec is plain protobuf, except for a message that a handler wraps in a [codec.Message].
func (c Config) NewServer(main bool, extra ...grpc.ServerOption) *grpc.Server {
	opts := []grpc.ServerOption{
		grpc.Creds(c.credentials(c.TLS, nil)),
		grpc.ForceServerCodecV2(codec.Codec{Budget: c.Budget}),
		experimental.BufferPool(memory.Pool),
		grpc.MaxRecvMsgSize(c.MaxRequest()),
		grpc.MaxSendMsgSize(c.MaxMessage),
		grpc.MaxHeaderListSize(uint32(c.Budget.MaxHeader())),
		grpc.StaticStreamWindowSize(StreamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.WriteBufferSize(batchSize),
	}
	if main {
		// A worker keeps its grown stack. When all are taken, gRPC starts goroutines.
		opts = append(opts, grpc.NumStreamWorkers(uint32(min(2*runtime.GOMAXPROCS(0), 16))))
	} else {
		opts = append(opts, grpc.ConnectionTimeout(handshakeTimeout))
	}
	if c.Budget != nil {
		opts = append(opts, c.budgetOptions()...)
	}
	if c.ServerStats != nil {
		opts = append(opts, grpc.StatsHandler(c.ServerStats))
	}
	return grpc.NewServer(append(opts, extra...)...)
}

// budgetOptions keeps a server's calls within the budget.
func (c Config) budgetOptions() []grpc.ServerOption {
	// The limit on streams bounds those whose replies the other side never reads. It is more than
	// the budget admits, because at the limit gRPC would make calls wait, and stop reading.
	streams := min(c.Budget.Limit()/memory.CallCost+MaxCallbackConns, math.MaxInt32)
	opts := []grpc.ServerOption{
		grpc.InTapHandle(admit),
		grpc.MaxConcurrentStreams(uint32(streams)),
		grpc.StaticStreamWindowSize(int32(c.Budget.Window())),
	}
	// Many libraries, such as OpenTelemetry's exporters, register gzip for the whole program.
	gzip := encoding.GetCompressor("gzip")
	if gzip != nil {
		inTurn := &decompressor{compressor: gzip, limit: c.MaxRequest()}
		opts = append(opts, grpc.RPCDecompressor(inTurn)) //nolint:staticcheck // Its successor is global.
	}
	return opts
}

// NewClient returns a client that connects on its first call. It calls lost, before any call fails
// for that reason, when it cannot connect or the peer hangs up.
func (c Config) NewClient(network, address string, lost func()) (*grpc.ClientConn, error) {
	calls := &clientCalls{own: c.OwnCodec(), application: grpc.ForceCodecV2(c.Codec())}
	opts := []grpc.DialOption{
		grpc.WithTransportCredentials(c.credentials(c.clientTLS(), lost)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := c.Connect(ctx, network, address)
			if err != nil {
				lost()
				return nil, err
			}
			return &backlogConn{Conn: conn, stall: &calls.stall}, nil
		}),
		grpc.WithUnaryInterceptor(calls.invoke),
		grpc.WithStreamInterceptor(calls.newStream),
		experimental.WithBufferPool(memory.Pool),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(c.MaxReply()), grpc.MaxCallSendMsgSize(c.MaxMessage)),
		grpc.WithMaxHeaderListSize(uint32(c.Budget.MaxHeader())),
		grpc.WithStaticStreamWindowSize(StreamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
		grpc.WithWriteBufferSize(batchSize),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableServiceConfig(),
	}
	if c.ClientStats != nil {
		opts = append(opts, grpc.WithStatsHandler(c.ClientStats))
	}
	return grpc.NewClient("passthrough:///localhost", opts...)
}

// clientCalls gives each call of a client its codec, and holds the call back during a stall.
type clientCalls struct {
	stall            stall
	own, application grpc.CallOption
}

func (c *clientCalls) invoke(
	ctx context.Context, method string, req, reply any,
	cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	err := c.stall.wait(ctx)
	if err != nil {
		return err
	}
	return next(ctx, method, req, reply, cc, c.withCodec(method, opts)...)
}

func (c *clientCalls) newStream(
	ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string,
	next grpc.Streamer, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	err := c.stall.wait(ctx)
	if err != nil {
		return nil, err
	}
	return next(ctx, desc, cc, method, c.withCodec(method, opts)...)
}

// withCodec puts the codec first, so that a codec among the caller's options wins.
func (c *clientCalls) withCodec(method string, opts []grpc.CallOption) []grpc.CallOption {
	for _, opt := range opts {
		if subtype, ok := opt.(grpc.ContentSubtypeCallOption); ok && subtype.ContentSubtype != "proto" {
			return opts // gRPC looks the subtype's codec up only if no codec is forced.
		}
	}
	if wire.IsInternal(method) {
		return append([]grpc.CallOption{c.own}, opts...)
	}
	return append([]grpc.CallOption{c.application}, opts...)
}
