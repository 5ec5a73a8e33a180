package wrap

import (
	"io"
	"runtime"
	"sync/atomic"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
)

// sharedStream is a reader or a writer that this side has shared. It hides the Close of a
// value that was passed as a plain io.Reader or io.Writer, which the other side has no right to call.
type sharedStream struct{ *share }

func (s sharedStream) Read(p []byte) (int, error)  { return s.value.Interface().(io.Reader).Read(p) }
func (s sharedStream) Write(p []byte) (int, error) { return s.value.Interface().(io.Writer).Write(p) }

func (s sharedStream) Close() error {
	s.closed.Store(true)
	return s.closeStream()
}

func (s *share) closeStream() error {
	if !s.value.Type().Implements(closerType) {
		return nil
	}
	return handle.CloseValue(s.value.Interface())
}

// remoteReader is a reader that the other side has shared.
type remoteReader struct {
	reader io.Reader
	close  func() error
	// endsAtEOF is set for a reader whose handle this side must end, but that has no Close.
	endsAtEOF bool
	ended     atomic.Bool
}

func (r *remoteReader) Read(p []byte) (int, error) {
	if r.ended.Load() {
		return 0, io.EOF
	}
	n, err := r.reader.Read(p)
	r.finish(fault.IsEOF(err))
	return n, err
}

// WriteTo lets [io.Copy] use large reads.
func (r *remoteReader) WriteTo(w io.Writer) (int64, error) {
	if r.ended.Load() {
		return 0, nil
	}
	n, err := io.Copy(w, r.reader)
	r.finish(err == nil)
	return n, err
}

func (r *remoteReader) finish(atEOF bool) {
	if atEOF && r.endsAtEOF {
		r.ended.Store(true)
		_ = r.close() // It fails only if the other side is gone, and then so is the handle.
	}
	runtime.KeepAlive(r)
}

type remoteReadCloser struct{ *remoteReader }

func (r remoteReadCloser) Close() error { return r.close() }

// remoteWriter is a writer that the other side has shared.
type remoteWriter struct {
	writer io.Writer
	close  func() error
}

func (w *remoteWriter) Write(p []byte) (int, error) {
	defer runtime.KeepAlive(w)
	return w.writer.Write(p)
}

type remoteWriteCloser struct{ *remoteWriter }

func (w remoteWriteCloser) Close() error { return w.close() }
