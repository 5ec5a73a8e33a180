// Package values has an interface with every kind of signature and of value.
package values

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"net/netip"
	"net/url"
	"sync"
	"time"

	"github.com/goplugin/goplugin/wrap/testdata/values/other"
)

var ErrMissing = errors.New("missing")

// Code is an error that can be a constant.
type Code int

func (Code) Error() string { return "code" }

const ErrConstant Code = 3

// Wrapper has the text of the error that it wraps.
type Wrapper struct{ error }

func (w *Wrapper) Unwrap() error { return w.error }

var ErrWrapper = &Wrapper{ErrMissing}

// Mirror returns what it is given.
type Mirror interface {
	other.Store[string, []int]
	fmt.Stringer

	Echo(ctx context.Context, v Value) (Value, error)
	Nothing()
	Join(string, ...int) (string, int)
	// Fail returns its arguments. Its context is not the first of them.
	Fail(n int, _ context.Context, failure error) (int, error)

	// These two are left out.
	Events(goplugin int) (<-chan string, error)
	Sys() any
}

// Counters is an instance of a generic interface.
type Counters = other.Store[Level, *int]

// Value has one field of each kind.
type Value struct {
	Info fs.FileInfo
	Base
	*Extra
	hidden

	Text    string // It need not be UTF-8.
	Small   int8
	Level   Level
	Float   float64
	Complex complex64
	Bytes   []byte
	Digest  [4]byte
	Grid    [2][]string
	Number  *int
	Twice   **string
	List    *[]int
	Next    *Value
	Nodes   []*Node
	Tree    Tree
	Headers map[string][]string
	ByPoint map[struct{ X, Y int }]*bool
	When    time.Time
	Times   []*time.Time
	Wait    time.Duration
	Err     error
	Errs    []error
	Addr    netip.Addr
	Big     *big.Int
	URL     url.URL
	Stamped Stamped
	Picky   Picky

	Mutex *sync.Mutex `goplugin:"-"`
	_     [0]func()
}

type Base struct{ ID uint64 }

type Extra struct{ Note string }

type hidden struct{ Promoted string }

// Level has a marshaller that loses information, and so must cross as a number.
type Level int16

func (Level) MarshalText() ([]byte, error) { return []byte("level"), nil }
func (*Level) UnmarshalText([]byte) error  { return nil }

type Node struct{ Children []*Node }

type Tree map[string]Tree

// Stamped has the marshallers of time.Time, which would lose its label.
type Stamped struct {
	time.Time
	Label string
}

// Picky fails to marshal if it is "unsendable", and to unmarshal if it is "unreadable".
type Picky struct{ text string }

func NewPicky(text string) Picky { return Picky{text} }

func (p Picky) MarshalText() ([]byte, error) {
	if p.text == "unsendable" {
		return nil, ErrMissing
	}
	return []byte(p.text), nil
}

func (p *Picky) UnmarshalText(text []byte) error {
	if p.text = string(text); p.text == "unreadable" {
		return ErrMissing
	}
	return nil
}
