// Package streams is the parent of the code that is generated for io's interfaces.
package streams

import (
	"context"
	"io"
)

// Bulk makes one call of a value's Read, ReadAt, Write, WriteAt or WriteString, with a buffer of
// any size. The bytes move in pieces, through a reader or a writer that the caller lends.
type Bulk interface {
	// Fill calls the method Read or ReadAt with a buffer of a size. It writes what was read to
	// head, but for the last piece, which it returns.
	Fill(ctx context.Context, method string, size int, offset int64, head io.Writer) (last []byte, err error)
	// Drain reads size bytes from data, and passes them to Write, WriteAt or WriteString.
	Drain(ctx context.Context, method string, size int, offset int64, data io.Reader) (n int, err error)
}
