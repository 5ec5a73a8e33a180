package lane

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// chunkSize is the most that is allocated for bytes that were announced but have not arrived.
const chunkSize = 4 << 20

var errMalformed = errors.New("malformed lane frame")

// inlet reads the frames of one lane, on one goroutine at a time. It reads a message only when that
// is wanted, so a slow reader slows the sender.
type inlet struct {
	r *bufio.Reader
	// shared is nil if the frames come through the socket.
	shared           *shm.Conn
	maxHead, maxBody int
	// codec is the same codec that gRPC is given, so that both carriers take the same bytes.
	codec codec.Codec

	// flags are those of the last frame, without withMessage once the message has been taken.
	flags flags
	// headSize is the size of that frame's head, and unread that of its body until it is read.
	headSize, unread int
}

func newInlet(conn io.Reader, maxHead, maxBody int, codec codec.Codec) *inlet {
	shared, _ := conn.(*shm.Conn)
	r := bufio.NewReaderSize(conn, smallFrame)
	return &inlet{r: r, shared: shared, maxHead: maxHead, maxBody: maxBody, codec: codec}
}

func (in *inlet) hasMessage() bool { return in.flags&withMessage != 0 }
func (in *inlet) hasEnded() bool   { return in.flags&withEnd != 0 }

// expect says how the next frames will come, which decides how shared memory waits for them.
func (in *inlet) expect(pattern shm.Pattern) {
	if in.shared != nil {
		in.shared.Expect(pattern)
	}
}

// next skips what is left of the last frame, and reads another as far as its body. The head is nil
// for a frame that must have none. After an error the lane cannot be used again.
func (in *inlet) next(head proto.Message) error {
	err := in.skip()
	if err != nil {
		return err
	}
	in.flags = 0
	prefix, err := in.r.Peek(prefixSize)
	if err != nil {
		return err
	}
	has := flags(prefix[0])
	headSize := int64(binary.BigEndian.Uint32(prefix[1:]))
	bodySize := int64(binary.BigEndian.Uint32(prefix[5:]))
	switch {
	case headSize > 0 && head == nil, bodySize > 0 && has&withMessage == 0:
		return errMalformed
	case headSize > int64(in.maxHead):
		return exhausted(memory.HeaderExceeded("the call's error or metadata", in.maxHead))
	case bodySize > int64(in.maxBody):
		return exhausted(transport.TooLarge(bodySize, in.maxBody))
	}
	_, _ = in.r.Discard(prefixSize) // Peek has buffered the prefix, so this cannot fail.
	if headSize > 0 {
		err = in.readHead(int(headSize), head)
	}
	if err == nil {
		in.flags, in.headSize, in.unread = has, int(headSize), int(bodySize)
	}
	return err
}

// skip discards the frame's message, unless that has been taken.
func (in *inlet) skip() error {
	_, err := in.r.Discard(in.unread)
	in.unread = 0
	return err
}

// detach reads all that has arrived, so that the connection can be closed. Reads must have been
// interrupted.
func (in *inlet) detach() {
	arrived, _ := io.ReadAll(io.LimitReader(in.r, transport.StreamWindow)) // The reader meets the end later.
	in.r.Reset(bytes.NewReader(arrived))
}

func (in *inlet) readHead(size int, head proto.Message) error {
	data, chunks, err := in.read(size)
	if err != nil {
		return err
	}
	if chunks != nil {
		defer chunks.Free()
		data = chunks.Materialize()
	}
	err = proto.Unmarshal(data, head)
	if err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	return nil
}

// take decodes the frame's message, and returns its size. After a [callError] the lane is still in
// step.
func (in *inlet) take(message any) (size int, _ error) {
	size = in.unread
	in.flags &^= withMessage
	in.unread = 0
	data, chunks, err := in.read(size)
	switch {
	case err != nil:
		return 0, err
	case chunks != nil:
		defer chunks.Free()
		err = in.codec.Unmarshal(chunks, message)
	default:
		err = in.codec.UnmarshalBorrowed(data, message)
	}
	if err != nil {
		return 0, codecError("cannot decode the message", err)
	}
	return size, nil
}

// read returns either data that is valid until the next read, or chunks that the caller must free.
// It allocates as the bytes arrive, so that announcing a huge size costs the reader little.
func (in *inlet) read(size int) (data []byte, chunks mem.BufferSlice, err error) {
	if size <= smallFrame {
		data, err = in.r.Peek(size)
		_, _ = in.r.Discard(len(data)) // Peek has buffered the data, so this cannot fail.
		return data, nil, err
	}
	for ; size > 0; size -= chunkSize {
		chunk := memory.Pool.Get(min(size, chunkSize))
		_, err = io.ReadFull(in.r, *chunk)
		chunks = append(chunks, mem.NewBuffer(chunk, memory.Pool))
		if err != nil {
			chunks.Free()
			return nil, nil, err
		}
	}
	return nil, chunks, nil
}
