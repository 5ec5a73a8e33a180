package goplugin

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"unicode/utf8"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Sentinels gives errors stable names, so that [errors.Is] holds for them across
// the boundary, in both directions. Declare it once beside the errors, and pass it
// as an [Option] on both sides:
//
//	var Errors = goplugin.Sentinels{"store.not_found": ErrNotFound}
//
// A name that the other side does not know still arrives as a message and a code.
type Sentinels map[string]error

func (s Sentinels) codec() fault.Codec { return fault.Codec{Sentinels: s} }

// asRemote decodes an error from a connection that is not a [Peer]. A Peer has decoded its errors already.
func asRemote(err error) error { return Sentinels(nil).codec().Decode(err, fault.Side{}, "") }

// ApplyLaunch makes Sentinels a [LaunchOption].
func (s Sentinels) ApplyLaunch(c *bridge.Launch) { s.apply(&c.Common) }

func (s Sentinels) applyServe(c *serveConfig) { s.apply(&c.Common) }

func (s Sentinels) apply(c *bridge.Common) {
	for name, sentinel := range s {
		switch known, taken := c.Endpoint.Errors.Sentinels[name]; {
		case sentinel == nil || name == "" || !utf8.ValidString(name):
			c.Invalid("sentinel %q needs a name and an error", name)
		case errors.Is(sentinel, io.EOF):
			c.Invalid("sentinel %q is io.EOF, which would read as the clean end of a stream; use an error of your own", name)
		case taken && !errors.Is(known, sentinel):
			c.Invalid("two sentinels are named %q; rename one", name)
		default:
			c.Endpoint.Errors.Sentinels[name] = sentinel
		}
	}
}

// Registrar returns a registrar whose services send these sentinels. It is for
// an ordinary gRPC server, which takes no [Option].
func (s Sentinels) Registrar(registrar grpc.ServiceRegistrar) grpc.ServiceRegistrar {
	codec := s.codec()
	if inner, ok := registrar.(sentinelRegistrar); ok {
		registrar = inner.server
		codec.Sentinels = map[string]error{}
		maps.Copy(codec.Sentinels, inner.codec.Sentinels)
		maps.Copy(codec.Sentinels, s)
	}
	codec.Discreet = !servesHost(registrar)
	return sentinelRegistrar{registrar, codec}
}

type sentinelRegistrar struct {
	server grpc.ServiceRegistrar
	codec  fault.Codec
}

func (r sentinelRegistrar) RegisterService(desc *grpc.ServiceDesc, impl any) {
	unary := func(_ string, next grpc.MethodHandler) grpc.MethodHandler {
		return func(impl any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			var reply any
			err := r.run(ctx, func() (err error) {
				reply, err = next(impl, ctx, decode, intercept)
				return err
			})
			return reply, err
		}
	}
	stream := func(next grpc.StreamHandler) grpc.StreamHandler {
		return func(impl any, ss grpc.ServerStream) error {
			return r.run(ss.Context(), func() error { return next(impl, ss) })
		}
	}
	r.server.RegisterService(conn.WrapDesc(desc, unary, stream), impl)
}

func (r sentinelRegistrar) run(ctx context.Context, handler func() error) error {
	err := transport.GuardCall(ctx, func() (err error) {
		defer r.codec.Conclude(&err)
		return handler()
	})
	if recovered := fault.Recovered(err); recovered != nil && r.codec.Discreet {
		method, _ := grpc.Method(ctx)
		slog.ErrorContext(ctx, "a handler panicked",
			"method", method, "panic", recovered.GetValue(), "stack", recovered.GetStack())
	}
	return err
}

// servesHost reports whether a server is the main server of a hashicorp/go-plugin plugin, whose only
// client is its host.
func servesHost(registrar grpc.ServiceRegistrar) bool {
	server, ok := registrar.(*grpc.Server)
	if !ok {
		return false
	}
	controller, _ := wire.Split(wire.MethodShutdown)
	_, ok = server.GetServiceInfo()[controller]
	return ok
}

// Conn returns a connection whose errors match these sentinels. It is for an
// ordinary gRPC connection, which takes no [Option].
func (s Sentinels) Conn(conn grpc.ClientConnInterface) grpc.ClientConnInterface {
	return sentinelConn{conn, s}
}

type sentinelConn struct {
	conn      grpc.ClientConnInterface
	sentinels Sentinels
}

func (c sentinelConn) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	return c.sentinels.codec().Decode(c.conn.Invoke(ctx, method, req, reply, opts...), fault.Side{}, method)
}

func (c sentinelConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	explain := func(err error) error { return c.sentinels.codec().Decode(err, fault.Side{}, method) }
	stream, err := c.conn.NewStream(ctx, desc, method, opts...)
	if err != nil {
		return nil, explain(err)
	}
	return explainedStream{stream, explain}, nil
}

// explainedStream passes a stream's errors through a function.
type explainedStream struct {
	grpc.ClientStream
	explain func(error) error
}

func (s explainedStream) SendMsg(m any) error { return s.explain(s.ClientStream.SendMsg(m)) }
func (s explainedStream) RecvMsg(m any) error { return s.explain(s.ClientStream.RecvMsg(m)) }
