package wrap

import (
	"bytes"
	"context"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/wrap/convert"
	"github.com/goplugin/goplugin/wrap/internal/streams"
)

// A Read or a Write is one call of the value's own method, with a buffer of the caller's size,
// since a value may take each call for a record. A buffer that is larger than one piece crosses
// through the service [streams.Bulk], so that only the memory budget bounds it.

const bulkName = convert.StreamsPackage + ".Bulk"

// needsBulk reports whether a call of io's method of a name must go through [streams.Bulk]. The
// method is nil for a stream's own, whose handle would pass over an empty buffer.
func (c *Client) needsBulk(name string, m *method, values []reflect.Value) bool {
	if m == nil && name == "Close" || m != nil && !m.transfers || c.peer == nil {
		return false
	}
	size, bulk := values[0].Len(), c.service.bulk()
	fits := size <= c.peer.Latest().ChunkSize() && (size > 0 || m != nil)
	return !fits && bulk != nil && slices.Contains(c.offered, bulk.name)
}

// callBulk takes the parameters and the results of Read, ReadAt, Write, WriteAt or WriteString.
func (c *Client) callBulk(name string, values []reflect.Value) {
	buffer, offset := values[0], int64(0)
	if len(values) == 4 {
		offset = values[1].Int()
	}
	call := func(rpc string, lent any) []reflect.Value {
		args := []any{c.ctx, name, buffer.Len(), offset, lent}
		values := make([]reflect.Value, len(args))
		for i, arg := range args {
			values[i] = reflect.ValueOf(arg)
		}
		return c.call(c.service.bulk().methods[rpc], values)
	}
	var results []reflect.Value
	switch name {
	case "Write", "WriteAt":
		results = call("Drain", struct{ io.Reader }{bytes.NewReader(buffer.Bytes())})
	case "WriteString":
		results = call("Drain", struct{ io.Reader }{strings.NewReader(buffer.String())})
	default:
		filled := &bufferWriter{buffer: buffer.Bytes()}
		results = call("Fill", filled)
		count, err := filled.finish(results[0].Bytes())
		if err != nil {
			setLastError(results, err)
		}
		results[0] = reflect.ValueOf(count)
	}
	values[len(values)-2].Set(results[0])
	values[len(values)-1].Set(results[1])
}

// A bufferWriter fills the buffer of a Read.
type bufferWriter struct {
	mu     sync.Mutex
	buffer []byte
	count  int
}

func (w *bufferWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(p) > len(w.buffer)-w.count {
		return 0, errLongRead
	}
	w.count += copy(w.buffer[w.count:], p)
	return len(p), nil
}

// finish returns the count of all the bytes, and lets no more into the buffer.
func (w *bufferWriter) finish(last []byte) (int, error) {
	_, err := w.Write(last)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.buffer = w.buffer[:w.count]
	return w.count, err
}

// bulk implements [streams.Bulk] for one value.
type bulk struct {
	value any
	// methods names those of io's five that the other side may call.
	methods []string
	// using is held for reading while the value is in use, and for writing once its handle has
	// ended.
	using sync.RWMutex
}

var _ streams.Bulk = (*bulk)(nil)

// end follows the end of the value's handle. Like the handle itself, it lets no Read or Write
// start, and waits briefly for those under way.
func (b *bulk) end() {
	if b.using.TryLock() {
		return
	}
	locked := make(chan struct{})
	go func() {
		b.using.Lock()
		close(locked)
	}()
	select {
	case <-locked:
	case <-time.After(time.Second):
	}
}

// use calls one of io's methods.
func (b *bulk) use(method string, buffer []byte, offset int64) (int, error) {
	if !b.using.TryRLock() {
		return 0, fault.New(codes.FailedPrecondition, "%w: it has ended", fault.ErrInvalidHandle)
	}
	defer b.using.RUnlock()
	switch method {
	case "Read":
		return b.value.(io.Reader).Read(buffer)
	case "ReadAt":
		return b.value.(io.ReaderAt).ReadAt(buffer, offset)
	case "Write":
		return b.value.(io.Writer).Write(buffer)
	case "WriteString": // Nothing else has the buffer, so it need not be copied.
		return b.value.(io.StringWriter).WriteString(unsafe.String(unsafe.SliceData(buffer), len(buffer)))
	default:
		return b.value.(io.WriterAt).WriteAt(buffer, offset)
	}
}

// admit checks a request for a method that begins with a verb, and counts its buffer against a
// host's budget until release is called.
func (b *bulk) admit(ctx context.Context, verb, method string, size int) (piece int, release func(), _ error) {
	caller := conn.Caller(ctx)
	switch {
	case caller == nil:
		return 0, nil, errNoHandles()
	case size < 0 || !strings.HasPrefix(method, verb) || !slices.Contains(b.methods, method):
		return 0, nil, fault.New(codes.InvalidArgument, "the value has no method %.20q for %d bytes", method, size)
	}
	budget := caller.Endpoint().Config().Budget
	if !budget.Admit(int64(size)) {
		return 0, nil, fault.New(codes.ResourceExhausted, "%w, or pass a smaller buffer",
			budget.Exceeded("the buffer of one "+method))
	}
	return caller.ChunkSize(), func() { budget.Give(int64(size)) }, nil
}

func (b *bulk) Fill(ctx context.Context, method string, size int, offset int64, head io.Writer) ([]byte, error) {
	piece, release, err := b.admit(ctx, "Read", method, size)
	if err != nil {
		return nil, err
	}
	defer release()
	buffer := takeReadBuffer(size)
	count, own := b.use(method, (*buffer)[:size:size], offset)
	rest := (*buffer)[:count:size]
	for ; len(rest) > piece; rest = rest[piece:] {
		if _, err := head.Write(rest[:piece]); err != nil {
			return nil, err
		}
	}
	last := slices.Clip(append([]byte(nil), rest...))
	putReadBuffer(buffer, count)
	return last, own
}

func (b *bulk) Drain(ctx context.Context, method string, size int, offset int64, data io.Reader) (int, error) {
	piece, release, err := b.admit(ctx, "Write", method, size)
	if err != nil {
		return 0, err
	}
	defer release()
	buffer := make([]byte, size)
	for part := range slices.Chunk(buffer, piece) {
		if _, err := io.ReadFull(data, part); err != nil {
			return 0, err
		}
	}
	return b.use(method, buffer, offset)
}
