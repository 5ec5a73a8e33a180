package conn

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/schema"
	"github.com/goplugin/goplugin/internal/runtime/wire"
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

// check fails if the two sides would read a value in a message as different values. Otherwise it
// returns the ids of an owner's handles that only one side can see there.
func (d drifting) check(limits *schema.Limits, encoded []byte, owner uint64) (unseen []uint64, err error) {
	misfits, parts := limits.Check(encoded)
	if len(parts) > 0 {
		unseen = d.link.endpoint.config.Handles.OnlyIn(owner, parts, encoded)
	}
	return unseen, d.failure(misfits)
}

// checkSent is check for a message that this side is about to send.
func (d drifting) checkSent(limits *schema.Limits, message any) (unseen []uint64, err error) {
	m, ok := message.(proto.Message)
	if !ok || limits == nil {
		return nil, nil
	}
	encoded, _ := proto.Marshal(m) // Sending the message reports this error.
	return d.check(limits, encoded, d.link.endpoint.config.Handles.Owner())
}

// receive decodes a message and checks it, since only its bytes can show that a value has changed.
func (d drifting) receive(
	limits *schema.Limits, into *codec.Message, decode func(any) error,
) (unseen []uint64, err error) {
	var misfit error
	if limits != nil {
		into.Inspect = func(encoded []byte) {
			unseen, misfit = d.check(limits, encoded, d.link.Hello().GetHandleOwner())
		}
	}
	err = decode(into)
	if misfit == nil {
		return unseen, err
	}
	if m, ok := into.Value.(proto.Message); ok {
		proto.Reset(m)
	}
	return nil, misfit
}

// receiveResponse is receive on the caller's side. A codec that the caller chose gets its own message.
func (d drifting) receiveResponse(reply any, opts []grpc.CallOption, decode func(any) error) error {
	for _, opt := range opts {
		switch opt.(type) {
		case grpc.ContentSubtypeCallOption, grpc.ForceCodecCallOption, grpc.ForceCodecV2CallOption:
			return decode(reply)
		}
	}
	unseen, err := d.receive(d.Response, &codec.Message{Value: reply, Format: codec.Registered("")}, decode)
	if len(unseen) > 0 {
		d.link.abandon(&wire.AbandonedCall{Unseen: unseen}, nil)
	}
	return err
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
	if _, err := c.checkSent(c.Request, req); err != nil {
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
	if _, err := s.checkSent(s.Request, m); err != nil {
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
