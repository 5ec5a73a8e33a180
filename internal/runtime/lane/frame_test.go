package lane

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/memory"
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
				if body.Len() > testLimit || !bytes.Contains(data, body.Materialize()) {
					t.Fatalf("read a body of %d bytes that is too long, or was not sent", body.Len())
				}
				headAgain := head.ProtoReflect().New().Interface()
				bodyAgain, err := newFramer(bytes.NewBuffer(encodeFrame(t, head, body.Materialize())), transport.Config{MaxMessage: testLimit}).read(headAgain)
				if err != nil || !proto.Equal(head, headAgain) || !bytes.Equal(body.Materialize(), bodyAgain.Materialize()) {
					t.Fatalf("the frame does not survive a round trip: %v", err)
				}
				if result, ok := head.(*wire.LaneResult); ok && (len(result.GetStatus()) == 0) != (wire.UnmarshalStatus(result.GetStatus()) == nil) {
					t.Fatalf("the status %x reads as a success", result.GetStatus())
				}
			}
		}
	})
}

func TestAnnouncedSizeIsNotAllocatedAtOnce(t *testing.T) {
	for name, prefix := range map[string][]byte{"head": {0x01, 0, 0, 0, 0, 0, 0, 0}, "body": {0, 0, 0, 0, 0x40, 0, 0, 0}} {
		frames := newFramer(bytes.NewBuffer(append(prefix, "only this arrives"...)), transport.Config{MaxMessage: 1 << 30})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := frames.read(new(wire.LaneResult))
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, io.ErrUnexpectedEOF) || allocated > 2*chunkSize {
			t.Errorf("a huge %s that never arrives: got %v after allocating %d bytes, want an unexpected EOF and at most %d", name, err, allocated, 2*chunkSize)
		}
	}
}

func TestHeadOverTheLimitIsNotRead(t *testing.T) {
	config := transport.Config{Budget: memory.NewBudget(16 << 20)}
	prefix := append(binary.BigEndian.AppendUint32(nil, 2<<20), 0, 0, 0, 0)
	_, err := newFramer(bytes.NewBuffer(prefix), config).read(new(wire.LaneResult))
	if _, refused := errors.AsType[refusedError](err); !refused || !strings.Contains(err.Error(), "limit of 128 KiB") {
		t.Errorf("reading the frame: got %v, want a refusal that names the limit", err)
	}
}

func TestIdleLaneKeepsNoLargeBuffer(t *testing.T) {
	frames, large := newFramer(new(bytes.Buffer), transport.Config{MaxMessage: 1 << 30}), bytes.Repeat([]byte{7}, chunkSize+1)
	if err := frames.write(&wire.LaneResult{Status: large}, mem.BufferSlice{mem.SliceBuffer(large)}); err != nil {
		t.Fatal(err)
	}
	head := new(wire.LaneResult)
	body, err := frames.read(head)
	if err != nil || !bytes.Equal(head.GetStatus(), large) || !bytes.Equal(body.Materialize(), large) {
		t.Fatalf("a frame of several chunks does not survive a round trip: %v", err)
	}
	if kept := cap(frames.out) + frames.r.Size(); kept > 3*smallFrame {
		t.Errorf("the lane's buffers after a large frame: got %d bytes, want at most %d", kept, 3*smallFrame)
	}
}
