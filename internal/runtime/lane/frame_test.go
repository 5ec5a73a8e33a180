package lane

import (
	"bytes"
	"encoding/hex"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const testLimit = 8 << 10

func encodeFrame(tb testing.TB, head proto.Message, body []byte) []byte {
	tb.Helper()
	var out bytes.Buffer
	if err := newFramer(&out, transport.Config{MaxMessage: testLimit}).write(head, mem.BufferSlice{mem.SliceBuffer(body)}); err != nil {
		tb.Fatal(err)
	}
	return out.Bytes()
}

// Released plugins speak this frame.
func TestFrameLayout(t *testing.T) {
	got := hex.EncodeToString(encodeFrame(t, &wire.LaneCall{Method: "/a/b", Timeout: 5}, []byte{0xca, 0xfe}))
	if want := "00000008" + "00000002" + "0a042f612f62" + "1005" + "cafe"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzFrame(f *testing.F) {
	call := encodeFrame(f, &wire.LaneCall{Method: "/a/b", Metadata: []*wire.Metadata{{Key: "k", Values: [][]byte{{0xff}}}}}, []byte("body"))
	f.Add(call)
	f.Add(append(bytes.Clone(call), call[:11]...))
	f.Add(encodeFrame(f, &wire.LaneResult{Status: []byte{8, 5}}, make([]byte, testLimit)))
	f.Add(encodeFrame(f, &wire.LaneResult{}, make([]byte, testLimit+1)))
	f.Add(bytes.Repeat([]byte{0xff}, prefixSize))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, head := range []proto.Message{new(wire.LaneCall), new(wire.LaneResult)} {
			frames := newFramer(bytes.NewBuffer(data), transport.Config{MaxMessage: testLimit})
			for body, err := frames.read(head); err == nil; body, err = frames.read(head) {
				if body.Len() > testLimit || !bytes.Contains(data, body.ReadOnlyData()) {
					t.Fatalf("read a body of %d bytes that is too long, or was not sent", body.Len())
				}
				headAgain := head.ProtoReflect().New().Interface()
				bodyAgain, err := newFramer(bytes.NewBuffer(encodeFrame(t, head, body.ReadOnlyData())), transport.Config{MaxMessage: testLimit}).read(headAgain)
				if err != nil || !proto.Equal(head, headAgain) || !bytes.Equal(body.ReadOnlyData(), bodyAgain.ReadOnlyData()) {
					t.Fatalf("the frame does not survive a round trip: %v", err)
				}
				if result, ok := head.(*wire.LaneResult); ok && (len(result.GetStatus()) == 0) != (wire.UnmarshalStatus(result.GetStatus()) == nil) {
					t.Fatalf("the status %x reads as a success", result.GetStatus())
				}
			}
		}
	})
}
