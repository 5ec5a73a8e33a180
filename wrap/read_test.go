package wrap_test

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/wrap/testdata/handles"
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

func TestLargeReadsStayWithinASmallBudget(t *testing.T) {
	content := make([]byte, 12<<20)
	h, _ := launch(t, func(_ context.Context, in handles.Bundle) (handles.Bundle, error) {
		buffer := make([]byte, len(content))
		_, err := in.ReaderAt.ReadAt(buffer, 0)
		wantOverBudget(t, "a ReadAt that the host cannot make whole", err)
		_, err = io.ReadFull(in.Reader, buffer)
		return handles.Bundle{ReaderAt: bytes.NewReader(buffer)}, err
	}, goplugin.WithMemoryBudget(8<<20))
	in := handles.Bundle{Reader: bytes.NewReader(content), ReaderAt: bytes.NewReader(content)}
	out := must(h.Trade(t.Context(), in))(t)
	equal(t, "the bytes read", must(out.ReaderAt.ReadAt(make([]byte, len(content)), 0))(t), len(content))
}
