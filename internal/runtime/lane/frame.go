// Package lane carries unary calls beside gRPC, without its goroutine hand-offs.
//
// A lane is a connection, under the same TLS as gRPC, that carries one call at a
// time. The caller's goroutine writes the request and reads the response, and the
// handler runs on the goroutine that read the request. A gRPC stream opens the
// lanes, carries their cancellations, and closes them when it ends.
//
// In version 1, integers are big-endian. The server speaks first:
//
//	greeting = version:u8 lane-id:u64
//	frame    = head-length:u32 body-length:u32 head body
//
// A request's head is a wire.LaneCall and a response's is a wire.LaneResult. The
// body is the message, as gRPC would encode it.
package lane

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// Version is the version of the frame.
const Version = 1

const (
	greetingSize = 9
	prefixSize   = 8
	// smallFrame is the size up to which a frame is one write, from a buffer that the lane keeps.
	smallFrame = 4 << 10
)

var errMalformed = errors.New("malformed lane frame")

// framer reads and writes the frames of one lane.
type framer struct {
	r          *bufio.Reader
	w          io.Writer
	out        []byte
	maxMessage int
	// The codec is the one that gRPC has, so that both paths carry the same bytes.
	codec codec.Codec
}

func newFramer(conn io.ReadWriter, config transport.Config) *framer {
	return &framer{r: bufio.NewReaderSize(conn, smallFrame), w: conn, maxMessage: config.MaxMessage, codec: config.Codec()}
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

// read returns a body that the caller must free. A frame over the limit gives
// gRPC's status for that, and is left unread.
func (f *framer) read(head proto.Message) (mem.Buffer, error) {
	prefix, err := f.r.Peek(prefixSize)
	if err != nil {
		return nil, err
	}
	headSize, bodySize := binary.BigEndian.Uint32(prefix), binary.BigEndian.Uint32(prefix[4:])
	if headSize > transport.MaxHeaderSize {
		return nil, status.Errorf(codes.Internal, "the headers are larger than %d bytes", transport.MaxHeaderSize)
	}
	if int64(bodySize) > int64(f.maxMessage) {
		return nil, status.Errorf(codes.ResourceExhausted, "grpc: received message larger than max (%d vs. %d)", bodySize, f.maxMessage)
	}
	_, _ = f.r.Discard(prefixSize) // Peek has buffered it.
	encoded, err := f.readBuffer(int(headSize))
	if err != nil {
		return nil, err
	}
	defer encoded.Free()
	if err := proto.Unmarshal(encoded.ReadOnlyData(), head); err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	return f.readBuffer(int(bodySize))
}

func (f *framer) readBuffer(size int) (mem.Buffer, error) {
	if mem.IsBelowBufferPoolingThreshold(size) {
		data := make([]byte, size)
		_, err := io.ReadFull(f.r, data)
		return mem.SliceBuffer(data), err
	}
	pool := memory.Pool
	data := pool.Get(size)
	if _, err := io.ReadFull(f.r, *data); err != nil {
		pool.Put(data)
		return nil, err
	}
	return mem.NewBuffer(data, pool), nil
}

func (f *framer) decode(body mem.Buffer, message any) error {
	if err := f.codec.Unmarshal(mem.BufferSlice{body}, message); err != nil {
		return status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err)
	}
	return nil
}

func (f *framer) encode(message any, limit int) (mem.BufferSlice, error) {
	body, err := f.codec.Marshal(message)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "grpc: error while marshaling: %v", err)
	}
	if size := body.Len(); size > limit {
		body.Free()
		return nil, status.Errorf(codes.ResourceExhausted, "trying to send message larger than max (%d vs. %d)", size, limit)
	}
	return body, nil
}
