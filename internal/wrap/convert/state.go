package convert

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"reflect"
	"sync"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

// maxDepth is how many levels of messages can be within a request or a response.
const maxDepth = memory.MaxDepth - 1

var (
	errDepth = fmt.Errorf("the value is nested more than %d messages deep, which protobuf cannot decode; use a slice",
		memory.MaxDepth)
	// ErrTooLarge means that a message would be larger than [Call.MaxSize].
	ErrTooLarge = errors.New("the message is over the limit on its size; see goplugin.WithMaxMessageSize")
)

// An encoder is the state of writing one message.
type encoder struct {
	writer
	call *Call
	// depth counts the messages that are open, and traced the references within a marshalled value.
	depth, traced int
	notes         []note
	zones         zoneSet

	// objects is the memory that the message's pointers, slices and maps refer to.
	objects []object
	// mostObjects, unless it is zero, bounds a walk that writes nothing for MaxSize to bound.
	mostObjects int
	// seen leads from an address to the latest of the objects there, counting from 1.
	seen map[uintptr]int32
	// spare is how many bytes of capacity a request's slices have beyond their elements.
	spare uint64
	// arguments is set for a response, which may refer to the memory of the request.
	arguments *arguments
	// repeating is set within a second copy of an object, and repeats measures all such copies.
	repeating bool
	repeats   int
	// retracing is set if the copy is within a marshalled value, and the original is not. The
	// receiver may read the copy first, so it needs the notes that say what is nil and what is
	// empty.
	retracing bool
	// entries keeps the order in which each map was written as a list, so that a second copy has
	// the same.
	entries map[unsafe.Pointer]reflect.Value

	// inWrites is set while the writes to the arguments are encoded, and hidden has the handles in
	// those.
	inWrites bool
	hidden   []Handle
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

func newEncoder(call *Call) *encoder {
	e := encoders.Get().(*encoder)
	e.call = call
	return e
}

// finish returns the message, and ends the encoder's use.
func (e *encoder) finish() []byte {
	const largestReused = 1 << 20
	data := e.buffer[e.start:]
	objectLists.put(e.objects)
	if len(e.buffer) > largestReused || len(e.seen) > mostReused {
		return data
	}
	data = append([]byte(nil), data...)
	clear(e.seen)
	*e = encoder{writer: writer{e.buffer, len(e.buffer)}, seen: e.seen}
	encoders.Put(e)
	return data
}

// mostReused bounds the length of a list or a map that is kept for another call.
const mostReused = 1 << 14

// A listPool holds empty lists, so that a call with many objects need not grow its own.
type listPool[T any] struct{ pool sync.Pool }

var (
	objectLists   listPool[object]
	argumentLists listPool[argument]
)

// add appends to a list, which is nil or from this pool.
func (p *listPool[T]) add(list *[]T, element T) {
	if *list == nil {
		if empty, ok := p.pool.Get().(*[]T); ok {
			*list = *empty
		}
	}
	*list = append(*list, element)
}

func (p *listPool[T]) put(list []T) {
	if list != nil && len(list) <= mostReused {
		clear(list)
		p.pool.Put(new(list[:0]))
	}
}

// check is called for each message and each element of a list.
func (e *encoder) check() error {
	switch {
	case e.depth > maxDepth:
		return errDepth
	case e.size() > e.call.MaxSize:
		return ErrTooLarge
	}
	return nil
}

// A decoder is the state of reading one message.
type decoder struct {
	call *Call
	// size is the length of the whole message.
	size           int
	depth, deepest int
	// credit is memory that has been reserved, and is not yet used.
	credit int64
	// spans is a stack, on which each message that is being read has the extent of each of its
	// fields.
	spans []span
	notes map[place]*note
	// rules has the notes about time zones, in the order of their places.
	rules []*note
	zone  receivedZone
	// block has room for small values from its length on.
	block []byte

	// shared holds the objects that the notes say are referred to more than once, by their ids.
	shared  map[place]*sharedObject
	nesting nesting
	// redirected has the references that notes have led into a nest or an argument.
	redirected []reflect.Value
	// unmarshalled has the contents of the reference that is being traced, if a note is about it.
	unmarshalled reflect.Value
	// arguments is set for a request, whose memory the method may change.
	arguments *arguments
	// originals is set for a response, and is the memory that the caller passed.
	originals *originals
}

type span struct{ start, end int }

// What things cost beside their Go values, in bytes.
const (
	levelCost  = 2 << 10
	mapCost    = 64
	recordCost = 160
	// HandleCost is what a handle costs the side that holds it, or that serves it.
	HandleCost = 2 << 10
)

// charge counts the memory of some values, before it is allocated.
func (d *decoder) charge(count int, size uintptr) error {
	high, cost := bits.Mul64(uint64(count), uint64(size))
	if high > 0 || cost > math.MaxInt64/4 {
		cost = math.MaxInt64 / 4
	}
	d.credit -= int64(cost)
	if d.credit >= 0 {
		return nil
	}
	const step = 4 << 10
	wanted := step - d.credit
	d.credit = step
	return d.call.Side.Reserve(wanted)
}

// enter begins a message within the current one. The caller must lower the depth again.
func (d *decoder) enter() error {
	d.depth++
	if d.depth <= d.deepest {
		return nil
	}
	d.deepest = d.depth
	if d.depth > maxDepth {
		return errDepth
	}
	return d.charge(1, levelCost)
}

// message returns the fields of a message. Protobuf merges its occurrences, which is to join them.
func (d *decoder) message(data []byte, number protowire.Number) ([]byte, error) {
	s := scanner{data: data}
	if !s.find(number, protowire.BytesType) {
		return nil, s.err()
	}
	payload := s.payload()
	for joined := false; s.find(number, protowire.BytesType); joined = true {
		if !joined {
			if err := d.charge(len(data), 2); err != nil {
				return nil, err
			}
		}
		payload = append(payload, s.payload()...)
	}
	return payload, s.err()
}

func (d *decoder) text(payload []byte) (string, error) {
	if err := d.charge(len(payload), 1); err != nil {
		return "", err
	}
	if len(payload) == 0 || len(payload) > maxSmall {
		return Unescape(string(payload)), nil
	}
	text := d.small(len(payload), 1)
	copy(text, payload)
	return Unescape(unsafe.String(&text[0], len(text))), nil
}

// Short strings and short slices of numbers are cut from blocks, since to allocate each would take
// longer than to read it. The blocks are small, so that a value which is kept holds on to little.
const maxSmall, blockSize = 64, 512

// small returns zeroed memory for a value with no pointers. Its alignment is a power of two.
func (d *decoder) small(size, alignment int) []byte {
	start := (len(d.block) + alignment - 1) &^ (alignment - 1)
	if start+size > cap(d.block) {
		d.block, start = make([]byte, 0, min(blockSize, max(maxSmall, d.size&^7))), 0
	}
	d.block = d.block[:start+size]
	return d.block[start : start+size : start+size]
}

// memoryOf returns the bytes of an addressable value.
func memoryOf(value reflect.Value) []byte {
	return unsafe.Slice((*byte)(addressOf(value)), value.Type().Size())
}

var zeros [4096]byte

// isZeroed is true of a zero value, and unlike [reflect.Value.IsZero], false of a negative zero.
// It also looks at spare capacity, which may be another goroutine's: see spare.go.
//
//go:norace
func isZeroed(memory []byte) bool {
	for len(memory) > 0 {
		n := min(len(memory), len(zeros))
		if string(memory[:n]) != string(zeros[:n]) {
			return false
		}
		memory = memory[n:]
	}
	return true
}

// addressable returns a copy of a value that has an address.
func addressable(value reflect.Value) reflect.Value {
	copied := reflect.New(value.Type()).Elem()
	copied.Set(value)
	return copied
}
