package goplugin

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// maxChunk is the most that one round trip moves.
	maxChunk = 256 << 10
	// maxEmptyReads is bufio's patience with a reader that returns nothing.
	maxEmptyReads = 100
)

// ShareReader lets the other side read r, for as long as scope lasts. Put the
// handle in any field of a message. Nothing is read ahead: each Read there is
// one Read of r. If r is an [io.Closer], the other side's Close closes it.
func ShareReader(scope context.Context, to Peer, r io.Reader) (*gopluginpb.ReaderHandle, *Lease, error) {
	if r == nil {
		return nil, nil, errors.New("goplugin.ShareReader: the reader is nil")
	}
	owner, id, lease, err := share(scope, to, shared{reader: r, closers: closersOf(r)})
	if err != nil {
		return nil, nil, err
	}
	return &gopluginpb.ReaderHandle{Owner: owner, Id: id}, lease, nil
}

// ShareWriter lets the other side write to w, for as long as scope lasts. Nothing
// is buffered. If w is an [io.Closer], the other side's Close closes it.
func ShareWriter(scope context.Context, to Peer, w io.Writer) (*gopluginpb.WriterHandle, *Lease, error) {
	if w == nil {
		return nil, nil, errors.New("goplugin.ShareWriter: the writer is nil")
	}
	owner, id, lease, err := share(scope, to, shared{writer: w, closers: closersOf(w)})
	if err != nil {
		return nil, nil, err
	}
	return &gopluginpb.WriterHandle{Owner: owner, Id: id}, lease, nil
}

// OpenReader returns the reader behind a handle. Its reads are bounded by ctx.
// Each is a round trip, so put a [bufio.Reader] in front of small ones.
func OpenReader(ctx context.Context, from Peer, handle *gopluginpb.ReaderHandle) (io.ReadCloser, error) {
	r, err := open(ctx, from, handle)
	if err != nil {
		return nil, err
	}
	return &remoteReader{remote: r, ctx: ctx}, nil
}

// OpenWriter returns the writer behind a handle. Its writes are bounded by ctx.
// Each is a round trip, so put a [bufio.Writer] in front of small ones.
func OpenWriter(ctx context.Context, from Peer, handle *gopluginpb.WriterHandle) (io.WriteCloser, error) {
	r, err := open(ctx, from, handle)
	if err != nil {
		return nil, err
	}
	return &remoteWriter{remote: r, ctx: ctx}, nil
}

// chunkSize leaves room for a status within both sides' message limits.
func (l *link) chunkSize() int {
	theirs := max(minMaxMessage, cmp.Or(l.hello.Load().GetMaxMessageSize(), defaultMaxMessage))
	return int(min(maxChunk, uint64(l.config.MaxMessage)/2, theirs/2))
}

type remoteReader struct {
	*remote
	ctx context.Context
}

func (r *remoteReader) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	data, err := r.next(len(p))
	return copy(p, data), err
}

// WriteTo lets [io.Copy] use large reads.
func (r *remoteReader) WriteTo(w io.Writer) (total int64, err error) {
	// Sizes grow, so that a short stream does not cost the other side a large buffer.
	for size := 8 << 10; ; size = min(2*size, maxChunk) {
		data, readErr := r.next(size)
		if len(data) > 0 {
			n, err := w.Write(data)
			if total += int64(n); err == nil && n < len(data) {
				err = io.ErrShortWrite
			}
			if err != nil {
				return total, err
			}
		}
		if isEOF(readErr) {
			return total, nil
		} else if readErr != nil {
			return total, readErr
		}
	}
}

func (r *remoteReader) next(size int) ([]byte, error) {
	size = min(size, r.link.chunkSize())
	for range maxEmptyReads {
		resp, err := r.call(r.ctx, wire.MethodRead, &wire.HandleRequest{Size: uint32(size)})
		switch {
		case len(resp.GetData()) > size:
			return nil, newError(codes.Internal, "%s returned more bytes than were asked for", r.link.other)
		case resp.GetEof():
			return resp.GetData(), io.EOF
		case err != nil || len(resp.GetData()) > 0:
			return resp.GetData(), err
		}
	}
	return nil, io.ErrNoProgress
}

type remoteWriter struct {
	*remote
	ctx context.Context
}

func (w *remoteWriter) Write(p []byte) (total int, err error) {
	for chunk := range slices.Chunk(p, w.link.chunkSize()) {
		resp, err := w.call(w.ctx, wire.MethodWrite, &wire.HandleRequest{Data: chunk})
		written := int(min(resp.GetWritten(), uint32(len(chunk))))
		if total += written; err == nil && written < len(chunk) {
			err = io.ErrShortWrite
		}
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// handleMethods serves this side's readers and writers.
func (d *dispatcher) handleMethods() []grpc.MethodDesc {
	return []grpc.MethodDesc{
		d.handleMethod(wire.MethodRead, func(value shared, req *wire.HandleRequest, resp *wire.HandleResponse) error {
			if value.reader == nil {
				return newError(codes.InvalidArgument, "%w: it is not a reader", ErrInvalidHandle)
			}
			buf := make([]byte, min(req.GetSize(), uint32(d.caller().chunkSize())))
			n, err := value.reader.Read(buf)
			if resp.Data, resp.Eof = buf[:n], isEOF(err); resp.GetEof() {
				return nil
			}
			return err
		}),
		d.handleMethod(wire.MethodWrite, func(value shared, req *wire.HandleRequest, resp *wire.HandleResponse) error {
			if value.writer == nil {
				return newError(codes.InvalidArgument, "%w: it is not a writer", ErrInvalidHandle)
			}
			n, err := value.writer.Write(req.GetData())
			resp.Written = uint32(n)
			return err
		}),
		wire.Unary(wire.MethodClose, d.closeHandle),
	}
}

func (d *dispatcher) handleMethod(path string, op func(shared, *wire.HandleRequest, *wire.HandleResponse) error) grpc.MethodDesc {
	return wire.Unary(path, func(ctx context.Context, req *wire.HandleRequest) (_ *wire.HandleResponse, err error) {
		defer d.sentinels.conclude(&err)
		resp := new(wire.HandleResponse)
		entry := d.handles.Get(req.GetId(), d.caller().id)
		if entry == nil || !entry.Use(ctx, func() { resp.Status = wire.MarshalStatus(d.sentinels.encode(op(entry.Value, req, resp))) }) {
			return nil, errNoSuchHandle()
		}
		return resp, nil
	})
}

// closeHandle succeeds for a lease that has already ended, since either side may be first.
func (d *dispatcher) closeHandle(_ context.Context, req *wire.HandleRequest) (_ *wire.HandleResponse, err error) {
	defer d.sentinels.conclude(&err)
	if entry := d.handles.Get(req.GetId(), d.caller().id); entry != nil {
		entry.Finish(func() {
			for _, closer := range entry.Value.closers {
				err = cmp.Or(err, closer.Close())
			}
		})
	}
	return new(wire.HandleResponse), err
}
