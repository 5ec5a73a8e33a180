// Package handles has an interface whose values cross as handles.
package handles

import (
	"context"
	"io"
	"iter"
)

// Hub passes a bundle each way, so that a test can choose what is in it.
type Hub interface {
	Trade(ctx context.Context, in Bundle) (Bundle, error)
	// Subscribe may call notify after it has returned.
	//
	//goplugin:keep
	Subscribe(notify func(event string) error) error
	Names(sessions ...Session) (iter.Seq[string], error)
}

type Bundle struct {
	Reader      io.Reader
	ReadCloser  io.ReadCloser
	Writer      io.Writer
	WriteCloser io.WriteCloser
	File        File
	Session     Session
	Sessions    []Session
	Namer       Namer
	Map         func(func(int) int, ...int) []int
	Padding     []byte
	Rows        iter.Seq2[[]byte, error]
	Prune       func(unwanted func(int) bool)
	Conn        Conn
	ReaderAt    io.ReaderAt
}

type Conn interface {
	Close(ctx context.Context) error
}

type Namer interface{ Name() (string, error) }

type Session interface {
	Namer
	io.Closer
}

type File interface {
	io.ReadSeeker
	io.ReaderAt
}
