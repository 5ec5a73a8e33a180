package api

import (
	"context"
	"io"
	"io/fs"
	"iter"
	"math/big"
	"time"
)

type API interface {
	Put(ctx context.Context, key string, record *Record, body io.Reader) (int, error)
	Scan(string, ...int8) iter.Seq2[Record, error]
	Stat(name string) (fs.FileInfo, error)
	Open(name string) (File, error)
	//goplugin:keep
	Watch(notify func([]*Record) error) error
}

type File interface {
	io.ReadCloser
	Name() string
}

type Record struct {
	Added  bool
	First  string
	When   time.Time
	Price  *big.Float
	Grid   [][]byte
	ByPair map[[2]int]time.Duration
	Err    error
}

// Refusal was an error like any other.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }
