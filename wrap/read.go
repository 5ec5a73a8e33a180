package wrap

import (
	"context"
	"fmt"
	"reflect"
	"slices"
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

func (c *Client) read(m *method, args []reflect.Value) []reflect.Value {
	buffer, total := args[0].Bytes(), 0
	for {
		sent := []reflect.Value{reflect.ValueOf(min(len(buffer)-total, chunkSize(c.peer)))}
		if len(args) > 1 {
			sent = append(sent, reflect.ValueOf(args[1].Int()+int64(total)))
		}
		results := c.call(m, sent)
		data := results[0].Bytes()
		if len(data) > len(buffer)-total {
			data = nil
			setLastError(results, fmt.Errorf("%s returned more bytes than were asked for", m.name))
		}
		total += copy(buffer[total:], data)
		// Read may return fewer bytes than were asked for, but ReadAt may not.
		if len(args) == 1 || total == len(buffer) || len(data) == 0 || m.errorIn(results) != nil {
			return []reflect.Value{reflect.ValueOf(total), results[1]}
		}
	}
}

// read allocates at most one chunk, whatever the other side asks for.
func (in *incoming) read(ctx context.Context, args []reflect.Value) ([]reflect.Value, error) {
	size := max(0, min(args[0].Int(), int64(chunkSize(in.peer))))
	if err := in.Reserve(size); err != nil {
		return nil, overLimit(err)
	}
	buffer := make([]byte, size)
	args[0] = reflect.ValueOf(buffer)
	results := in.method.apply(ctx, in.share.value, args)
	var data []byte
	if count := results[0].Int(); count != 0 {
		data = buffer[:count]
	}
	results[0] = reflect.ValueOf(data)
	return results, nil
}
