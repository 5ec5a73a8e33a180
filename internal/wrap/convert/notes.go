package convert

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// The field go_notes of a request or a response holds this message. Its presence in a
// request also says that the caller is in Go, and can apply writes.
//
//	message Notes {
//	  repeated Note notes = 1;
//	  repeated Write writes = 2; // See writes.go.
//	  bool cancellable = 3;      // The caller's context can end.
//	  repeated fixed64 keys = 4; // The hashes of the keys that it has values for.
//	  repeated Note capacities = 5; // See capacity.go.
//	}
//
//	message Note {
//	  fixed64 at = 1;
//	  fixed64 object = 2;
//	  uint64 flags = 3;
//	  uint64 offset = 4;
//	  uint64 length = 5;
//	  uint64 capacity = 6;
//	  uint64 size = 7;
//	  bytes data = 8;
//	}
const (
	notesNotes protowire.Number = iota + 1
	notesWrites
	notesCancellable
	notesKeys
	notesCapacities
)

const (
	noteAt protowire.Number = iota + 1
	noteObject
	noteFlags
	noteOffset
	noteLength
	noteCapacity
	noteSize
	noteData
)

// A place names a value within a call. It is a hash of the field numbers, indexes and keys that
// lead there, so both sides agree on it even if their messages differ in fields or in order.
type place uint64

// The roots of all places.
const (
	inRequest  place = 0x243f6a8885a308d3
	inResponse place = 0x13198a2e03707344
	inWrites   place = 0xa4093822299f31d0
)

func (p place) step(n uint64) place {
	mixed := (uint64(p) + n + 1) * 0x9e3779b97f4a7c15
	return place(mixed ^ mixed>>32)
}

// A note says what the ordinary fields cannot about the value at a place.
type note struct {
	at place
	// object is set if the value refers to memory that another does too, and is the place of that
	// other.
	object place
	flags  uint64
	// These are a slice's extent in elements, within an array of a size.
	offset, length, capacity, size int
	// data is the exact form of a value whose text is not, the rules of a time zone, a file's
	// system data, or the path to a part of an argument.
	data []byte
}

const (
	// flagNil marks bytes that are nil, in a field that must have a value.
	flagNil = 1 << iota
	// flagArgument means that the object is in the request, and the note in the response.
	flagArgument
	// flagUsed means that the spare capacity is not all zero in the caller.
	flagUsed
	// flagRules marks the rules of a time zone, whose place is the zone's fingerprint.
	flagRules
	// flagOS marks the system data of a FileInfo that package os made.
	flagOS
	// flagNested marks a reference to memory that overlaps another's: see nest.go.
	flagNested
)

func (e *encoder) writeNotes() {
	for i := range e.notes {
		n, mark := &e.notes[i], e.size()
		if n.data != nil {
			e.bytes(noteData, n.data)
		}
		e.nonzero(noteSize, uint64(n.size))
		e.nonzero(noteCapacity, uint64(n.capacity))
		e.nonzero(noteLength, uint64(n.length))
		e.nonzero(noteOffset, uint64(n.offset))
		e.nonzero(noteFlags, n.flags)
		if n.object != 0 {
			e.number(noteObject, protowire.Fixed64Type, uint64(n.object))
		}
		e.number(noteAt, protowire.Fixed64Type, uint64(n.at))
		e.enclose(notesNotes, mark)
	}
}

func (d *decoder) readNotes(data []byte) error {
	count, err := countOf(data, notesNotes)
	if count == 0 || err != nil {
		return err
	}
	if err := d.charge(count, recordCost); err != nil {
		return err
	}
	notes, s := make([]note, count), scanner{data: data}
	for i := 0; s.find(notesNotes, protowire.BytesType); i++ {
		n := &notes[i]
		if err := n.read(s.payload()); err != nil {
			return err
		}
		if n.flags&flagRules != 0 {
			d.rules = append(d.rules, n)
			continue
		}
		if d.notes == nil { // Reading is quicker while there are none.
			d.notes, d.shared = make(map[place]*note, count), map[place]*sharedObject{}
		}
		if n.flags&flagNested != 0 {
			if d.nesting.notes == nil {
				d.nesting = nesting{notes: map[place]*note{}, nests: map[place]*object{}}
			}
			d.nesting.notes[n.at] = n
			continue
		}
		d.notes[n.at] = n
		if n.object != 0 && n.flags&flagArgument == 0 {
			d.shared[n.object] = new(sharedObject)
		}
	}
	slices.SortFunc(d.rules, func(a, b *note) int { return cmp.Compare(a.at, b.at) })
	return nil
}

func (n *note) read(data []byte) error {
	s := scanner{data: data}
	for s.next() {
		count := int(min(s.bits, math.MaxInt/4)) // Sums of these cannot overflow.
		switch s.number {
		case noteAt:
			n.at = place(s.bits)
		case noteObject:
			n.object = place(s.bits)
		case noteFlags:
			n.flags = s.bits
		case noteOffset:
			n.offset = count
		case noteLength:
			n.length = count
		case noteCapacity:
			n.capacity = count
		case noteSize:
			n.size = count
		case noteData:
			n.data = s.payload()
		}
	}
	return s.err()
}
