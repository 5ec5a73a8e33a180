package goplugin

import (
	"context"
	"errors"
	"io"
	"slices"
	"unicode/utf8"

	"google.golang.org/grpc"
)

// Sentinels gives errors stable names, so that [errors.Is] holds for them across
// the boundary, in both directions. Declare it once beside the errors, and pass it
// as an [Option] on both sides:
//
//	var Errors = goplugin.Sentinels{"store.not_found": ErrNotFound}
//
// A name that the other side does not know still arrives as a message and a code.
type Sentinels map[string]error

// builtinSentinels need no registration. Their names are part of the wire format.
func builtinSentinels() Sentinels {
	return Sentinels{
		"goplugin.invalid_handle": ErrInvalidHandle,
		"io.unexpected_eof":       io.ErrUnexpectedEOF,
		"io.closed_pipe":          io.ErrClosedPipe,
		"io.short_write":          io.ErrShortWrite,
	}
}

func (s Sentinels) applyLaunch(c *launchConfig) { s.apply(&c.commonConfig) }
func (s Sentinels) applyServe(c *serveConfig)   { s.apply(&c.commonConfig) }

func (s Sentinels) apply(c *commonConfig) {
	for name, sentinel := range s {
		switch known, taken := c.sentinels[name]; {
		case sentinel == nil || name == "" || !utf8.ValidString(name):
			c.invalid("sentinel %q needs a name and an error", name)
		case errors.Is(sentinel, io.EOF):
			c.invalid("sentinel %q is io.EOF, which would read as the clean end of a stream; use an error of your own", name)
		case taken && !errors.Is(known, sentinel):
			c.invalid("two sentinels are named %q; rename one", name)
		default:
			c.sentinels[name] = sentinel
		}
	}
}

func (s Sentinels) match(err error) []string {
	var names []string
	for _, set := range []Sentinels{builtinSentinels(), s} {
		for name, sentinel := range set {
			if errors.Is(err, sentinel) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
}

func (s Sentinels) resolve(names []string) []error {
	var matched []error
	for _, set := range []Sentinels{builtinSentinels(), s} {
		for name, sentinel := range set {
			if sentinel != nil && slices.Contains(names, name) && !errors.Is(sentinel, io.EOF) {
				matched = append(matched, sentinel)
			}
		}
	}
	return matched
}

// Registrar returns a registrar whose services send these sentinels. It is for
// an ordinary gRPC server, which takes no [Option].
func (s Sentinels) Registrar(registrar grpc.ServiceRegistrar) grpc.ServiceRegistrar {
	unary := func(_ string, next grpc.MethodHandler) grpc.MethodHandler {
		return func(impl any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (_ any, err error) {
			defer s.conclude(&err)
			return next(impl, ctx, decode, intercept)
		}
	}
	stream := func(next grpc.StreamHandler) grpc.StreamHandler {
		return func(impl any, ss grpc.ServerStream) (err error) {
			defer s.conclude(&err)
			return next(impl, ss)
		}
	}
	return registrarFunc(func(desc *grpc.ServiceDesc, impl any) {
		registrar.RegisterService(wrapDesc(desc, unary, stream), impl)
	})
}

// conclude is deferred by a handler. It recovers a panic and encodes the error.
func (s Sentinels) conclude(err *error) {
	if value := recover(); value != nil {
		*err = panicked(value)
	}
	defer func() {
		if value := recover(); value != nil { // From the error's own methods: a nil pointer, say.
			*err = s.encode(panicked(value))
		}
	}()
	*err = s.encode(*err)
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
	return c.sentinels.decode(c.conn.Invoke(ctx, method, req, reply, opts...), side{}, method)
}

func (c sentinelConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	explain := func(err error) error { return c.sentinels.decode(err, side{}, method) }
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
