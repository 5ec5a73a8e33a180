package convert

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"sort"
	"unsafe"
)

// arguments is the memory that a method was given, with a shallow copy of each object from before the
// method ran. The methods that a decoder or an encoder calls accept nil, which has no memory.
type arguments struct {
	list []argument
	// current is the parameter that is being read.
	current int
	// marshalled has the exact form of each value that crossed through its own methods, by its address.
	// A shallow copy would not show a change within such a value.
	marshalled map[unsafe.Pointer][]byte
	// sorted is the list in the order of its addresses. It is made when it is first needed.
	sorted []*argument
}

type argument struct {
	object
	parameter int
	// isFilled is set if the spare capacity holds the filler, and not zeros.
	isFilled bool
	// before is where the copy of the first element is, or of a map's first key. A map's values are in values.
	before, values pileIndex
	// covered lists the parts of the spare capacity that a slice in the response includes.
	covered []span
}

// A pile holds the copies of all values of one type, so that they take few allocations.
type pile struct{ reflect.Value }

type pileIndex struct {
	pile  *pile
	first int
}

func (p pileIndex) at(i int) reflect.Value { return p.pile.Index(p.first + i) }

func (a *arguments) count() int {
	if a == nil {
		return 0
	}
	return len(a.list)
}

func (a *arguments) add(d *decoder, o object, isUsed bool) error {
	if a == nil {
		return nil
	}
	a.list = append(a.list, argument{object: o, parameter: a.current, isFilled: isUsed && hasFiller(o.elemType())})
	return d.charge(1, 2*unsafe.Sizeof(argument{}))
}

// remember makes the copies, once the whole request has been read.
func (a *arguments) remember(d *decoder) error {
	piles, totals := map[reflect.Type]*pile{}, map[*pile]int{}
	claim := func(t reflect.Type, count int) pileIndex {
		p := piles[t]
		if p == nil {
			p = &pile{reflect.New(reflect.SliceOf(t)).Elem()}
			piles[t] = p
		}
		first := totals[p]
		totals[p] = first + count
		return pileIndex{p, first}
	}
	for i := range a.list {
		arg := &a.list[i]
		if arg.isMap() {
			arg.length = arg.asMap().Len()
			arg.before, arg.values = claim(arg.coder.goType.Key(), arg.length), claim(arg.elemType(), arg.length)
		} else {
			arg.before = claim(arg.elemType(), arg.length)
		}
	}
	for p, total := range totals {
		if err := d.resize(p.Value, total); err != nil {
			return err
		}
	}
	for i := range a.list {
		a.list[i].copyContents()
	}
	return nil
}

func (a *argument) copyContents() {
	if a.isMap() {
		var entries reflect.MapIter
		entries.Reset(a.asMap())
		for i := 0; entries.Next(); i++ {
			a.before.at(i).SetIterKey(&entries)
			a.values.at(i).SetIterValue(&entries)
		}
		return
	}
	if a.isFlat() {
		copy(a.memoryBefore(), a.memory(0, a.length))
	} else {
		reflect.Copy(a.before.pile.Slice(a.before.first, a.before.first+a.length), a.elements())
	}
	if a.isFilled {
		a.fill()
	}
}

// memoryBefore returns the bytes of the copy of an array.
func (a *argument) memoryBefore() []byte {
	if a.length == 0 {
		return nil
	}
	return unsafe.Slice(unsafe.SliceData(memoryOf(a.before.at(0))), a.length*int(a.elemType().Size()))
}

// isSame reports whether two addressable values have the same bytes, or are the same text.
func isSame(a, b reflect.Value) bool {
	if a.Kind() == reflect.String {
		return a.String() == b.String()
	}
	return bytes.Equal(memoryOf(a), memoryOf(b))
}

// find returns the note for a reference in the response, if it refers to memory of the request.
func (a *arguments) find(o *object) (_ note, found bool) {
	if a.count() == 0 {
		return note{}, false
	}
	if a.sorted == nil {
		a.sorted = make([]*argument, len(a.list))
		for i := range a.list {
			a.sorted[i] = &a.list[i]
		}
		slices.SortFunc(a.sorted, func(x, y *argument) int { return cmp.Compare(x.start(), y.start()) })
	}
	after := sort.Search(len(a.sorted), func(i int) bool { return a.sorted[i].start() > o.start() })
	if after == 0 {
		return note{}, false
	}
	arg := a.sorted[after-1]
	n := note{at: o.at, object: arg.at, flags: flagArgument}
	if arg.isMap() || o.isMap() {
		return n, arg.base == o.base && canShare(arg.coder.goType, o.coder.goType)
	}
	if arg.elemType() != o.elemType() || o.address(o.capacity) > arg.address(arg.capacity) {
		return note{}, false
	}
	n.offset, n.length, n.capacity = int((o.start()-arg.start())/o.elemType().Size()), o.length, o.capacity
	if end := n.offset + n.length; end > arg.length {
		arg.covered = append(arg.covered, span{max(n.offset, arg.length), end})
	}
	return n, true
}

// originals is the memory that a caller passed.
type originals struct {
	objects []object
	// byPlace is made when it is first needed.
	byPlace map[place]*object
}

// find returns nil if the request has no object at a place, and for a nil receiver.
func (o *originals) find(at place) *object {
	if o == nil {
		return nil
	}
	if o.byPlace == nil {
		o.byPlace = make(map[place]*object, len(o.objects))
		granted := map[unsafe.Pointer]int{}
		for i := range o.objects {
			each := &o.objects[i]
			o.byPlace[each.at] = each
			if each.granted > each.length && !each.isFlat() {
				granted[each.base] = each.granted
			} else if each.isAlias && !each.isFlat() { // It comes after the object that it repeats.
				each.granted = min(max(each.granted, granted[each.base]), each.capacity)
			}
		}
	}
	return o.byPlace[at]
}

// resolve makes a reference in the response refer to the caller's own memory.
func (o *originals) resolve(n *note, value reflect.Value) error {
	original, t := o.find(n.object), value.Type()
	switch {
	case original == nil:
		return errMalformed
	case original.isMap() || t.Kind() == reflect.Map:
		if !canShare(original.coder.goType, t) {
			return errMalformed
		}
		value.Set(original.asMap().Convert(t))
		return nil
	case original.elemType() != t.Elem() || n.length > n.capacity || n.capacity == 0:
		return errMalformed
	case n.offset+n.capacity > original.granted:
		return errMalformed
	case t.Kind() == reflect.Pointer:
		value.Set(original.elements().Index(n.offset).Addr())
		return nil
	}
	limit := n.offset + n.capacity
	if limit == original.granted {
		limit = original.capacity
	}
	value.Set(original.elements().Slice3(n.offset, n.offset+n.length, limit))
	return nil
}
