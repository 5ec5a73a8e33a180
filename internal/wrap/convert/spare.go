package convert

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"unsafe"
)

// A slice in a request arrives with spare capacity, and what the method writes there goes back.
//
// What the caller has in that capacity is never sent: it may be a secret, or in use by another
// goroutine. So the method finds zeros there if the caller has only zeros, and otherwise a filler,
// against which a zero that it writes shows too. Only a write of the filler itself does not show,
// unless the method also returns or stores a slice that covers it, as it does with the result of
// append.

// spareAllowance is how many bytes of spare capacity the slices of a request share, beside twice
// the request's size. Without a bound, passing each small piece of a huge buffer would cost the
// whole buffer.
const spareAllowance = 256 << 10

const (
	// fillerByte is in no UTF-8 text, and makes floats that are finite.
	fillerByte   = 0xf5
	fillerString = "\xf5"
)

func hasFiller(t reflect.Type) bool {
	return isNumber(t) && t.Kind() != reflect.Bool || t.Kind() == reflect.String
}

// memory returns the bytes of some of an array's elements.
func (o *object) memory(from, to int) []byte {
	size := int(o.coder.elemSize)
	return unsafe.Slice((*byte)(o.base), to*size)[from*size:]
}

// fill puts the filler in the spare capacity.
func (o *object) fill() {
	if o.elemType().Kind() == reflect.String {
		for _, element := range o.elements().Slice(o.length, o.capacity).Seq2() {
			element.SetString(fillerString)
		}
		return
	}
	spare := o.memory(o.length, o.capacity)
	for done := copy(spare, fillerString); done < len(spare); {
		done += copy(spare[done:], spare[:done])
	}
}

// isUntouched reports whether some elements of the spare capacity are as the method found them.
func (a *argument) isUntouched(from, to int) bool {
	memory := a.memory(from, to)
	switch {
	case !a.isFilled:
		return isZeroed(memory)
	case a.elemType().Kind() == reflect.String:
		texts := unsafe.Slice((*string)(a.base), to)[from:]
		return !slices.ContainsFunc(texts, func(text string) bool { return text != fillerString })
	}
	return len(memory) == 0 || memory[0] == fillerByte && bytes.Equal(memory[1:], memory[:len(memory)-1])
}

// noteSlices notes which slices of numbers overlap and, for a request, how much capacity each slice
// has.
func (e *encoder) noteSlices(isRequest bool) {
	var flat []*object
	roomy := 0
	for i := range e.objects {
		o := &e.objects[i]
		if o.isFlat() {
			flat = append(flat, o)
		}
		if o.capacity > o.length {
			roomy++
		}
	}
	allowance := -1
	if isRequest {
		allowance = (spareAllowance + 2*e.size()) / max(roomy, 1)
	}
	slices.SortFunc(flat, func(a, b *object) int { return cmp.Compare(a.start(), b.start()) })
	for len(flat) > 0 {
		count := overlapping(flat)
		e.noteArray(flat[:count], allowance)
		flat = flat[count:]
	}
	for i := range e.objects {
		if o := &e.objects[i]; isRequest && o.capacity > o.length && !o.isFlat() && !o.isAlias {
			e.noteArray([]*object{o}, allowance)
		}
	}
}

// overlapping counts the slices at the start of a sorted list that are one array, with no gap
// between them.
func overlapping(sorted []*object) int {
	first := sorted[0]
	end, limit := first.address(first.length), first.address(first.capacity)
	for i, o := range sorted[1:] {
		if o.start() > end || o.start() >= limit || o.elemType() != first.elemType() {
			return i + 1
		}
		end, limit = max(end, o.address(o.length)), max(limit, o.address(o.capacity))
	}
	return len(sorted)
}

// noteArray makes the first of some slices stand for all. With a negative allowance, none has spare
// capacity.
func (e *encoder) noteArray(members []*object, allowance int) {
	array := members[0]
	if len(members) == 1 && (allowance < 0 || array.capacity == array.length) {
		return
	}
	size, first := int(array.coder.elemSize), len(e.notes)
	length, capacity, isBuffer := 0, 0, false
	for _, o := range members {
		n := note{at: o.at, offset: int(o.start()-array.start()) / size, capacity: o.capacity}
		if allowance < 0 {
			n.capacity = o.length
		}
		length, capacity = max(length, n.offset+o.length), max(capacity, n.offset+n.capacity)
		// An empty argument is there for its capacity, and so keeps all of it.
		isBuffer = isBuffer || o.isParameter && o.length == 0
		o.isAlias = o != array
		e.notes = append(e.notes, n)
	}
	array.length, array.capacity, array.granted = length, capacity, capacity
	if !isBuffer {
		array.granted = min(capacity, 2*length+max(allowance, 0)/size)
	}
	isUsed := hasFiller(array.elemType()) && !isZeroed(array.memory(length, array.granted))
	for i := first; i < len(e.notes); i++ {
		n := &e.notes[i]
		n.capacity = min(n.capacity, array.granted-n.offset)
		if isUsed {
			n.flags = flagUsed
		}
		if len(members) > 1 {
			n.object, n.size = array.at, array.granted
		}
	}
}

// window reads a slice of numbers into its part of an array that other slices share.
func (d *decoder) window(c *coder, data []byte, value reflect.Value, n *note, shared *sharedObject) error {
	if c.goType.Kind() != reflect.Slice || !isNumber(c.goType.Elem()) {
		return errMalformed
	}
	if !shared.value.IsValid() {
		shared.value, shared.index = reflect.New(c.goType).Elem(), d.arguments.count()
		if err := d.allocate(shared.value, n.size); err != nil {
			return err
		}
		if err := d.arguments.add(d, objectOf(c, shared.value, n.object), n.flags&flagUsed != 0); err != nil {
			return err
		}
		shared.isArray = true
	}
	if !shared.isArray || !canShare(shared.value.Type(), c.goType) || n.offset+n.capacity > shared.value.Cap() {
		return errMalformed
	}
	value.Set(shared.value.Slice3(n.offset, n.offset, n.offset+n.capacity).Convert(c.goType))
	if err := c.contents.decode(d, data, value, n.at); err != nil {
		return err
	}
	if d.arguments != nil {
		array := &d.arguments.list[shared.index]
		array.length = min(max(array.length, n.offset+value.Len()), array.capacity)
	}
	return nil
}
