package convert

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"
)

// A value that two pointers, slices or maps refer to is written twice, so that any language can
// read it. A note then tells a Go receiver that the two are one.

// The second copies may have this many references, and repeatsPerObject more for each object.
// Without a limit, a few dozen pointers that share their targets in pairs would take for ever.
const (
	freeRepeats      = 1 << 18
	repeatsPerObject = 256
)

var (
	errCycle = errors.New("the value contains itself; break the cycle, " +
		"or leave out a field with the tag `goplugin:\"-\"`")
	errRepeats = errors.New("the value shares its parts so often that writing out each use would be too much; " +
		"keep the parts in a slice, and refer to them by index")
)

// An object is the memory that a pointer, a slice or a map refers to. A pointer's is an array of
// one element.
type object struct {
	coder *coder
	// at is where the message refers to the object.
	at               place
	base             unsafe.Pointer
	length, capacity int

	// These are for the side that sends the object.

	// previous is the object before this one that has the same address, counting from 1.
	previous int32
	// In a response, kept is the part of the length that is only capacity, and spare is the rest of
	// the capacity: see capacity.go.
	kept, spare int32
	// isOpen is set while the contents are written.
	isOpen bool
	// isAlias is set if another object stands for this memory too.
	isAlias bool
}

// describe fills in a zero object. To return a new one would cost a copy that shows in a profile.
func (o *object) describe(c *coder, value reflect.Value, at place) {
	o.coder, o.at, o.base = c, at, value.UnsafePointer()
	o.length, o.capacity = 1, 1
	if value.Kind() == reflect.Slice {
		o.length, o.capacity = value.Len(), value.Cap()
	}
}

func (o *object) isMap() bool { return o.coder.isMap }

func (o *object) elemType() reflect.Type { return o.coder.elemType }

// isFlat reports whether the object is a slice of numbers.
func (o *object) isFlat() bool { return o.coder.isFlat }

func (o *object) start() uintptr { return uintptr(o.base) }

// address returns that of an element, or with the length or the capacity as the index, the end.
func (o *object) address(index int) uintptr { return o.start() + uintptr(index)*o.coder.elemSize }

// elements returns the array, with all of its capacity.
func (o *object) elements() reflect.Value { return reflect.SliceAt(o.elemType(), o.base, o.capacity) }

// asMap returns the map. A map's value is the address that [reflect.Value.UnsafePointer] gives.
func (o *object) asMap() reflect.Value {
	return reflect.NewAt(o.coder.goType, unsafe.Pointer(&o.base)).Elem()
}

// reference returns the coder of a pointer, a slice or a map, given that of its contents.
func reference(contents *coder) *coder {
	t := contents.goType
	c := &coder{goType: t, number: contents.number, elem: contents.elem, contents: contents, entries: contents}
	c.canBeEmpty = t.Kind() != reflect.Pointer
	c.isMap, c.isFlat = t.Kind() == reflect.Map, t.Kind() == reflect.Slice && isNumber(t.Elem())
	c.elemType, c.elemSize = t.Elem(), t.Elem().Size()
	c.elemsType = reflect.SliceOf(t.Elem())
	if c.isMap {
		c.isTextMap, c.keysType = isTextMap(t), reflect.SliceOf(t.Key())
	}
	if !c.isMap && c.elemSize == 0 {
		c.encode, c.decode = contents.encode, contents.decode // There is no memory to share or to change.
		return c
	}
	c.encode = func(e *encoder, value reflect.Value, at place) error { return e.reference(c, value, at) }
	c.decode = func(d *decoder, data []byte, value reflect.Value, at place) error {
		return d.reference(c, data, value, at)
	}
	return c
}

func hasMemory(value reflect.Value) bool {
	return !value.IsNil() && (value.Kind() != reflect.Slice || value.Cap() > 0)
}

func (e *encoder) reference(c *coder, value reflect.Value, at place) error {
	if !hasMemory(value) {
		return c.contents.encode(e, value, at)
	}
	if e.repeating {
		return e.repeat(c, value, at)
	}
	var o object
	o.describe(c, value, at)
	if arg := e.arguments.containing(&o); arg != nil {
		n, used, err := arg.note(&o)
		if err != nil {
			return err
		}
		e.notes = append(e.notes, n)
		if e.inWrites || arg.showsFiller(used) { // Only the caller reads these, and it has the contents.
			value = reflect.New(c.goType).Elem()
		}
		return e.repeat(c, value, at)
	}
	if e.arguments.isDecoy(o.start()) {
		return errDecoy
	}
	if o.isFlat() { // These may overlap in any way, which is found when all are known: see spare.go.
		objectLists.add(&e.objects, o)
		return c.contents.encode(e, value, at)
	}
	o.previous = e.seen[o.start()]
	if first := e.earlier(&o); first != nil {
		if first.isOpen {
			return fmt.Errorf("%s: %w", c.goType, errCycle)
		}
		e.notes = append(e.notes, note{at: at, object: first.at})
		o.isAlias = true
		id := first.at
		e.retracing = c.isTracer && !first.coder.isTracer
		objectLists.add(&e.objects, o)
		err := e.repeat(c, value, id)
		e.retracing = false
		return err
	}
	if e.seen == nil {
		e.seen = map[uintptr]int32{}
	}
	o.isOpen = true
	objectLists.add(&e.objects, o)
	count := len(e.objects)
	e.seen[o.start()] = int32(count)
	err := c.contents.encode(e, value, at)
	e.objects[count-1].isOpen = false
	return err
}

// earlier returns the object that is the same as o, or nil.
func (e *encoder) earlier(o *object) *object {
	const mostTried = 16 // Slices of many lengths can start at one address.
	for i, tried := o.previous, 0; i > 0 && tried < mostTried; i, tried = e.objects[i-1].previous, tried+1 {
		other := &e.objects[i-1]
		if other.length == o.length && other.capacity == o.capacity && canShare(other.coder.goType, o.coder.goType) {
			return other
		}
	}
	return nil
}

// canShare reports whether two types of references see their memory in the same way.
func canShare(a, b reflect.Type) bool {
	return a == b || a.Kind() == b.Kind() && a.Elem() == b.Elem() && (a.Kind() != reflect.Map || a.Key() == b.Key())
}

// repeat writes a copy of contents whose notes are written elsewhere, or are not needed.
func (e *encoder) repeat(c *coder, value reflect.Value, at place) error {
	e.repeats++
	if e.repeats > freeRepeats+repeatsPerObject*(len(e.objects)+e.arguments.references()) {
		return errRepeats
	}
	before := e.repeating
	e.repeating = true
	err := c.contents.encode(e, value, at)
	e.repeating = before
	return err
}

// A sharedObject is one that a message refers to more than once.
type sharedObject struct {
	// value is the first reference that was read. For a slice of numbers, it is the whole array.
	value   reflect.Value
	isArray bool
	// index is that of the array among the arguments' objects.
	index int
}

func (d *decoder) reference(c *coder, data []byte, value reflect.Value, at place) error {
	if d.notes == nil { // This is the usual case.
		if err := c.contents.decode(d, data, value, at); err != nil || d.arguments == nil || !hasMemory(value) {
			return err
		}
		return d.arguments.add(d, c, value, at, false)
	}
	var n note
	if found := d.notes[at]; found != nil {
		n = *found
	}
	id := at
	if n.object != 0 {
		id = n.object
	}
	shared := d.shared[id]
	switch {
	case n.flags&flagNil != 0:
		return nil
	case n.flags&flagArgument != 0:
		if err := d.discard(c, data, at); err != nil {
			return err
		}
		err := d.originals.resolve(&n, value)
		d.redirect(c, value)
		return err
	case n.size > 0 && shared != nil:
		return d.window(c, data, value, &n, shared)
	case shared != nil && shared.value.IsValid():
		if !canShare(shared.value.Type(), c.goType) {
			return errMalformed
		}
		value.Set(shared.value.Convert(c.goType))
		return d.discard(c, data, at)
	}
	if first := d.notes[id]; first != nil && first.capacity > 0 && value.Kind() == reflect.Slice {
		n = *first
		if err := d.allocate(value, n.capacity); err != nil {
			return err
		}
	}
	if err := c.contents.decode(d, data, value, id); err != nil || !hasMemory(value) {
		return err
	}
	if d.arguments == nil {
		if err := d.moveToNest(c, value, id); err != nil {
			return err
		}
	}
	if shared != nil {
		shared.value = addressable(value)
	}
	return d.arguments.add(d, c, value, at, n.flags&flagUsed != 0)
}

// discard skips contents that the receiver already has. Any handles in them are opened, so that
// they can end.
func (d *decoder) discard(c *coder, data []byte, at place) error {
	if !d.call.Signature.ReturnsHandles || d.arguments != nil {
		return nil
	}
	notes, shared := d.notes, d.shared
	d.notes, d.shared = nil, nil
	err := c.contents.decode(d, data, reflect.New(c.goType).Elem(), at)
	d.notes, d.shared = notes, shared
	return err
}
