package convert

import (
	"errors"
	"fmt"
	"math"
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
	call  *Call
	depth int
	notes []note
	zones zoneSet

	// objects is the memory that the message's pointers, slices and maps refer to.
	objects []object
	// seen leads from an address to the latest of the objects there, counting from 1.
	seen map[unsafe.Pointer]int
	// arguments is set for a response, which may refer to the memory of the request.
	arguments *arguments
	// repeating is set within a second copy of an object, and repeats measures all such copies.
	repeating bool
	repeats   int
	// entries keeps the order in which each map was written as a list, so that a second copy has the same.
	entries map[unsafe.Pointer]reflect.Value

	// inWrites is set while the writes to the arguments are encoded, and hidden has the handles in those.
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
	const largestReused, mostObjectsReused = 1 << 20, 1 << 14
	data := e.buffer[e.start:]
	if len(e.buffer) > largestReused || len(e.objects) > mostObjectsReused {
		return data
	}
	data = append([]byte(nil), data...)
	clear(e.seen)
	clear(e.objects)
	*e = encoder{writer: writer{e.buffer, len(e.buffer)}, seen: e.seen, objects: e.objects[:0]}
	encoders.Put(e)
	return data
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
	// spans is a stack, on which each message that is being read has the extent of each of its fields.
	spans []span
	notes map[place]*note
	zone  receivedZone

	// shared holds the objects that the notes say are referred to more than once, by their ids.
	shared map[place]*sharedObject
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
	const step = 4 << 10
	cost := int64(min(float64(count)*float64(size), math.MaxInt64/4))
	d.credit -= cost
	if d.credit >= 0 {
		return nil
	}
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
func (d *decoder) message(data []byte, number protowire.Number) (payload []byte, found bool, err error) {
	s := scanner{rest: data}
	if !s.find(number, protowire.BytesType) {
		return nil, false, s.err
	}
	payload = s.payload
	for joined := false; s.find(number, protowire.BytesType); joined = true {
		if !joined {
			if err := d.charge(len(data), 2); err != nil {
				return nil, false, err
			}
		}
		payload = append(payload, s.payload...)
	}
	return payload, true, s.err
}

func (d *decoder) text(payload []byte) (string, error) {
	if err := d.charge(len(payload), 1); err != nil {
		return "", err
	}
	return Unescape(string(payload)), nil
}

// memoryOf returns the bytes of an addressable value.
func memoryOf(value reflect.Value) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value.UnsafeAddr())), value.Type().Size())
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
