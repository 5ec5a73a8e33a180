package memory

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// MaxDepth is how many levels of messages a message may have, itself included. A map's entry
	// and a group each count as a level. It is the limit of Go's protobuf library.
	MaxDepth = protowire.DefaultRecursionLimit
	// levelCost is the stack that decoding, encoding or copying a message takes for each level.
	levelCost = 1 << 10
	// shallow is the most that protobuf's libraries for other languages allow by default.
	shallow = 100

	// maxPasses bounds how often the decoder may go over the same bytes, beyond freeRework.
	maxPasses  = 100
	freeRework = 1 << 20
)

var (
	errTooDeep = fmt.Errorf("a message's nesting%slimit of %d levels; use a repeated field", exceeds, MaxDepth)
	errRework  = fmt.Errorf("decoding a message%slimit of %d passes over its bytes; "+
		"send each packed list in one piece, and nest fewer groups", exceeds, maxPasses)
)

// Cost is what a message takes once it is decoded.
type Cost struct {
	// Bytes estimates the heap, and the stack of the code that goes through the message.
	Bytes int64
	depth int
}

// IsDeep reports whether decoding the message takes far more stack than a goroutine usually has.
func (c Cost) IsDeep() bool { return c.depth > shallow }

// Measure returns what it would cost to decode data into message, in one pass over the data. Two
// bytes on the wire can stand for a whole struct, so the size on the wire says little.
//
// Measure refuses a message that is too deep, that would not fit in the budget even alone, or that
// would take the decoder a time out of proportion to its size. It leaves malformed data to the
// decoder. If the message is nil, the cost is the size of the data.
func (b *Budget) Measure(data []byte, message proto.Message) (Cost, error) {
	if message == nil {
		return Cost{Bytes: int64(len(data))}, nil
	}
	reflected := message.ProtoReflect()
	root := b.shapes.of(reflected.Descriptor())
	w := walk{data: data, shapes: &b.shapes, heap: root.size, dynamic: reflected.ProtoMethods() == nil}
	var first [8]level
	levels := append(first[:0], level{shape: root, end: len(data)})
	var cost Cost
	for len(levels) > 0 {
		cost.depth = max(cost.depth, len(levels))
		levels = w.step(levels)
		cost.Bytes = w.heap + int64(cost.depth)*levelCost
		switch {
		case cost.depth > MaxDepth:
			return Cost{}, errTooDeep
		case w.rework > maxPasses*int64(len(data))+freeRework:
			return Cost{}, errRework
		case cost.Bytes > b.limit:
			return Cost{}, b.Exceeded("once decoded, a message of " + Format(int64(len(data))))
		}
	}
	// Data that is not protobuf may be valid in the format of a registered codec.
	cost.Bytes = max(cost.Bytes, int64(len(data)))
	return cost, nil
}

// walk goes through an encoded message without recursion.
type walk struct {
	data   []byte
	offset int
	shapes *shapes
	// dynamic means that the message has no generated code.
	dynamic bool
	heap    int64
	// rework counts the bytes that the decoder will go over again.
	rework int64
}

// level is a message or a group that the walk is in.
type level struct {
	// shape is nil for an unknown group, which the decoder keeps as bytes.
	shape *shape
	// A group has the end of the message that holds it, and stops earlier at a tag of its own.
	start, end int
	// rescanned marks a group whose end the decoder searches for before it decodes the group.
	rescanned bool
	// origin is the start of the list's element, or of the whole message, that this level is part
	// of.
	origin int
	// seen has the bit of each field that has occurred. All are set in a message that occurs a
	// second time, since the decoder merges the two.
	seen uint64
}

// step reads one field, and returns the levels that the walk is then in, or nil at malformed data.
func (w *walk) step(levels []level) []level {
	current := &levels[len(levels)-1]
	rest := w.data[w.offset:current.end]
	if len(rest) == 0 {
		return levels[:len(levels)-1]
	}
	number, kind, tagSize := protowire.ConsumeTag(rest)
	if tagSize < 0 {
		return nil
	}
	w.offset += tagSize
	if kind == protowire.EndGroupType {
		w.heap += int64(tagSize)
		if current.rescanned {
			w.rework += int64(w.offset - current.start)
		}
		return levels[:len(levels)-1]
	}
	field := w.shapes.field(current.shape, number)
	if kind == protowire.StartGroupType {
		w.heap += int64(tagSize)
		if field == nil || field.kind != protoreflect.GroupKind {
			return append(levels, level{end: current.end})
		}
		group := w.enter(current, field, current.end)
		group.rescanned = w.dynamic || field.descriptor.IsExtension()
		return append(levels, group)
	}
	size := protowire.ConsumeFieldValue(number, kind, rest[tagSize:])
	if size < 0 {
		return nil
	}
	end := w.offset + size
	switch {
	case field == nil || !field.accepts(kind):
		w.heap += int64(tagSize + size) // An unknown field is kept as it came.
	case kind != protowire.BytesType:
		w.heap += field.cost
		current.seen |= field.bit
	default:
		value, _ := protowire.ConsumeBytes(rest[tagSize:])
		if field.kind == protoreflect.MessageKind {
			w.offset = end - len(value)
			return append(levels, w.enter(current, field, end))
		}
		w.countBytes(current, field, value)
	}
	w.offset = end
	return levels
}

// enter counts a message or a group that begins at the walk's offset, and returns its level.
func (w *walk) enter(parent *level, field *field, end int) level {
	w.heap += field.cost
	child := level{shape: w.shapes.within(field), start: w.offset, end: end, origin: parent.origin}
	if field.repeated {
		child.origin = w.offset
	} else if parent.seen&field.bit != 0 {
		child.seen = ^uint64(0)
	}
	parent.seen |= field.bit
	return child
}

// countBytes counts a string, a field of bytes or a packed list.
func (w *walk) countBytes(current *level, field *field, value []byte) {
	if field.kind == protoreflect.StringKind || field.kind == protoreflect.BytesKind {
		w.heap += field.cost + int64(len(value))
		return
	}
	// For each further piece of a packed list, the decoder copies the whole list so far.
	if current.seen&field.bit != 0 {
		w.rework += int64(w.offset - current.origin)
	}
	current.seen |= field.bit
	var varints int64
	if field.wireType == protowire.VarintType {
		for _, b := range value {
			varints += int64(^b >> 7) // Each varint ends with a byte below 0x80.
		}
	}
	w.heap += max(varints*slotSize(field.kind), int64(len(value)))
}
