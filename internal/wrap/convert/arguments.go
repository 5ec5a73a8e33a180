package convert

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"sort"
	"unsafe"
)

// arguments is the memory that a method was given, with a shallow copy of each object from before
// the method ran. The methods that a decoder or an encoder calls accept nil, which has no memory.
type arguments struct {
	list []argument
	// current is the parameter that is being read.
	current int
	// marshalled has the exact form of each value that crossed through its own methods, by its
	// address. A shallow copy would not show a change within such a value.
	marshalled map[unsafe.Pointer][]byte
	// extents has the memory of each in the list, in order. It is made when it is first needed.
	extents []extent
}

type extent struct {
	start, end uintptr
	index      int
}

type argument struct {
	object
	parameter int
	// isFilled is set if the spare capacity holds the filler, and not zeros.
	isFilled bool
	// The copies of the elements are in pile, from first on.
	pile  *pile
	first int
	// covered lists the parts of the spare capacity that a slice in the response includes.
	covered []span
}

// A pile holds the copies of all the values that one coder has read, so that they take one
// allocation.
type pile struct {
	// elements is a slice, and keys another for a map.
	elements, keys reflect.Value
	length         int
}

func (a *argument) elementBefore(i int) reflect.Value { return a.pile.elements.Index(a.first + i) }
func (a *argument) keyBefore(i int) reflect.Value     { return a.pile.keys.Index(a.first + i) }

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
	isFilled := isUsed && hasFiller(o.elemType())
	argumentLists.add(&a.list, argument{object: o, parameter: a.current, isFilled: isFilled})
	return d.charge(1, 2*unsafe.Sizeof(argument{}))
}

// remember makes the copies, once the whole request has been read.
func (a *arguments) remember(d *decoder) error {
	piles := map[*coder]*pile{}
	for i := range a.list {
		arg := &a.list[i]
		if arg.isMap() {
			arg.length = arg.mapLength()
		}
		arg.pile = piles[arg.coder]
		if arg.pile == nil {
			arg.pile = new(pile)
			piles[arg.coder] = arg.pile
		}
		arg.first = arg.pile.length
		arg.pile.length += arg.length
	}
	for c, p := range piles {
		if err := p.allocate(d, c); err != nil {
			return err
		}
	}
	for i := range a.list {
		a.list[i].copyContents()
	}
	return nil
}

func (p *pile) allocate(d *decoder, c *coder) error {
	size := c.elemSize
	if c.isMap {
		size += c.goType.Key().Size()
	}
	if err := d.charge(p.length, size); err != nil {
		return err
	}
	p.elements = reflect.MakeSlice(c.elemsType, p.length, p.length)
	if c.isMap {
		p.keys = reflect.MakeSlice(c.keysType, p.length, p.length)
	}
	return nil
}

func (a *argument) copyContents() {
	switch {
	case a.coder.isTextMap:
		a.copyTexts()
	case a.isMap():
		var entries reflect.MapIter
		entries.Reset(a.asMap())
		for i := 0; entries.Next(); i++ {
			a.keyBefore(i).SetIterKey(&entries)
			a.elementBefore(i).SetIterValue(&entries)
		}
	case a.isFlat():
		copy(a.memoryBefore(), a.memory(0, a.length))
	case a.length == 1:
		a.elementBefore(0).Set(reflect.NewAt(a.elemType(), a.base).Elem())
	default:
		reflect.Copy(a.pile.elements.Slice(a.first, a.first+a.length), a.elements())
	}
	if a.isFilled {
		a.fill()
	}
}

// memoryBefore returns the bytes of the copy of an array.
func (a *argument) memoryBefore() []byte {
	size := int(a.coder.elemSize)
	return unsafe.Slice((*byte)(a.pile.elements.UnsafePointer()), (a.first+a.length)*size)[a.first*size:]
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
	arg := a.containing(o.start())
	if arg == nil {
		return note{}, false
	}
	n := note{at: o.at, object: arg.at, flags: flagArgument}
	if arg.isMap() || o.isMap() {
		return n, arg.base == o.base && canShare(arg.coder.goType, o.coder.goType)
	}
	if arg.elemType() != o.elemType() || o.address(o.capacity) > arg.address(arg.capacity) {
		return note{}, false
	}
	n.offset, n.length, n.capacity = int((o.start()-arg.start())/o.coder.elemSize), o.length, o.capacity
	if end := n.offset + n.length; end > arg.length {
		arg.covered = append(arg.covered, span{max(n.offset, arg.length), end})
	}
	return n, true
}

// containing returns the argument whose memory includes an address, or nil.
func (a *arguments) containing(address uintptr) *argument {
	if a.extents == nil {
		a.extents = make([]extent, len(a.list))
		for i := range a.list {
			arg := &a.list[i]
			a.extents[i] = extent{arg.start(), arg.address(arg.capacity), i}
			if arg.isMap() {
				a.extents[i].end = arg.start() + 1
			}
		}
		slices.SortFunc(a.extents, func(x, y extent) int { return cmp.Compare(x.start, y.start) })
	}
	after := sort.Search(len(a.extents), func(i int) bool { return a.extents[i].start > address })
	if after == 0 || address >= a.extents[after-1].end {
		return nil
	}
	return &a.list[a.extents[after-1].index]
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
