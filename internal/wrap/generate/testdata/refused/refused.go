package refused

import (
	"context"
	"sync"
	"text/scanner"
	"time"
	"unsafe"
)

type Refused interface {
	Watch(events chan<- string) error      // want Refused.Watch: parameter events: chan<- string cannot cross, .*; use a function
	Get() (chan int, error)                // want Refused.Get: result 1: chan int cannot cross, .* --omit refused.Refused.Get
	Done() chan int                        // want use a function or an iter.Seq$
	Twice(a, b context.Context) error      // want parameter b: context.Context cannot cross
	Peek(unsafe.Pointer) error             // want unsafe.Pointer cannot cross
	Index(map[*int]bool) error             // want compared by address
	Seal(Sealed) error                     // want no other package can implement its method seal
	Lock(*sync.Mutex) error                // want sync.Mutex cannot cross, because all its state is unexported; .* --omit
	Count(Undefined) error                 // want has a type that does not compile
	Each(visit func(chan int) error) error // want chan int cannot cross
	Plan(Date) error                       // want Date cannot cross, because all its state is unexported; .* marshaller$
	Scan(scanner.Scanner) error
	Stats() (Stats, error)
	//goplugin:kep // want is not a directive
	Typo(func() error) error
	// goplugin:keep // want is not a directive
	Spaced(func() error) error
	Login(Login) error
}

type Stats struct { // want Stats is not an interface
	Done  chan bool       // want Stats.Done: chan bool cannot cross, .* or leave the field out with the tag `goplugin:"-"`
	count int             // want Stats.count cannot cross, because it is unexported; export it
	Ctx   context.Context // want context.Context cannot cross
	Name  string          `goplugin:"name"` // want the only one is `goplugin:"-"`
	Fine  chan bool       `goplugin:"-"`
	Other sync.Mutex      // want Stats.Other: sync.Mutex cannot cross
	Again sync.Mutex      // want Stats.Again: sync.Mutex cannot cross
}

type Login struct {
	Password string `goplugin: "-"`         // want which Go does not read as ours, so the field would cross
	Token    string `json:"t",goplugin:"-"` // want which Go does not read as ours
	Key      string `Goplugin:"-"`          // want which Go does not read as ours
	Seed     string `go-plugin:"-"`         // want which Go does not read as ours
	Pin      string `goplugin:-`            // want which Go does not read as ours
	Name     string `json:"goplugin" go:"x"`
}

type Date time.Time

type Sealed interface{ seal() }

type Generic[T any] interface{ Get() T } // want declare an instance, as in "type StringGeneric = Generic\[string\]"

type Number interface{ ~int } // want is a constraint

type hidden interface{ Get() } // want is not exported

type Broken interface { // want has a type that does not compile
	Missing
	Get()
}
