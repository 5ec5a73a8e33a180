package convert

import (
	"fmt"
	"reflect"
	"slices"
	"unsafe"
)

// A slice in a request arrives with all its capacity, and what the method writes there goes back.
// With any less, an append could go to a new array where in one process it would not, and nothing
// would show that.
//
// What the caller has in that capacity is never sent: it may be a secret, or in use by another
// goroutine. So the method finds zeros there if the caller has only zeros, and otherwise a filler.
// A write of the very value that it finds cannot show. That happens only by chance, to a number of
// a few bytes, and does no harm if the method also returns or stores a slice that covers it, as it
// does with the result of append. Without such a slice, the data around it shows a number that has
// matched, unless it is the last. So long arbitrary data fails the call, unless it has changed
// every element, or is the scraps of a method that appends.

var errSpare = fmt.Errorf("with the spare capacity of its slices, which the method may write to, %w, "+
	"or pass slices.Clip(s) for a small part of a large array", ErrTooLarge)

// memory returns the bytes of some of an array's elements.
func (o *object) memory(from, to int) []byte {
	size := int(o.coder.elemSize)
	return unsafe.Slice((*byte)(o.base), to*size)[from*size:]
}

// unsent returns the parts of an array that no slice in the request includes, in order.
func (a *argument) unsent() []span { return complement(a.sent(), a.capacity) }

// sent returns the other parts, in order.
func (a *argument) sent() []span {
	if a.room == nil {
		return []span{{0, a.length}}
	}
	return a.windows
}

// union sorts some spans, and joins those that touch.
func union(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return a.start - b.start })
	joined := spans[:0]
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && s.start <= joined[last].end {
			joined[last].end = max(joined[last].end, s.end)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// complement returns what some sorted spans leave of an array.
func complement(spans []span, capacity int) (rest []span) {
	start := 0
	for _, s := range spans {
		if s.start > start {
			rest = append(rest, span{start, s.start})
		}
		start = max(start, s.end)
	}
	if start < capacity {
		rest = append(rest, span{start, capacity})
	}
	return rest
}

// noteSlices notes which slices of numbers overlap and, for a request, how much capacity each slice
// has.
func (e *encoder) noteSlices(isRequest bool) error {
	flat := make([]*object, 0, len(e.objects))
	for i := range e.objects {
		switch o := &e.objects[i]; {
		case o.isFlat():
			if !isRequest {
				o.capacity = o.length
			}
			flat = append(flat, o)
		case isRequest && o.capacity > o.length && !o.isAlias:
			e.noteArray([]*object{o})
		}
	}
	// A message is written from its end, and its slices were mostly allocated in order. The stable
	// sort gains from that.
	slices.Reverse(flat)
	slices.SortStableFunc(flat, byStart)
	if !isRequest {
		var err error
		if flat, err = e.noteNests(flat); err != nil {
			return err
		}
	}
	for len(flat) > 0 {
		count := overlapping(flat)
		e.noteArray(flat[:count])
		flat = flat[count:]
	}
	if e.spare > uint64(e.call.MaxSize) {
		return errSpare
	}
	return nil
}

// overlapping counts the slices at the start of a sorted list whose capacities make one array.
func overlapping(sorted []*object) int {
	first := sorted[0]
	limit := first.address(first.capacity)
	for i, o := range sorted[1:] {
		if o.start() >= limit || o.elemType() != first.elemType() {
			return i + 1
		}
		limit = max(limit, o.address(o.capacity))
	}
	return len(sorted)
}

// noteArray makes the first of some sorted slices stand for all.
func (e *encoder) noteArray(members []*object) {
	array := members[0]
	if len(members) == 1 && array.capacity == array.length {
		return
	}
	size, first := int(array.coder.elemSize), len(e.notes)
	length, capacity, windows := 0, 0, make([]span, 0, 4)
	for _, o := range members {
		n := note{at: o.at, offset: int(o.start()-array.start()) / size, capacity: o.capacity}
		length, capacity = max(length, n.offset+o.length), max(capacity, n.offset+n.capacity)
		windows = append(windows, span{n.offset, n.offset + o.length})
		o.isAlias = o != array
		e.notes = append(e.notes, n)
	}
	array.length, array.capacity = length, capacity
	isUsed := false
	for _, part := range complement(windows, capacity) {
		spare := array.memory(part.start, part.end)
		e.spare += uint64(len(spare))
		isUsed = isUsed || e.spare <= uint64(e.call.MaxSize) && !isZeroed(spare)
	}
	for i := first; i < len(e.notes); i++ {
		n := &e.notes[i]
		if isUsed {
			n.flags = flagUsed
		}
		if len(members) > 1 {
			n.object, n.size = array.at, capacity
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
		if err := d.arguments.add(d, c, shared.value, n.object, n.flags&flagUsed != 0); err != nil {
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
		end := min(n.offset+value.Len(), array.capacity)
		array.length, array.windows = max(array.length, end), append(array.windows, span{n.offset, end})
	}
	return nil
}
