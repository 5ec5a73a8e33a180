package handle

import (
	"cmp"
	"context"
	"io"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// maxEmptyReads is how often a reader may return no bytes and no error, as in package bufio.
const maxEmptyReads = 100

// Reader returns the reader behind the handle. Its reads are bounded by ctx.
func (o *Opened) Reader(ctx context.Context) io.ReadCloser { return &remoteReader{o, ctx} }

// Writer returns the writer behind the handle. Its writes are bounded by ctx.
func (o *Opened) Writer(ctx context.Context) io.WriteCloser { return &remoteWriter{o, ctx} }

type remoteReader struct {
	*Opened
	ctx context.Context
}

func (r *remoteReader) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	data, err := r.next(p)
	return copy(p, data), err
}

// WriteTo lets [io.Copy] use large reads.
func (r *remoteReader) WriteTo(w io.Writer) (total int64, err error) {
	// Sizes grow, so that a short stream does not cost the other side a large buffer.
	for size := 8 << 10; err == nil; size = min(2*size, conn.MaxChunk) {
		var n int
		var atEnd bool
		n, atEnd, err = r.copyNext(w, size)
		total += int64(n)
		if atEnd {
			break
		}
	}
	return total, err
}

// copyNext passes at most size bytes to w.
func (r *remoteReader) copyNext(w io.Writer, size int) (n int, atEnd bool, err error) {
	buffer := memory.Pool.Get(size)
	defer memory.Pool.Put(buffer)
	data, readErr := r.next(*buffer)
	if len(data) > 0 {
		n, err = w.Write(slices.Clip(data))
		if err == nil && n < len(data) {
			err = io.ErrShortWrite
		}
	}
	if fault.IsEOF(readErr) {
		return n, true, err
	}
	return n, false, cmp.Or(err, readErr)
}

// next returns no more bytes than the buffer has room for. They are usually in that buffer.
func (r *remoteReader) next(buffer []byte) ([]byte, error) {
	size := min(len(buffer), r.link.ChunkSize())
	for range maxEmptyReads {
		resp, err := r.call(r.ctx, wire.MethodRead, &wire.HandleRequest{Size: uint32(size)}, buffer[:size])
		switch {
		case len(resp.GetData()) > size:
			return nil, fault.New(codes.Internal, "%s returned more bytes than were asked for", r.link.Other())
		case resp.GetEof():
			return resp.GetData(), io.EOF
		case err != nil || len(resp.GetData()) > 0:
			return resp.GetData(), err
		}
	}
	return nil, io.ErrNoProgress
}

type remoteWriter struct {
	*Opened
	ctx context.Context
}

func (w *remoteWriter) Write(p []byte) (total int, err error) {
	for chunk := range slices.Chunk(p, w.link.ChunkSize()) {
		resp, err := w.call(w.ctx, wire.MethodWrite, &wire.HandleRequest{Data: chunk}, nil)
		written := int(min(resp.GetWritten(), uint32(len(chunk))))
		total += written
		if err == nil && written < len(chunk) {
			err = io.ErrShortWrite
		}
		if err != nil {
			return total, err
		}
	}
	return total, nil
}
