package convert

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// A response may refer to one piece of memory in several ways, such as a struct and a pointer to
// its field, or two slices that overlap. Each is written in full, for any language. Notes then say
// where each lies in one array, the nest, which the outermost stands for. The receiver moves each
// there.

// noteNests takes the slices of numbers in order, and returns those that are in no nest. Where only
// such slices overlap, there is a cheaper way: see spare.go.
func (e *encoder) noteNests(flat []*object) ([]*object, error) {
	var others []*object
	for i := len(e.objects) - 1; i >= 0; i-- {
		if o := &e.objects[i]; !o.isFlat() && !o.isMap() && !o.isAlias {
			others = append(others, o)
		}
	}
	if len(others)+len(flat) < 2 {
		return flat, nil
	}
	slices.SortFunc(others, byStart)
	for rest := merge(flat, others); len(rest) > 0; {
		count, limit, isFlat := 0, rest[0].address(1), true
		for ; count < len(rest) && rest[count].start() < limit; count++ {
			limit, isFlat = max(limit, rest[count].address(rest[count].length)), isFlat && rest[count].isFlat()
		}
		if count > 1 {
			for _, o := range rest[:count] {
				o.keepUpTo(limit)
			}
		}
		if count > 1 && !isFlat {
			if err := e.noteNest(rest[:count]); err != nil {
				return nil, err
			}
		}
		rest = rest[count:]
	}
	return slices.DeleteFunc(flat, func(o *object) bool { return o.isAlias }), nil
}

func byStart(a, b *object) int { return cmp.Compare(a.start(), b.start()) }

// merge joins two sorted lists, without the objects that have no elements.
func merge(a, b []*object) []*object {
	merged := make([]*object, 0, len(a)+len(b))
	for len(a)+len(b) > 0 {
		if len(a) == 0 || len(b) > 0 && b[0].start() < a[0].start() {
			a, b = b, a
		}
		if a[0].length > 0 {
			merged = append(merged, a[0])
		}
		a = a[1:]
	}
	return merged
}

// noteNest takes sorted objects that overlap. The outermost has the largest elements, but a struct
// is no larger than its only field, so there may be several types to try.
func (e *encoder) noteNest(members []*object) error {
	var largest uintptr
	for _, o := range members {
		o.capacity, o.isAlias, largest = o.length, true, max(largest, o.coder.elemSize)
	}
	var tried []*object
	var lost *object
	for _, outer := range members {
		isTried := slices.ContainsFunc(tried, func(o *object) bool { return o.elemType() == outer.elemType() })
		if outer.coder.elemSize < largest || isTried {
			continue
		}
		var notes []note
		if notes, lost = nestNotes(outer, members); lost == nil {
			e.notes = append(e.notes, notes...)
			return nil
		}
		tried = append(tried, outer)
	}
	return fmt.Errorf("a %s refers to a part of a %s in the same response that the caller cannot find in its own, "+
		"such as a field that is left out; return a copy", lost.coder.goType, tried[len(tried)-1].coder.goType)
}

// nestNotes returns a note for each member, or else one that is not within outer's type of array.
func nestNotes(outer *object, members []*object) (notes []note, lost *object) {
	nest, end := *outer, outer.address(outer.length)
	for _, o := range members {
		if isViewOf(o.coder.goType, outer.elemType()) {
			end = max(end, o.address(o.length))
			if o.start() < nest.start() {
				nest.base = o.base
			}
		}
	}
	nest.capacity = int((end - nest.start()) / nest.coder.elemSize)
	for _, o := range members {
		n, _, found := nest.find(o)
		if !found {
			return nil, o
		}
		n.flags, n.size = flagNested, nest.capacity
		notes = append(notes, n)
	}
	return notes, nil
}

// find describes where another object lies in an array, and returns the elements that it uses.
func (o *object) find(inner *object) (_ note, used span, found bool) {
	if inner.start() < o.start() || inner.start() >= o.address(o.capacity) {
		return note{}, span{}, false
	}
	index := int((inner.start() - o.start()) / o.coder.elemSize)
	n := note{at: inner.at, object: o.at, offset: index, length: inner.length - int(inner.kept), capacity: inner.capacity}
	if isViewOf(inner.coder.goType, o.elemType()) && index+inner.capacity <= o.capacity {
		return n, span{index, index + inner.length}, true
	}
	n.data = protowire.AppendVarint(nil, uint64(index))
	found = !o.isFlat() && n.locate(o.coder.elem, o.elements().Index(index), inner)
	return n, span{index, index + 1}, found
}

// nesting is what a decoder knows of the nests in its message.
type nesting struct {
	notes map[place]*note
	// nests has each one that has been allocated, by the place of its outermost member.
	nests map[place]*object
	// isEarly is set if a member came before its nest, whose type only the outermost can tell. The
	// message must then be read again.
	isEarly bool
}

// moveToNest takes a reference that has been read. If it has no nest, it keeps its own copy, since
// the outermost member may be in a field that only the other side has.
func (d *decoder) moveToNest(c *coder, value reflect.Value, id place) error {
	n := d.nesting.notes[id]
	if n == nil {
		return nil
	}
	if c.isMap {
		return errMalformed
	}
	nest := d.nesting.nests[n.object]
	if nest == nil && n.object == id {
		if err := d.charge(n.size+1, max(c.elemSize, 1)); err != nil {
			return err
		}
		nest = new(object)
		nest.describe(c, reflect.MakeSlice(c.elemsType, n.size, n.size), id)
		d.nesting.nests[id] = nest
	}
	if nest == nil {
		d.nesting.isEarly = true
		return nil
	}
	copied := addressable(value)
	if err := nest.refer(n, value); err != nil {
		return err
	}
	switch {
	case len(n.data) > 0: // The element that includes it has the contents too.
	case value.Kind() == reflect.Pointer:
		value.Elem().Set(copied.Elem())
	default:
		reflect.Copy(value, copied)
	}
	d.redirect(c, value)
	return nil
}
