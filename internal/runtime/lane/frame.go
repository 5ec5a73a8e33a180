// Package lane carries unary calls beside gRPC, without its goroutine hand-offs.
//
// A lane is a connection, under the same TLS as gRPC, that carries one call at a time. The caller's
// goroutine writes the request and reads the response, and the handler runs on the goroutine that
// read the request. A gRPC stream opens the lanes, carries their cancellations, and closes them
// when it ends.
//
// Two peers that both offer shared memory move each lane there after its greeting, with the same
// frames, and then have lanes from the plugin to the host too: see package shm.
//
// A call has the same messages, code, details, metadata, deadline and cancellation as on gRPC. A
// lane declines any call for which it cannot promise that, such as one whose caller asks for the
// response's metadata, and gRPC then carries the call.
//
// Integers are big-endian. The server speaks first:
//
//	greeting = version:u8 lane-id:u64
//	frame    = head-length:u32 body-length:u32 head body
//
// Each request has one response. A request's head is a wire.LaneCall and a response's is a
// wire.LaneResult. The body is the message, as gRPC would encode it.
package lane

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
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

// version names the frame. A peer that does not list it gets every call through gRPC.
const version = 3

// Versions returns the versions of the frame that this package speaks.
func Versions() []uint32 { return []uint32{version} }

// Speaks reports whether this package speaks any of a peer's versions.
func Speaks(versions []uint32) bool { return slices.Contains(versions, version) }

const (
	greetingSize = 9
	prefixSize   = 8
	// smallFrame is the size up to which a frame is written at once, from the lane's own buffer.
	smallFrame = 4 << 10
	// chunkSize is the most that is allocated for bytes that were announced but have not arrived.
	chunkSize = 4 << 20
)

// refusedError is a frame that is over a limit. It ends the lane, but fails only its own call.
type refusedError struct{ error }

// framer reads and writes the frames of one lane.
type framer struct {
	r   *bufio.Reader
	w   io.Writer
	out []byte
	// maxSent bounds the bodies that are written. maxHead and maxBody bound what is read.
	maxSent, maxHead, maxBody int
	// codec is the same codec that gRPC is given, so that both paths carry the same bytes.
	codec codec.Codec
}

// newFramer returns a framer with the limits of the side that makes calls.
func newFramer(conn io.ReadWriter, config transport.Config) *framer {
	return &framer{
		r:       bufio.NewReaderSize(conn, smallFrame),
		w:       conn,
		maxSent: config.MaxMessage,
		maxHead: config.Budget.MaxHeader(),
		maxBody: config.MaxReply(),
		codec:   config.Codec(),
	}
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
	headSize := int64(binary.BigEndian.Uint32(prefix))
	bodySize := int64(binary.BigEndian.Uint32(prefix[4:]))
	if headSize > int64(f.maxHead) {
		return 0, refusedError{memory.HeaderExceeded("the call's error", f.maxHead)}
	}
	if bodySize > int64(f.maxBody) {
		return 0, refusedError{transport.TooLarge(bodySize, f.maxBody)}
	}
	_, _ = f.r.Discard(prefixSize) // Peek has buffered the prefix, so this cannot fail.
	return int(bodySize), f.readHead(int(headSize), head)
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
	return decodeHead(chunks.Materialize(), head)
}

func decodeHead(data []byte, head proto.Message) error {
	err := proto.Unmarshal(data, head)
	if err != nil {
		return fmt.Errorf("malformed lane frame: %w", err)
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
	_, err := io.ReadFull(f.r, *data)
	if err != nil {
		memory.Pool.Put(data)
		return nil, err
	}
	return mem.NewBuffer(data, memory.Pool), nil
}

func (f *framer) decode(body mem.BufferSlice, message any) error {
	err := f.codec.Unmarshal(body, message)
	if err != nil {
		return codecError("cannot decode the message", err)
	}
	return nil
}

func (f *framer) encode(message any) (mem.BufferSlice, error) {
	body, err := f.codec.Marshal(message)
	if err != nil {
		return nil, codecError("cannot encode the message", err)
	}
	size := body.Len()
	if size > f.maxSent {
		body.Free()
		return nil, status.Error(codes.ResourceExhausted, transport.TooLarge(int64(size), f.maxSent).Error())
	}
	return body, nil
}

func codecError(what string, err error) error {
	if memory.IsExceeded(err.Error()) {
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	return status.Errorf(codes.Internal, "%s: %v", what, err)
}
