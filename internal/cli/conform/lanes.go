package conform

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// The checker writes frames by itself, so that it can divide a call in ways that a host seldom does.
const (
	withMessage = 1
	withEnd     = 2
	// unknownMethod has an answer that does not depend on any handler.
	unknownMethod = "/goplugin.check.v1.Check/Knock"
)

// testLane is one lane to a plugin, and the stream that has offered it.
type testLane struct {
	net.Conn
	id     uint64
	calls  uint64
	stream grpc.ClientStream
}

func (c *checker) checkLanes(ctx context.Context) Result {
	const fix = "Follow the section Lanes of docs/reference/extensions.md, or leave lane_versions empty."
	if !lane.Speaks(c.greeted.hello.GetLaneVersions()) {
		return skip("it offers none, so every call takes gRPC")
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	offerCtx, endOffer := context.WithCancel(ctx)
	defer endOffer()
	offer := new(wire.LaneOffer)
	stream, err := c.greeted.conn.NewStream(offerCtx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, wire.MethodLanes)
	if err == nil {
		err = stream.RecvMsg(offer)
	}
	if err != nil {
		return fail(fix, "asking for lanes failed with %s", describe(err))
	}
	if c.greetsStranger(ctx, offer) {
		return fail("Put lanes under the same mutual TLS as gRPC.", "it greeted a client with another certificate")
	}
	l, err := c.dialLane(ctx, offer, c.host)
	if err != nil {
		return fail(fix, "opening a lane failed: %v", err)
	}
	defer func() { _ = l.Close() }() // The check has its result by then.
	l.stream = stream
	for _, step := range []struct {
		what string
		run  func() error
	}{
		{"a call in one frame", l.callInOneFrame},
		{"a call that it ends while requests are still coming", l.callThatEndsEarly},
		{"a call in several frames", l.callInSeveralFrames},
		{"a call whose caller's clock is behind", l.lateCall},
		{"the end of the offer", func() error { return l.awaitClosing(endOffer) }},
	} {
		err = step.run()
		if err != nil {
			return fail(fix, "%s: %v", step.what, err)
		}
	}
	return pass("answers calls however they are divided into frames, and ends a stream early")
}

func (c *checker) greetsStranger(ctx context.Context, offer *wire.LaneOffer) bool {
	stranger, err := mtls.NewIdentity()
	if err != nil || c.greeted.Certificate == nil {
		return false
	}
	l, err := c.dialLane(ctx, offer, stranger)
	if err != nil {
		return false
	}
	_ = l.Close() // Nothing was sent.
	return true
}

// dialLane returns a lane whose greeting has been read, and which ends at the deadline of ctx.
func (c *checker) dialLane(ctx context.Context, offer *wire.LaneOffer, identity mtls.Identity) (*testLane, error) {
	config := transport.Config{TLS: c.greeted.presenting(identity), Dial: c.greeted.Dial}
	raw, err := config.Connect(ctx, offer.GetAddress().GetNetwork(), offer.GetAddress().GetAddress())
	if err != nil {
		return nil, err
	}
	deadline, _ := ctx.Deadline()
	_ = raw.SetDeadline(deadline) // It fails only if the read will.
	l := &testLane{Conn: config.SecureClient(raw)}
	var greeting struct {
		Version uint8
		ID      uint64
	}
	err = binary.Read(l, binary.BigEndian, &greeting)
	if err == nil && !lane.Speaks([]uint32{uint32(greeting.Version)}) {
		err = fmt.Errorf("its greeting has the version %d", greeting.Version)
	}
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	l.id = greeting.ID
	return l, nil
}

// framePrefix comes before a frame's head and body.
type framePrefix struct {
	Flags      uint8
	Head, Body uint32
}

// send writes a frame. The head and the message may be nil. A failure shows in the next read.
func (l *testLane) send(flags uint8, head *wire.LaneCall, message *wire.HandleRequest) {
	if head != nil {
		l.calls++
	}
	encodedHead, _ := proto.Marshal(head)
	body, _ := proto.Marshal(message)
	prefix := framePrefix{flags, uint32(len(encodedHead)), uint32(len(body))}
	frame, _ := binary.Append(nil, binary.BigEndian, prefix)
	_, _ = l.Write(append(append(frame, encodedHead...), body...))
}

// answer reads frames up to the call's end. It returns the call's code, and counts the responses.
func (l *testLane) answer() (code codes.Code, responses int, _ error) {
	for {
		var prefix framePrefix
		err := binary.Read(l, binary.BigEndian, &prefix)
		if err != nil {
			return 0, 0, fmt.Errorf("no frame ended the call: %w", err)
		}
		if prefix.Head > hostLimit || prefix.Body > hostLimit || prefix.Body > 0 && prefix.Flags&withMessage == 0 {
			return 0, 0, fmt.Errorf("a frame has the flags %d, a head of %d bytes and a body of %d", prefix.Flags, prefix.Head, prefix.Body)
		}
		rest, head := make([]byte, prefix.Head+prefix.Body), new(wire.LaneResult)
		_, err = io.ReadFull(l, rest)
		if err == nil {
			err = proto.Unmarshal(rest[:prefix.Head], head)
		}
		if err != nil {
			return 0, 0, fmt.Errorf("a frame is malformed: %w", err)
		}
		responses += int(prefix.Flags & withMessage)
		if prefix.Flags&withEnd != 0 {
			return status.Code(wire.UnmarshalStatus(head.GetStatus())), responses, nil
		}
	}
}

func (l *testLane) wantUnimplemented() error {
	code, _, err := l.answer()
	if err == nil && code != codes.Unimplemented {
		return fmt.Errorf("it answered an unknown method with %v, and not with Unimplemented", code)
	}
	return err
}

func (l *testLane) callInOneFrame() error {
	l.send(withMessage|withEnd, &wire.LaneCall{Method: unknownMethod}, nil)
	return l.wantUnimplemented()
}

func (l *testLane) callThatEndsEarly() error {
	l.send(0, &wire.LaneCall{Method: unknownMethod}, nil)
	err := l.wantUnimplemented()
	if err != nil {
		return err
	}
	ref := new(wire.LaneRef)
	err = l.stream.RecvMsg(ref)
	if err != nil || ref.GetId() != l.id || ref.GetCall() != l.calls {
		return fmt.Errorf("it sent no LaneRef with the id %d and the call %d", l.id, l.calls)
	}
	l.send(withMessage, nil, &wire.HandleRequest{Id: 1})
	l.send(withEnd, nil, nil)
	return nil
}

func (l *testLane) callInSeveralFrames() error {
	l.send(0, &wire.LaneCall{Method: wire.MethodClose}, nil)
	l.send(withMessage, nil, &wire.HandleRequest{Id: 1 << 62})
	l.send(withEnd, nil, nil)
	code, responses, err := l.answer()
	// Another check reports a plugin that has no handles.
	if err == nil && code != codes.Unimplemented && (code != codes.OK || responses != 1) {
		return fmt.Errorf("it answered Close with %v and %d responses, and not with OK and one", code, responses)
	}
	return err
}

func (l *testLane) lateCall() error {
	l.send(withMessage|withEnd, &wire.LaneCall{Method: unknownMethod, Timeout: int64(time.Hour), Deadline: 1}, nil)
	return l.wantUnimplemented()
}

func (l *testLane) awaitClosing(endOffer func()) error {
	endOffer()
	_, err := l.Read(make([]byte, 1))
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return errors.New("the lane stayed open")
	}
	return nil
}
