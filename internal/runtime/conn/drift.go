package conn

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/schema"
)

// SetDrift records the methods whose messages differ between the two sides. Only a host knows them,
// so it checks the calls in both directions.
func (l *Link) SetDrift(methods map[string]*schema.Drift) {
	l.update(func(r *remote) { r.drift = methods })
}

// drifting is a method whose messages differ between the two sides of a link.
type drifting struct {
	link   *Link
	method string
	*schema.Drift
}

// failure returns nil if there are no conflicts.
func (d drifting) failure(conflicts []string) error {
	if len(conflicts) == 0 {
		return nil
	}
	cause := &fault.SchemaError{Plugin: d.link.Other().Plugin, Conflicts: conflicts}
	return fault.New(codes.FailedPrecondition, "%s: %w", fault.MethodName(d.method), cause)
}

// checkSent fails if the other side would read a value in a message as another value.
func (d drifting) checkSent(limits *schema.Limits, message any) error {
	m, ok := message.(proto.Message)
	if !ok || limits == nil {
		return nil
	}
	encoded, _ := proto.Marshal(m) // Sending the message reports this error.
	return d.failure(limits.Misfits(encoded))
}

// receive fails if decoding a message has changed one of its values, which only the bytes can show.
func (d drifting) receive(limits *schema.Limits, into *codec.Message, decode func(any) error) error {
	var misfits []string
	if limits != nil {
		into.Inspect = func(encoded []byte) { misfits = limits.Misfits(encoded) }
	}
	err := decode(into)
	if len(misfits) == 0 {
		return err
	}
	if m, ok := into.Value.(proto.Message); ok {
		proto.Reset(m)
	}
	return d.failure(misfits)
}

// receiveResponse is receive on the caller's side. A codec that the caller chose gets its own message.
func (d drifting) receiveResponse(reply any, opts []grpc.CallOption, decode func(any) error) error {
	for _, opt := range opts {
		switch opt.(type) {
		case grpc.ContentSubtypeCallOption, grpc.ForceCodecCallOption, grpc.ForceCodecV2CallOption:
			return decode(reply)
		}
	}
	return d.receive(d.Response, &codec.Message{Value: reply, Format: codec.Registered("")}, decode)
}

// driftingConn checks the calls that a host makes to a drifting method.
type driftingConn struct {
	conn grpc.ClientConnInterface
	drifting
}

func (c driftingConn) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	if err := c.failure(c.Conflicts); err != nil {
		return err
	}
	if err := c.checkSent(c.Request, req); err != nil {
		return err
	}
	return c.receiveResponse(reply, opts, func(into any) error { return c.conn.Invoke(ctx, method, req, into, opts...) })
}

func (c driftingConn) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	if err := c.failure(c.Conflicts); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	opts = append(opts, grpc.OnFinish(func(error) { cancel() }))
	stream, err := c.conn.NewStream(ctx, desc, method, opts...)
	if err != nil {
		cancel()
		return nil, err
	}
	return driftingStream{stream, c.drifting, opts, cancel}, nil
}

type driftingStream struct {
	grpc.ClientStream
	drifting
	opts   []grpc.CallOption
	cancel context.CancelFunc
}

func (s driftingStream) SendMsg(m any) error {
	if err := s.checkSent(s.Request, m); err != nil {
		s.cancel()
		return err
	}
	return s.ClientStream.SendMsg(m)
}

func (s driftingStream) RecvMsg(m any) error {
	err := s.receiveResponse(m, s.opts, s.ClientStream.RecvMsg)
	if err != nil {
		s.cancel()
	}
	return err
}
