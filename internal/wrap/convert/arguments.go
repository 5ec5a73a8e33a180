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
	// noted counts the request's notes. Each further reference to an object in the list has one.
	noted int
	// current is the parameter that is being read.
	current int
	// marshalled has the exact form of each value that crossed through its own methods, by its
	// address. A shallow copy would not show a change within such a value.
	marshalled map[unsafe.Pointer][]byte
	hiding     []hiding
	// fillers has those that the call has made, by the coder of their slice, and decoys all of
	// theirs.
	fillers map[*coder]*filler
	decoys  []decoy
	// arrays and maps have the memory of those in the list, in order. Each is made when it is first
	// needed. Apart they are nearly sorted already, since each kind is allocated in sequence.
	arrays, maps []extent
}

type extent struct {
	start, end uintptr
	index      int
}

type argument struct {
	object
	parameter int
	// The copies of the elements are in pile, from first on.
	pile  *pile
	first int
	// room is nil unless the object has spare capacity, or several slices share it.
	*room
}

// A room describes the part of an array that the request did not include.
type room struct {
	// filler is what the elements there hold. It is nil for zeros.
	filler *filler
	// windows has the extents of the slices in the request.
	windows []span
	// covered has those of the slices in the response.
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

// references is at least the number of the request's pointers, slices and maps.
func (a *arguments) references() int {
	if a == nil {
		return 0
	}
	return len(a.list) + a.noted
}

func (a *arguments) add(d *decoder, c *coder, value reflect.Value, at place, isUsed bool) error {
	if a == nil {
		return nil
	}
	argumentLists.add(&a.list, argument{parameter: a.current})
	arg := &a.list[len(a.list)-1]
	arg.describe(c, value, at)
	if arg.capacity > arg.length {
		if err := d.charge(1, recordCost); err != nil {
			return err
		}
		arg.room = &room{windows: []span{{0, arg.length}}}
		if isUsed {
			var err error
			if arg.filler, err = a.fillerFor(d, c); err != nil {
				return err
			}
		}
	}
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
	if a.room != nil {
		a.windows = union(a.windows)
		a.fill()
	}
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

// containing returns the argument whose memory includes the start of an object, or nil.
func (a *arguments) containing(o *object) *argument {
	if a.count() == 0 {
		return nil
	}
	return a.including(o.start(), o.isMap())
}

func (a *arguments) including(address uintptr, isMap bool) *argument {
	known := &a.arrays
	if isMap {
		known = &a.maps
	}
	if *known == nil {
		*known = a.extentsOf(isMap)
	}
	extents := *known
	after := sort.Search(len(extents), func(i int) bool { return extents[i].start > address })
	if after == 0 || address >= extents[after-1].end {
		return nil
	}
	return &a.list[extents[after-1].index]
}

func (a *arguments) extentsOf(areMaps bool) []extent {
	extents := make([]extent, 0, len(a.list)/2+1)
	for i := range a.list {
		switch arg := &a.list[i]; {
		case arg.isMap() != areMaps:
		case areMaps:
			extents = append(extents, extent{arg.start(), arg.start() + 1, i})
		default:
			extents = append(extents, extent{arg.start(), arg.address(arg.capacity), i})
		}
	}
	slices.SortFunc(extents, func(x, y extent) int { return cmp.Compare(x.start, y.start) })
	return extents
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
		for i := range o.objects {
			o.byPlace[o.objects[i].at] = &o.objects[i]
		}
	}
	return o.byPlace[at]
}
