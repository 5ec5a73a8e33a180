package wrap_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/handles"
	"github.com/goplugin/goplugin/wrap/testdata/handles/handlesplugin"
)

// lenient has a ReadAt that may be short with no error, as afero's files in memory do.
type lenient struct{ *bytes.Reader }

func (l lenient) ReadAt(p []byte, offset int64) (int, error) {
	n, err := l.Reader.ReadAt(p, offset)
	if n > 0 {
		err = nil
	}
	return n, err
}

func TestReadsGiveTheMethodsOwnResults(t *testing.T) {
	for _, size := range []int{10, 256 << 10, 800_000} {
		content := bytes.Repeat([]byte{1, 2}, size/2)
		h, _ := launch(t, func(context.Context, handles.Bundle) (handles.Bundle, error) {
			return handles.Bundle{File: lenient{bytes.NewReader(content)}, Reader: bytes.NewReader(content)}, nil
		})
		out := must(h.Trade(t.Context(), handles.Bundle{}))(t)
		for name, read := range map[string]func([]byte) (int, error){
			"ReadAt":          func(p []byte) (int, error) { return out.File.ReadAt(p, 0) },
			"Read":            out.File.Read,
			"a stream's Read": out.Reader.Read,
		} {
			buffer := make([]byte, size+5)
			if n, err := read(buffer); err != nil || !bytes.Equal(buffer[:n], content) {
				t.Errorf("%s = %d, %v; want all %d bytes, and no error", name, n, err, size)
			}
		}
		_, err := out.Reader.Read(make([]byte, 1<<20))
		equal(t, "the error at the end", err, io.EOF)
	}
}

type closedReader struct{}

func (closedReader) Read([]byte) (int, error) { return 0, fs.ErrClosed }

func TestEmptyReadReachesTheReader(t *testing.T) {
	s, _ := serveSubject(t, subject{pass: func(io.Reader) (io.Reader, error) { return closedReader{}, nil }})
	_, err := must(s.Pass(nil))(t).Read(nil)
	equal(t, "the error", err, fs.ErrClosed)
}

// records notes the size of each buffer that it is given, and a sum of the bytes.
type records struct{ calls *[]string }

func (r records) note(method string, p []byte, offset int64) (int, error) {
	if strings.HasPrefix(method, "Read") {
		_, _ = rand.NewChaCha8([32]byte{}).Read(p) // It never fails.
	}
	*r.calls = append(*r.calls, fmt.Sprint(method, " ", len(p), " ", offset, " ", crc32.ChecksumIEEE(p)))
	return len(p), nil
}

func (r records) Read(p []byte) (int, error)              { return r.note("Read", p, 0) }
func (r records) Write(p []byte) (int, error)             { return r.note("Write", p, 0) }
func (r records) ReadAt(p []byte, at int64) (int, error)  { return r.note("ReadAt", p, at) }
func (r records) WriteAt(p []byte, at int64) (int, error) { return r.note("WriteAt", p, at) }
func (r records) WriteString(s string) (int, error)       { return r.note("WriteString", []byte(s), 0) }
func (r records) Seek(int64, int) (int64, error)          { return 0, nil }
func (r records) Name() (string, error)                   { return strings.Join(*r.calls, "\n"), nil }

func newRecords() handles.Bundle {
	r := records{new([]string)}
	return handles.Bundle{Reader: r, Writer: r, Namer: struct{ handles.Namer }{r}}
}

// transfer calls each of io's methods, as a stream's own and as an optional one. It returns what
// the caller saw, and then what the value did.
func transfer(b handles.Bundle, size int) (string, error) {
	var seen strings.Builder
	var failures []error
	buffer := make([]byte, size)
	for _, call := range []func([]byte) (int, error){
		b.Reader.Read, b.Writer.Write, b.Writer.(io.Reader).Read, b.Reader.(io.Writer).Write,
		func(p []byte) (int, error) { return b.Reader.(io.ReaderAt).ReadAt(p, 7) },
		func(p []byte) (int, error) { return b.Writer.(io.WriterAt).WriteAt(p, 9) },
		func(p []byte) (int, error) { return b.Writer.(io.StringWriter).WriteString(string(p)) },
	} {
		n, err := call(buffer)
		fmt.Fprintln(&seen, n, crc32.ChecksumIEEE(buffer))
		failures = append(failures, err)
	}
	calls, err := b.Namer.Name()
	return seen.String() + calls, errors.Join(append(failures, err)...)
}

// tradeRecords transfers through its arguments, if it has any. Padding has the size, and then the
// outcome.
func tradeRecords(_ context.Context, in handles.Bundle) (handles.Bundle, error) {
	if in.Reader == nil {
		return newRecords(), nil
	}
	size, _ := strconv.Atoi(string(in.Padding))
	outcome, err := transfer(in, size)
	return handles.Bundle{Padding: []byte(outcome)}, err
}

func TestEachTransferIsOneCall(t *testing.T) {
	h, _ := goplugintest.Launch(t, handlesplugin.HubSpec, goplugintest.Subprocess("records"), failOnSilent(t),
		goplugin.WithMaxMessageSize(1<<20), goplugin.WithMemoryBudget(8<<20), goplugin.WithMaxConcurrentCalls(1))
	inHost := func(size int) (string, error) {
		lent := newRecords()
		lent.Padding = fmt.Append(nil, size)
		out, err := h.Trade(t.Context(), lent)
		return string(out.Padding), err
	}
	for _, size := range []int{0, 1, 256 << 10, 256<<10 + 1, 3 << 20} {
		want := must(transfer(newRecords(), size))(t)
		equal(t, "the calls of a plugin's value", must(transfer(must(h.Trade(t.Context(), handles.Bundle{}))(t), size))(t), want)
		equal(t, "the calls of a host's value", must(inHost(size))(t), want)
	}

	outcome, err := inHost(9 << 20)
	wantError(t, err, "the buffer of one Write")
	wantError(t, err, "the buffer of one WriteString")
	wantError(t, err, "the buffer of one ReadAt")
	wantError(t, err, "goplugin.WithMemoryBudget, or pass a smaller buffer")
	equal(t, "whether a buffer that is over the budget reached the value", strings.ContainsAny(outcome, "RW"), false)
}
