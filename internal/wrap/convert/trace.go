package convert

import (
	"bytes"
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// A marshaller writes all that a value refers to, such as the sub-messages of a protobuf message,
// and knows nothing of their identity. So each side then walks the value with a tracer, which is a
// coder that writes and reads only notes. Each pointer, slice and map that it meets becomes an
// object like any other, which can be shared, written to, and referred to by a result.

// maxTraced allows for a oneof, a list and a pointer at each level of a message.
const maxTraced = 3 * protowire.DefaultRecursionLimit

// A visitor is an encoder or a decoder.
type visitor interface {
	visit(tracer *coder, value reflect.Value, at place) error
}

func (e *encoder) visit(tracer *coder, value reflect.Value, at place) error {
	return tracer.encode(e, value, at)
}

func (d *decoder) visit(tracer *coder, value reflect.Value, at place) error {
	return tracer.decode(d, nil, value, at)
}

// A walk visits the parts of a value.
type walk func(value reflect.Value, at place, v visitor) error

func (w walk) tracer(t reflect.Type, number protowire.Number) *coder {
	return &coder{
		goType: t, number: number,
		encode: func(e *encoder, value reflect.Value, at place) error { return w(value, at, e) },
		decode: func(d *decoder, _ []byte, value reflect.Value, at place) error { return w(value, at, d) },
	}
}

func visitMembers(members []member, value reflect.Value, at place, v visitor) error {
	for i := range members {
		m := &members[i]
		if err := v.visit(m.coder, m.of(value), m.place(at)); err != nil {
			return err
		}
	}
	return nil
}

func fieldTracer(field reflect.StructField) *coder {
	switch {
	case isHiddenPointer(field):
		return nil
	case field.Tag.Get("protobuf_oneof") != "":
		return walk(walkOneof).tracer(field.Type, numberOf(field))
	}
	// Protobuf leaves an absent field nil, where another marshaller might make it empty.
	return tracerOf(field.Type, numberOf(field), !isProtoField(field))
}

// walkOneof relies on each value of a oneof being a pointer, which is the interface's second word.
func walkOneof(value reflect.Value, at place, v visitor) error {
	if value.IsNil() || value.Elem().Kind() != reflect.Pointer {
		return nil
	}
	t := value.Elem().Type()
	traced := heldTracer(t)
	if traced == nil {
		return nil
	}
	return v.visit(traced, reflect.NewAt(t, unsafe.Add(addressOf(value), unsafe.Sizeof(uintptr(0)))).Elem(), at)
}

var heldTracers sync.Map

// heldTracer returns the tracer for a type that is known only from a value, or nil.
func heldTracer(t reflect.Type) *coder {
	known, ok := heldTracers.Load(t)
	if !ok {
		known, _ = heldTracers.LoadOrStore(t, tracerOf(t, 1, false))
	}
	return known.(*coder)
}

// tracerOf returns nil for a type that leads to no memory that can be traced. It takes whether the
// receiver must be told of a nil reference.
func tracerOf(t reflect.Type, number protowire.Number, notesNil bool) *coder {
	switch kind := t.Kind(); {
	case isGenerated(t):
		m := messageMarshaller(t)
		decode := func(d *decoder, _ []byte, value reflect.Value, at place) error {
			return m.traceReceived(d, value, at)
		}
		return &coder{goType: t, number: number, encode: m.traceSent, decode: decode}
	case kind == reflect.Struct:
		var members []member
		for field := range t.Fields() {
			if traced := fieldTracer(field); traced != nil {
				members = append(members, memberFor(field, traced))
			}
		}
		if members == nil {
			return nil
		}
		return walk(func(value reflect.Value, at place, v visitor) error {
			return visitMembers(members, value, at, v)
		}).tracer(t, number)
	case kind == reflect.Map || (kind == reflect.Pointer || kind == reflect.Slice) && t.Elem().Size() > 0:
		if written := undeclared(t, 1, false, nil); written != nil && written.contents != nil {
			return referenceTracer(written.contents, number, notesNil)
		}
	}
	return nil
}

// emptyPlace is that of a note which says that a slice or a map is empty, and not nil.
func emptyPlace(at place) place { return at.step(uint64(EmptyNumber)) }

// referenceTracer takes the coder with which writes to the contents are sent.
func referenceTracer(written *coder, number protowire.Number, notesNil bool) *coder {
	t, within := written.goType, walkWithin(written.goType)
	contents := &coder{goType: t, elem: written.elem}
	contents.encode = func(e *encoder, value reflect.Value, at place) error {
		switch {
		case e.repeating && !e.retracing:
		case value.IsNil():
			if notesNil {
				e.notes = append(e.notes, note{at: at, flags: flagNil})
			}
		case t.Kind() != reflect.Pointer && value.Len() == 0:
			e.notes = append(e.notes, note{at: emptyPlace(at)})
		case e.traced > maxTraced:
			return errDepth
		case e.mostObjects > 0 && len(e.objects) > e.mostObjects:
			return errRepeats
		case within != nil:
			e.traced++
			err := within(value, at, e)
			e.traced--
			return err
		}
		return nil
	}
	contents.decode = func(d *decoder, _ []byte, value reflect.Value, at place) error {
		if err := d.adopt(value, at); err != nil || within == nil || value.IsNil() {
			return err
		}
		return within(value, at, d)
	}
	c := reference(contents)
	c.number, c.entries, c.isTracer = number, written, true
	c.decode = func(d *decoder, _ []byte, value reflect.Value, at place) error {
		return d.retrace(c, value, at, notesNil)
	}
	return c
}

// retrace is [decoder.reference] for a value that a marshaller has set.
func (d *decoder) retrace(c *coder, value reflect.Value, at place, notesNil bool) error {
	if d.notes == nil && d.arguments == nil || value.Kind() == reflect.Pointer && value.IsNil() {
		return nil
	}
	if value.Kind() == reflect.Slice && value.Cap() > value.Len() {
		value.SetCap(value.Len()) // The sender has no such room, unless a note says so.
	}
	switch n := d.notes[at]; {
	case n == nil && d.shared[at] == nil:
		return d.reference(c, nil, value, at)
	case n != nil && n.flags&flagNil != 0 && !notesNil:
		return errMalformed // A message's getters would panic on a oneof that held nil.
	}
	noted := reflect.New(c.goType).Elem()
	d.unmarshalled = value
	err := d.reference(c, nil, noted, at)
	d.unmarshalled = reflect.Value{}
	if err == nil && !isSame(value, noted) {
		value.Set(noted)
	}
	return err
}

// adopt gives a reference the contents that its marshaller has read.
func (d *decoder) adopt(value reflect.Value, at place) error {
	read := d.unmarshalled
	d.unmarshalled = reflect.Value{}
	switch {
	case !read.IsValid():
	case value.IsNil():
		value.Set(read)
	default: // A note has given the slice its array.
		if err := d.resize(value, read.Len()); err != nil {
			return err
		}
		reflect.Copy(value, read)
	}
	switch {
	case !value.IsNil() || d.notes[emptyPlace(at)] == nil:
	case value.Kind() == reflect.Map:
		return d.makeMap(value, 0)
	case value.Kind() == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 0, 0))
	}
	return nil
}

// walkWithin returns the walk of what a pointer, a slice or a map refers to, or nil. Its places are
// those that a coder gives the same contents.
func walkWithin(t reflect.Type) walk {
	elem := tracerOf(t.Elem(), 1, true)
	switch {
	case elem == nil:
		return nil
	case t.Kind() == reflect.Pointer:
		return func(value reflect.Value, at place, v visitor) error { return v.visit(elem, value.Elem(), at.step(0)) }
	case t.Kind() == reflect.Map:
		return walkEntries(t, elem)
	}
	return func(value reflect.Value, at place, v visitor) error {
		for i := range value.Len() {
			if err := v.visit(elem, value.Index(i), at.step(uint64(i))); err != nil {
				return err
			}
		}
		return nil
	}
}

func walkEntries(t reflect.Type, elem *coder) walk {
	pool := newEntryPool(t)
	return func(value reflect.Value, at place, v visitor) error {
		current, before := pool.Get().(*entry), pool.Get().(*entry)
		for current.iterator.Reset(value); current.next(); {
			before.value.Set(current.value)
			if err := v.visit(elem, current.value, current.place(at)); err != nil {
				return err
			}
			if !isSame(current.value, before.value) {
				value.SetMapIndex(current.key, current.value)
			}
		}
		pool.put(current)
		pool.put(before)
		return nil
	}
}

func (m *marshaller) traceSent(e *encoder, value reflect.Value, at place) error {
	if e.repeating {
		return nil
	}
	return m.shape().trace(value, at, e)
}

// traceReceived also keeps what is needed to find a change to an argument.
func (m *marshaller) traceReceived(d *decoder, value reflect.Value, at place) error {
	if d.notes == nil && d.arguments == nil {
		return nil
	}
	s := m.shape()
	if err := s.trace(value, at, d); err != nil || d.arguments == nil || !s.needsFingerprint(value) {
		return err
	}
	if d.arguments.marshalled == nil {
		d.arguments.marshalled = map[unsafe.Pointer][]byte{}
	}
	fingerprint := m.fingerprint(value)
	d.arguments.marshalled[addressOf(value)] = fingerprint
	size := uintptr(len(fingerprint)) + recordCost
	if s.hidesMemory {
		d.arguments.hiding = append(d.arguments.hiding, hiding{m, addressOf(value), addressable(value), fingerprint})
		size += value.Type().Size()
	}
	return d.charge(1, size)
}

// A hiding value is a marshalled one that refers to memory which cannot be traced.
type hiding struct {
	*marshaller
	address unsafe.Pointer
	// copied is a shallow copy, and before its fingerprint.
	copied reflect.Value
	before []byte
}

// checkHidden fails for a write to such memory, unless the whole value can go back in its place.
func (a *arguments) checkHidden() error {
	for _, h := range a.hiding {
		if a.including(uintptr(h.address), false) == nil && !bytes.Equal(h.before, h.fingerprint(h.copied)) {
			return fmt.Errorf("the method changed what a %s refers to, which only its marshaller can reach; "+
				"pass a pointer to it", h.copied.Type())
		}
	}
	return nil
}

// redirect records a reference that a note has set, for [decoder.checkCycles].
func (d *decoder) redirect(c *coder, value reflect.Value) {
	if !c.isFlat && heldTracer(c.goType) != nil {
		d.redirected = append(d.redirected, addressable(value))
	}
}

// checkCycles fails if the notes have made a protobuf message contain itself. No sender in Go could
// have marshalled one, and to try would overflow the stack of this process.
func (d *decoder) checkCycles() error {
	if len(d.redirected) == 0 {
		return nil
	}
	e := &encoder{call: d.call, mostObjects: freeRepeats + 2*(d.size+len(d.call.originals.objects))}
	for _, value := range d.redirected {
		if err := heldTracer(value.Type()).encode(e, value, 0); err != nil {
			return err
		}
	}
	return nil
}
