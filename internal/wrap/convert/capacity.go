package convert

import (
	"math"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
)

// A slice in a response keeps the capacity that costs little. What lies there is never sent, so the
// caller finds zeros, or the elements of another slice in the response.
//
//   - A result that is itself a slice keeps all its capacity, unless that takes more than mostRoom
//     beyond what the response holds. It then keeps what reaches to the end of any other slice
//     there.
//   - A slice within a result keeps the capacity that lies in the slices which it overlaps. A note
//     for each one that append has grown would slow down ordinary calls.
//
// To keep capacity, an object counts it as part of its length, and so shares memory as any other
// does: see nest.go and spare.go.

// mostRoom is in bytes. A small part of a huge array must not cost the caller the whole.
const mostRoom = 64 << 10

// keep adds up to a count of elements of spare capacity to the object's length.
func (o *object) keep(count int) {
	kept := int32(min(count, int(o.spare)))
	o.length, o.kept, o.spare = o.length+int(kept), o.kept+kept, o.spare-kept
	o.capacity = max(o.capacity, o.length)
}

// keepUpTo keeps the capacity that lies before an address, which is not within the elements.
func (o *object) keepUpTo(limit uintptr) {
	o.keep(int((limit - o.address(o.length)) / o.coder.elemSize))
}

// isSlice is false for a slice that crosses through its marshaller.
func (m *member) isSlice() bool { return m.contents != nil && m.goType.Kind() == reflect.Slice }

// keepCapacity follows the encoding of all of a response's values.
func (e *encoder) keepCapacity() {
	for i := range e.objects {
		o := &e.objects[i]
		o.spare = int32(min(o.capacity-o.length, math.MaxInt32))
	}
	if !e.call.inGo {
		return
	}
	members := e.call.Signature.response.body.members
	for i := range members {
		m := &members[i]
		if !m.isSlice() || m.elemSize == 0 {
			continue
		}
		var result object
		result.describe(m.coder, m.of(e.call.Results), m.place(inResponse))
		if result.capacity == result.length || e.arguments.containing(&result) != nil {
			continue
		}
		if capacity := e.keepResult(&result); capacity > result.length {
			mark := e.size()
			e.nonzero(noteCapacity, uint64(capacity))
			e.number(noteAt, protowire.Fixed64Type, uint64(result.at))
			e.enclose(notesCapacities, mark)
		}
	}
}

// keepResult returns the capacity that the caller must allocate before it reads the result.
func (e *encoder) keepResult(result *object) int {
	end, limit := result.address(result.length), result.address(result.capacity)
	var same []*object
	var covered uintptr
	reach, sharers := end, 0
	for i := range e.objects {
		o := &e.objects[i]
		from, to := max(o.start(), result.start()), min(o.address(o.length), limit)
		switch {
		case o.base == result.base && o.capacity == result.capacity && o.length-int(o.kept) == result.length &&
			canShare(o.coder.goType, result.coder.goType):
			same = append(same, o)
		case o.isMap() || o.isAlias || from >= to:
			continue
		case to > end:
			covered, reach = covered+to-max(from, end), max(reach, to)
		}
		if !o.isAlias {
			sharers++
		}
	}
	if result.coder.elemType.Kind() == reflect.Uint8 && sharers == 1 && limit-result.start() > mostRoom {
		return 0 // Many bytes stay where they are in the message, and to add room would cost a copy.
	}
	switch {
	case limit-end <= covered+mostRoom:
		reach = limit
	case reach-end > covered+mostRoom:
		return 0
	}
	for _, o := range same {
		o.keepUpTo(max(reach, o.address(o.length)))
	}
	if sharers > 1 {
		return 1 // The notes will lead it into a shared array, for which it needs only some memory.
	}
	return int((reach - result.start()) / result.coder.elemSize)
}

// allocateResults gives their capacity to the results, before they are read.
func (d *decoder) allocateResults(notes []byte) error {
	members := d.call.Signature.response.body.members
	s := scanner{data: notes}
	for s.find(notesCapacities, protowire.BytesType) {
		var n note
		if err := n.read(s.payload()); err != nil {
			return err
		}
		for i := range members {
			if m := &members[i]; m.isSlice() && m.place(inResponse) == n.at {
				if err := d.allocate(m.of(d.call.Results), n.capacity); err != nil {
					return m.explain("receive", err)
				}
			}
		}
	}
	return s.err()
}
