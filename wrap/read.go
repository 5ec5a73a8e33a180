package wrap

import (
	"fmt"
	"reflect"
	"slices"
)

// The methods of io.Reader and io.ReaderAt fill their argument, which a copy would not carry back. So
// the buffer and the count change places: Read(p []byte) (n int, err error) crosses as Read(size int) (data []byte, err error).

func isRead(name string, in, out []reflect.Type) bool {
	params := []reflect.Type{reflect.TypeFor[[]byte]()}
	if name == "ReadAt" {
		params = append(params, reflect.TypeFor[int64]())
	}
	return (name == "Read" || name == "ReadAt") && slices.Equal(in, params) && slices.Equal(out, []reflect.Type{reflect.TypeFor[int](), errorType})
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
		if len(args) == 1 || total == len(buffer) || len(data) == 0 || lastError(results) != nil {
			return []reflect.Value{reflect.ValueOf(total), results[1]}
		}
	}
}

// serveRead allocates at most limit bytes, whatever the other side asks for.
func (m *method) serveRead(impl reflect.Value, args []reflect.Value, limit int) []reflect.Value {
	buffer := make([]byte, max(0, min(int(args[0].Int()), limit)))
	args[0] = reflect.ValueOf(buffer)
	results := m.apply(impl, args)
	if count := results[0].Int(); count > 0 {
		results[0] = reflect.ValueOf(buffer[:count])
	} else {
		results[0] = reflect.ValueOf([]byte(nil))
	}
	return results
}
