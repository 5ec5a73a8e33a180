package wrap

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// The methods of io.Reader and io.ReaderAt only fill their argument, so its contents need not be
// sent. The buffer and the count change places: Read(p []byte) (n int, err error) crosses as
// Read(size int) (data []byte, err error).

// isTransfer recognizes io's method Read or Write, and the same with At.
func (m *method) isTransfer(verb string) bool {
	buffer := reflect.TypeFor[[]byte]()
	return m.name == verb && m.hasCount(buffer) || m.name == verb+"At" && m.hasCount(buffer, reflect.TypeFor[int64]())
}

// hasCount reports whether the method takes some parameters, and returns a count and an error.
func (m *method) hasCount(params ...reflect.Type) bool {
	return slices.Equal(m.in, params) && slices.Equal(m.out, []reflect.Type{reflect.TypeFor[int](), errorType})
}

var errLongRead = errors.New("the other side read more bytes than were asked for")

// readLimit is the most bytes that one response brings from a read.
func readLimit(peer *conn.Peer) int {
	if peer == nil {
		return 4<<20 - 64<<10 // This leaves room for an error, within gRPC's default limit.
	}
	link := peer.Latest()
	limit := link.MaxPayload()
	if budget := peer.Endpoint().Config().Budget; budget != nil {
		limit = int(min(int64(limit), budget.Limit()/8))
	}
	return max(limit, link.ChunkSize())
}

func (c *Client) read(m *method, args []reflect.Value) []reflect.Value {
	buffer := args[0].Bytes()
	results := c.call(m, append([]reflect.Value{reflect.ValueOf(len(buffer))}, args[1:]...))
	data := results[0].Bytes()
	if len(data) > len(buffer) {
		data = nil
		setLastError(results, errLongRead)
	}
	return []reflect.Value{reflect.ValueOf(copy(buffer, data)), results[1]}
}

// read allocates no more than the limit, whatever the other side asks for. If the method fills
// that, it might have read more, so the caller gets the bytes with an error. Only a caller that
// cannot use the service in bulk.go comes to this.
func (in *incoming) read(ctx context.Context, args []reflect.Value) ([]reflect.Value, error) {
	asked := max(0, args[0].Int())
	size := int(min(asked, int64(readLimit(in.peer))))
	if err := in.Reserve(int64(size)); err != nil {
		return nil, overLimit(err)
	}
	buffer := takeReadBuffer(size)
	args[0] = reflect.ValueOf((*buffer)[:size:size])
	results := in.method.apply(ctx, in.share.value, args)
	data := append([]byte(nil), args[0].Bytes()[:results[0].Int()]...)
	putReadBuffer(buffer, len(data))
	if len(data) == size && int64(size) < asked && in.method.errorIn(results) == nil {
		setLastError(results, fault.New(codes.ResourceExhausted, "a %s of %d bytes is over the %d that one "+
			"message can bring; pass a smaller buffer", in.method.name, asked, size))
	}
	results[0] = reflect.ValueOf(slices.Clip(data))
	return results, nil
}

// readBuffers makes a read cost what it returns, and not what it had room for: io.ReadAll offers
// megabytes to each read of a pipe.
var readBuffers sync.Pool

// takeReadBuffer passes over one that is much larger, since the budget has counted only size.
func takeReadBuffer(size int) *[]byte {
	if buffer, ok := readBuffers.Get().(*[]byte); ok && size <= len(*buffer) && len(*buffer)/2 <= size {
		return buffer
	}
	return new(make([]byte, size))
}

// putReadBuffer takes the count of the bytes that were read, which a later reader must not find.
func putReadBuffer(buffer *[]byte, count int) {
	clear((*buffer)[:count])
	readBuffers.Put(buffer)
}
