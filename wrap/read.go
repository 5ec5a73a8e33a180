package wrap

import (
	"context"
	"fmt"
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
	params := []reflect.Type{reflect.TypeFor[[]byte]()}
	if m.name == verb+"At" {
		params = append(params, reflect.TypeFor[int64]())
	}
	results := []reflect.Type{reflect.TypeFor[int](), errorType}
	return (m.name == verb || m.name == verb+"At") && slices.Equal(m.in, params) && slices.Equal(m.out, results)
}

// readLimit is the most bytes that one call reads.
func readLimit(peer *conn.Peer) int {
	if peer == nil {
		return conn.MaxChunk
	}
	link := peer.Latest()
	if isFirstRelease(link.Hello()) {
		return link.ChunkSize() // It would cut a larger ReadAt short, and give no error.
	}
	limit := link.MaxPayload()
	if budget := peer.Endpoint().Config().Budget; budget != nil {
		limit = int(min(int64(limit), budget.Limit()/8))
	}
	return max(limit, link.ChunkSize())
}

// read calls the method once, unless a ReadAt has filled a whole message and more is wanted. A
// second Read could wait for bytes that never come.
func (c *Client) read(m *method, args []reflect.Value) []reflect.Value {
	buffer, total := args[0].Bytes(), 0
	for {
		size := min(len(buffer)-total, readLimit(c.peer))
		sent := []reflect.Value{reflect.ValueOf(size)}
		if len(args) > 1 {
			sent = append(sent, reflect.ValueOf(args[1].Int()+int64(total)))
		}
		results := c.call(m, sent)
		data := results[0].Bytes()
		if len(data) > size {
			data = nil
			setLastError(results, fmt.Errorf("%s returned more bytes than were asked for", m.name))
		}
		total += copy(buffer[total:], data)
		if len(args) == 1 || total == len(buffer) || len(data) < size || m.errorIn(results) != nil {
			return []reflect.Value{reflect.ValueOf(total), results[1]}
		}
	}
}

// read allocates no more than the limit, whatever the other side asks for.
func (in *incoming) read(ctx context.Context, args []reflect.Value) ([]reflect.Value, error) {
	asked := max(0, args[0].Int())
	size := min(asked, int64(readLimit(in.peer)))
	if size < asked && len(args) > 1 {
		return nil, fault.New(codes.ResourceExhausted, "a ReadAt of %d bytes is over the %d that the limit on a "+
			"message and the memory budget allow; read less at a time", asked, size)
	}
	if err := in.Reserve(size); err != nil {
		return nil, overLimit(err)
	}
	buffer := takeReadBuffer(int(size))
	args[0] = reflect.ValueOf((*buffer)[:size:size])
	results := in.method.apply(ctx, in.share.value, args)
	var data []byte
	if count := results[0].Int(); count != 0 {
		filled := args[0].Bytes()[:count]
		data = slices.Clone(filled)
		clear(filled)
	}
	readBuffers.Put(buffer)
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
