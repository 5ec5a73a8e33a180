// Package exact has interfaces whose calls must have the same outcome as they have in one process.
package exact

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/big"
	"strings"
	"time"

	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/structpb"
)

// Subject has a method for each way in which a copy could differ from its original.
type Subject interface {
	Edit(doc *Doc) (*Doc, error)
	Seal(dst, plaintext []byte) ([]byte, error)
	Scan(row []any, labels map[string]string) error
	Hold(value any) (any, error)
	Draw(shape Shape) (Shape, error)
	Count(fail string) (int, error)
	Create(ctx context.Context) (io.WriteCloser, error)
	Open(name string) (File, error)
	Pass(r io.Reader) (io.Reader, error)
	Pages(count int) ([]Page, error)
	Funcs(count int) ([]func() error, error)
	Point(shelf *Shelf) (Parts, error)
	Cut(index int) (a, b []byte, c, d []int, e, f []Square, err error)
}

// Files is served with the optional interfaces of its value.
type Files = fs.FS

type Doc struct {
	Title    string
	Tags     []string
	Allowed  map[string]bool
	Body     []byte
	Next     *Doc
	Parts    []*Doc
	Price    *big.Float
	Due      time.Time
	Lossy    Lossy
	Message  *structpb.Struct
	Info     fs.FileInfo
	File     *descriptorpb.FileDescriptorProto
	Words    Words
	Values   []*structpb.Value
	Nothings [][]struct{}
	Local    string `goplugin:"-"`
}

// Shelf has values within it that Parts can refer to.
type Shelf struct {
	Name    string
	ID      [4]byte
	Grid    [2][2]Square
	Rows    []Square
	Current *Square
	Local   string `goplugin:"-"`
}

type Parts struct {
	Name *string
	ID   []byte
	Line []Square
	Side *int
	Rows *[]Square
	// Shelf is one that the other fields may refer to.
	Shelf *Shelf
}

type Page struct{ Data [4096]byte }

// Lossy has a text marshaller that keeps only whole numbers.
type Lossy struct{ Value float64 }

func (l Lossy) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%.0f", l.Value), nil }

func (l *Lossy) UnmarshalText(text []byte) error {
	_, err := fmt.Sscan(string(text), &l.Value)
	return err
}

// Words has a text marshaller, and a part that a caller can hold.
type Words struct{ list []string }

func NewWords(list []string) Words { return Words{list} }
func (w Words) List() []string     { return w.list }

func (w Words) MarshalText() ([]byte, error) { return []byte(strings.Join(w.list, " ")), nil }

func (w *Words) UnmarshalText(text []byte) error {
	w.list = strings.Fields(string(text))
	return nil
}

// Tally is registered. Only its marshaller can reach its count.
type Tally struct{ count *int }

func NewTally() Tally { return Tally{new(0)} }
func (t Tally) Add()  { *t.count++ }

func (t Tally) MarshalText() ([]byte, error) { return fmt.Append(nil, *t.count), nil }

func (t *Tally) UnmarshalText(text []byte) error {
	*t = NewTally()
	_, err := fmt.Sscan(string(text), t.count)
	return err
}

// Flag is registered, and is one byte.
type Flag struct{ On bool }

type Shape interface{ Area() (int, error) }

// Square is registered.
type Square struct{ Side int }

func (s Square) Area() (int, error) { return s.Side * s.Side, nil }

type File interface {
	Name() (string, error)
	Close() error
}

// Syncer is an optional interface of a File.
type Syncer interface{ Sync() error }

// Rare is another, which is a combination of io's interfaces that a proxy would not otherwise have.
type Rare interface {
	io.ReadSeeker
	io.ByteWriter
}

// QuotaError is an error type of the interface's own package.
type QuotaError struct {
	Limit int
	cause error
}

func NewQuotaError(limit int, cause error) *QuotaError { return &QuotaError{limit, cause} }

func (e *QuotaError) Error() string { return fmt.Sprint("over the quota of ", e.Limit) }
func (e *QuotaError) Unwrap() error { return e.cause }
