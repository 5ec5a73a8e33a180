// Package lane carries unary calls beside gRPC, without its goroutine hand-offs.
//
// A lane is a connection, under the same TLS as gRPC, that carries one call at a
// time. The caller's goroutine writes the request and reads the response, and the
// handler runs on the goroutine that read the request. A gRPC stream opens the
// lanes, carries their cancellations, and closes them when it ends.
//
// Two peers that both offer shared memory move each lane there after its greeting, with
// the same frames, and then have lanes from the plugin to the host too: see package shm.
//
// Both sides must see of a call what gRPC would have shown them. A lane declines
// any call for which it cannot promise that, and gRPC then carries the call.
//
// Integers are big-endian. The server speaks first:
//
//	greeting = version:u8 lane-id:u64
//	frame    = head-length:u32 body-length:u32 head body
//
// A request's head is a wire.LaneCall and a response's is a wire.LaneResult. The
// body is the message, as gRPC would encode it. In version 1 each request has one
// response. In version 2 a frame that holds only the header may come before the response.
package lane

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// The versions of the frame.
const (
	version1 = 1
	version2 = 2
)

// Versions returns the versions of the frame that this package speaks.
func Versions() []uint32 { return []uint32{version1, version2} }

// Speaks reports whether this package speaks any of a peer's versions.
func Speaks(versions []uint32) bool {
	return slices.Contains(versions, version1) || slices.Contains(versions, version2)
}

const (
	greetingSize = 9
	prefixSize   = 8
	// smallFrame is the size up to which a frame is written at once, from a buffer that the lane keeps.
	smallFrame = 4 << 10
	// chunkSize is the most that is allocated for bytes that a frame has announced but not yet delivered.
	chunkSize = 4 << 20
	// maxHead has room for a header and a trailer at gRPC's limit, which the status counts against.
	maxHead = 2*transport.MaxHeaderSize + smallFrame
	// maxDecodedHead is more than the largest head that gRPC's limits allow takes up once it is decoded.
	maxDecodedHead = 8 * maxHead
)

var (
	errMalformed = errors.New("malformed lane frame")
	// errHeadTooLarge fails only its own call, because a plugin with version 1 sends whatever metadata its handler has set.
	errHeadTooLarge = errors.New("the lane frame's head is too large")
)

// tooLargeError is gRPC's status for a message over the receiver's limit. The frame's head has been read, but not its body.
type tooLargeError struct{ size, limit int64 }

func (e tooLargeError) Error() string {
	return fmt.Sprintf("grpc: received message larger than max (%d vs. %d)", e.size, e.limit)
}

// framer reads and writes the frames of one lane.
type framer struct {
	r   *bufio.Reader
	w   io.Writer
	out []byte
	// maxMessage bounds what is sent, and maxReceived what is read.
	maxMessage, maxReceived int
	// maxHead bounds the heads that are read.
	maxHead int64
	// codec is the same codec that gRPC is given, so that both paths carry the same bytes.
	codec codec.Codec
}

func newFramer(conn io.ReadWriter, config transport.Config) *framer {
	return &framer{r: bufio.NewReaderSize(conn, smallFrame), w: conn, maxMessage: config.MaxMessage, maxReceived: config.MaxReply(), maxHead: maxHead, codec: config.Codec()}
}

func (f *framer) write(head proto.Message, body mem.BufferSlice) error {
	var prefix [prefixSize]byte
	out, err := proto.MarshalOptions{}.MarshalAppend(append(f.out[:0], prefix[:]...), head)
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint32(out, uint32(len(out)-prefixSize))
	binary.BigEndian.PutUint32(out[4:], uint32(body.Len()))
	if len(out)+body.Len() <= smallFrame {
		for _, part := range body {
			out = append(out, part.ReadOnlyData()...)
		}
		f.out = out
		_, err = f.w.Write(out)
		return err
	}
	parts := net.Buffers{out}
	for _, part := range body {
		parts = append(parts, part.ReadOnlyData())
	}
	_, err = parts.WriteTo(f.w)
	return err
}

// read returns a body that the caller must free. After an error the lane cannot be used again.
func (f *framer) read(head proto.Message) (mem.BufferSlice, error) {
	size, err := f.begin(head)
	if err != nil {
		return nil, err
	}
	return f.readChunks(size)
}

// begin reads a frame as far as its body, and returns the body's size.
func (f *framer) begin(head proto.Message) (int, error) {
	prefix, err := f.r.Peek(prefixSize)
	if err != nil {
		return 0, err
	}
	headSize, bodySize := int64(binary.BigEndian.Uint32(prefix)), int64(binary.BigEndian.Uint32(prefix[4:]))
	if headSize > f.maxHead {
		return 0, errHeadTooLarge
	}
	_, _ = f.r.Discard(prefixSize) // Peek has buffered the prefix, so this cannot fail.
	if err := f.readHead(int(headSize), head); err != nil {
		return 0, err
	}
	if limit := int64(f.maxReceived); bodySize > limit {
		return 0, tooLargeError{bodySize, limit}
	}
	return int(bodySize), nil
}

func (f *framer) readHead(size int, head proto.Message) error {
	if size <= smallFrame {
		data, err := f.r.Peek(size)
		if err != nil {
			return err
		}
		_, _ = f.r.Discard(size) // The bytes stay valid until the next read.
		return decodeHead(data, head)
	}
	chunks, err := f.readChunks(size)
	if err != nil {
		return err
	}
	defer chunks.Free()
	whole := chunks.MaterializeToBuffer(memory.Pool)
	defer whole.Free()
	if memory.DecodedSize(whole.ReadOnlyData(), head.ProtoReflect().Descriptor()) > maxDecodedHead {
		return errHeadTooLarge
	}
	return decodeHead(whole.ReadOnlyData(), head)
}

func decodeHead(data []byte, head proto.Message) error {
	if err := proto.Unmarshal(data, head); err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	return nil
}

// readChunks allocates as the bytes arrive, so that announcing a huge size costs the reader little.
func (f *framer) readChunks(size int) (mem.BufferSlice, error) {
	var chunks mem.BufferSlice
	for ; size > 0; size -= chunkSize {
		chunk, err := f.readBuffer(min(size, chunkSize))
		if err != nil {
			chunks.Free()
			return nil, err
		}
		chunks = append(chunks, chunk)
	}
	return chunks, nil
}

func (f *framer) readBuffer(size int) (mem.Buffer, error) {
	if mem.IsBelowBufferPoolingThreshold(size) {
		data := make([]byte, size)
		_, err := io.ReadFull(f.r, data)
		return mem.SliceBuffer(data), err
	}
	data := memory.Pool.Get(size)
	if _, err := io.ReadFull(f.r, *data); err != nil {
		memory.Pool.Put(data)
		return nil, err
	}
	return mem.NewBuffer(data, memory.Pool), nil
}

func (f *framer) decode(body mem.BufferSlice, message any) error {
	if err := f.codec.Unmarshal(body, message); err != nil {
		return status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err)
	}
	return nil
}

func (f *framer) encode(message any, limit uint64) (mem.BufferSlice, error) {
	limit = min(limit, uint64(f.maxMessage), math.MaxUint32)
	body, err := f.codec.Marshal(message)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "grpc: error while marshaling: %v", err)
	}
	if size := uint64(body.Len()); size > limit {
		body.Free()
		return nil, status.Errorf(codes.ResourceExhausted, "trying to send message larger than max (%d vs. %d)", size, limit)
	}
	return body, nil
}
