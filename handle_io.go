package goplugin

import (
	"context"
	"errors"
	"io"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/conn"
)

// ShareReader lets the other side read r, for as long as scope lasts. Put the
// handle in any field of a message. Nothing is read ahead: each Read there is
// one Read of r. If r is an [io.Closer], the other side's Close closes it.
func ShareReader(scope context.Context, to Peer, r io.Reader) (*gopluginpb.ReaderHandle, *Lease, error) {
	if r == nil {
		return nil, nil, errors.New("goplugin.ShareReader: the reader is nil")
	}
	owner, id, lease, err := to.connection().Share(scope, conn.Shared{Reader: r})
	if err != nil {
		return nil, nil, err
	}
	return &gopluginpb.ReaderHandle{Owner: owner, Id: id}, &Lease{lease}, nil
}

// ShareWriter lets the other side write to w, for as long as scope lasts. Nothing
// is buffered. If w is an [io.Closer], the other side's Close closes it.
func ShareWriter(scope context.Context, to Peer, w io.Writer) (*gopluginpb.WriterHandle, *Lease, error) {
	if w == nil {
		return nil, nil, errors.New("goplugin.ShareWriter: the writer is nil")
	}
	owner, id, lease, err := to.connection().Share(scope, conn.Shared{Writer: w})
	if err != nil {
		return nil, nil, err
	}
	return &gopluginpb.WriterHandle{Owner: owner, Id: id}, &Lease{lease}, nil
}

// OpenReader returns the reader behind a handle. Its reads are bounded by ctx.
// Each is a round trip, so put a [bufio.Reader] in front of small ones.
func OpenReader(ctx context.Context, from Peer, handle *gopluginpb.ReaderHandle) (io.ReadCloser, error) {
	opened, err := from.connection().Open(ctx, handle)
	if err != nil {
		return nil, err
	}
	return opened.Reader(ctx), nil
}

// OpenWriter returns the writer behind a handle. Its writes are bounded by ctx.
// Each is a round trip, so put a [bufio.Writer] in front of small ones.
func OpenWriter(ctx context.Context, from Peer, handle *gopluginpb.WriterHandle) (io.WriteCloser, error) {
	opened, err := from.connection().Open(ctx, handle)
	if err != nil {
		return nil, err
	}
	return opened.Writer(ctx), nil
}
