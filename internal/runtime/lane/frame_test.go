package lane

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const testLimit = 8 << 10

// encodeFrame returns a frame whose message is body, as it is.
func encodeFrame(tb testing.TB, has flags, head proto.Message, body []byte) []byte {
	tb.Helper()
	var encoded bytes.Buffer
	out := newOutlet(&encoded, 1<<30, codec.Codec{})
	_, err := out.send(0, frame{flags: has, head: head, message: &codec.Encoded{Data: body}, blocking: true})
	if err != nil {
		tb.Fatal(err)
	}
	return encoded.Bytes()
}

func readFrame(in *inlet, head proto.Message) (has flags, body []byte, err error) {
	err = in.next(head)
	has = in.flags
	if err != nil || !in.hasMessage() {
		return has, nil, err
	}
	message := new(codec.Encoded)
	_, err = in.take(message)
	return has, message.Data, err
}

func inletOf(data []byte, limit int) *inlet {
	return newInlet(bytes.NewReader(data), memory.MaxHeader, limit, codec.Codec{})
}

func TestFrameLayout(t *testing.T) {
	got := encodeFrame(t, withMessage|withEnd, &wire.LaneCall{Method: "/a/b", Timeout: 5}, []byte{0xca, 0xfe})
	want := "03" + "00000008" + "00000002" + "0a042f612f62" + "1005" + "cafe"
	if hex.EncodeToString(got) != want {
		t.Errorf("got %x, want %s", got, want)
	}
}

func FuzzFrame(f *testing.F) {
	head := &wire.LaneCall{Method: "/a/b", Metadata: []*wire.Metadata{{Key: "k", Values: [][]byte{{0xff}}}}}
	call := encodeFrame(f, withMessage, head, []byte("body"))
	f.Add(call)
	f.Add(append(bytes.Clone(call), call[:11]...))
	f.Add(encodeFrame(f, withMessage|withEnd, &wire.LaneResult{Status: []byte{8, 5}}, make([]byte, testLimit)))
	f.Add(encodeFrame(f, withMessage, nil, make([]byte, testLimit+1)))
	f.Add(bytes.Repeat([]byte{0xff}, prefixSize))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, head := range []proto.Message{new(wire.LaneCall), new(wire.LaneResult)} {
			for in := inletOf(data, testLimit); ; proto.Reset(head) {
				has, body, err := readFrame(in, head)
				if err != nil {
					break
				}
				if len(body) > testLimit || !bytes.Contains(data, body) {
					t.Fatalf("read a body of %d bytes that is too long, or was not sent", len(body))
				}
				headAgain := head.ProtoReflect().New().Interface()
				hasAgain, bodyAgain, err := readFrame(inletOf(encodeFrame(t, has, head, body), testLimit), headAgain)
				if err != nil || has != hasAgain || !proto.Equal(head, headAgain) || !bytes.Equal(body, bodyAgain) {
					t.Fatalf("the frame does not survive a round trip: %v", err)
				}
				result, _ := head.(*wire.LaneResult)
				if len(result.GetStatus()) > 0 && wire.UnmarshalStatus(result.GetStatus()) == nil {
					t.Fatalf("the status %x reads as a success", result.GetStatus())
				}
			}
		}
	})
}

func TestFramesThatBreakTheRules(t *testing.T) {
	for name, data := range map[string][]byte{
		"a head where none belongs": encodeFrame(t, withMessage, &wire.LaneCall{Method: "/a/b"}, nil),
		"a body with no flag":       {byte(withEnd), 0, 0, 0, 0, 0, 0, 0, 1, 7},
	} {
		err := inletOf(data, testLimit).next(nil)
		if !errors.Is(err, errMalformed) {
			t.Errorf("%s: got %v, want %v", name, err, errMalformed)
		}
	}
}

func TestAnnouncedSizeIsNotAllocatedAtOnce(t *testing.T) {
	for name, prefix := range map[string][]byte{
		"head": {1, 0x01, 0, 0, 0, 0, 0, 0, 0}, "body": {1, 0, 0, 0, 0, 0x40, 0, 0, 0},
	} {
		in := inletOf(append(prefix, "only this arrives"...), 1<<30)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := readFrame(in, new(wire.LaneResult))
		runtime.ReadMemStats(&after)
		allocated := after.TotalAlloc - before.TotalAlloc
		if !errors.Is(err, io.ErrUnexpectedEOF) || allocated > 2*chunkSize {
			t.Errorf("a huge %s that never arrives: got %v after allocating %d bytes", name, err, allocated)
		}
	}
}

func TestHeadOverTheLimitIsNotRead(t *testing.T) {
	in := inletOf([]byte{0, 0, 0x20, 0, 0, 0, 0, 0, 0}, testLimit)
	in.maxHead = memory.NewBudget(16 << 20).MaxHeader()
	err := statusOf(in.next(new(wire.LaneResult)))
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "limit of 128 KiB") {
		t.Errorf("reading the frame: got %v, want a refusal that names the limit", err)
	}
}

func TestIdleLaneKeepsNoLargeBuffer(t *testing.T) {
	var conn bytes.Buffer
	out, large := newOutlet(&conn, 1<<30, codec.Codec{}), bytes.Repeat([]byte{7}, chunkSize+1)
	_, err := out.send(0, frame{flags: withMessage, head: &wire.LaneResult{Status: large}, message: &codec.Encoded{Data: large}})
	if err != nil || out.drain() != nil {
		t.Fatal(err, out.drain())
	}
	in, head := inletOf(conn.Bytes(), 1<<30), new(wire.LaneResult)
	_, body, err := readFrame(in, head)
	if err != nil || !bytes.Equal(head.GetStatus(), large) || !bytes.Equal(body, large) {
		t.Fatalf("a frame of several chunks does not survive a round trip: %v", err)
	}
	kept := cap(out.scratch) + cap(out.backlog.batch) + out.backlog.parts.Len() + in.r.Size()
	if kept > 2*smallFrame {
		t.Errorf("the lane's buffers after a large frame: got %d bytes, want at most %d", kept, 2*smallFrame)
	}
}
