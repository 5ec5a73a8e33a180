package handle

import (
	"context"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Serve implements [conn.Handles].
func (t *Table) Serve(
	ctx context.Context, caller *conn.Link, method string, req *wire.HandleRequest,
) (*codec.Chunk, error) {
	if !t.running.Enter(true) {
		return nil, errEnded()
	}
	defer t.running.Leave()
	l, resp := t.find(req.GetId(), caller), new(codec.Chunk)
	if method == wire.MethodClose {
		// Closing a handle that has ended succeeds, since either side may be the first to end it.
		var err error
		switch {
		case l == nil:
		case len(metadata.ValueFromIncomingContext(ctx, wire.ReleaseKey)) > 0:
			l.Release()
		default:
			l.endAndWait(func() { err = l.value.close() })
		}
		return resp, err
	}
	var failure error
	operation := func() {
		if method == wire.MethodRead {
			failure = read(l.value.Reader, min(req.GetSize(), uint32(caller.ChunkSize())), resp)
		} else {
			failure = write(l.value.Writer, req.GetData(), resp)
		}
	}
	if l == nil || !l.use(ctx, operation) {
		return nil, errEnded()
	}
	// The operation's error goes in the response, beside the bytes that it moved.
	resp.Status = wire.MarshalStatus(caller.Endpoint().Config().Errors.Encode(failure))
	return resp, nil
}

func read(reader io.Reader, size uint32, resp *codec.Chunk) error {
	if reader == nil {
		return fault.New(codes.InvalidArgument, "%w: it is not a reader", fault.ErrInvalidHandle)
	}
	buffer := memory.Pool.Get(int(size))
	clear(*buffer) // A faulty reader must not pass on what another message has left there.
	n, err := reader.Read(*buffer)
	resp.Pooled, resp.Data = buffer, (*buffer)[:n]
	if fault.IsEOF(err) {
		resp.Eof = true
		return nil
	}
	return err
}

func write(writer io.Writer, data []byte, resp *codec.Chunk) error {
	if writer == nil {
		return fault.New(codes.InvalidArgument, "%w: it is not a writer", fault.ErrInvalidHandle)
	}
	n, err := writer.Write(data)
	resp.Written = uint32(n)
	return err
}
