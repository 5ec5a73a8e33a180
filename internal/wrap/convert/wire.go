package convert

import (
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

var errMalformed = errors.New("the message is not valid protobuf, or does not follow the .proto")

// A writer fills a buffer from its end, so that each message's length is known when it is needed.
// So a field's value is written before its tag, and the last element of a list before the first.
type writer struct {
	buffer []byte
	start  int
}

func (w *writer) size() int { return len(w.buffer) - w.start }

// reserve returns the next n bytes to fill.
func (w *writer) reserve(n int) []byte {
	if n > w.start {
		w.grow(n)
	}
	w.start -= n
	return w.buffer[w.start : w.start+n]
}

func (w *writer) grow(n int) {
	const slack = 256
	larger := make([]byte, 2*w.size()+n+slack)
	start := len(larger) - w.size()
	copy(larger[start:], w.buffer[w.start:])
	w.buffer, w.start = larger, start
}

func (w *writer) varint(bits uint64) {
	if bits < 0x80 && w.start > 0 {
		w.start--
		w.buffer[w.start] = byte(bits)
		return
	}
	binary.PutUvarint(w.reserve(protowire.SizeVarint(bits)), bits)
}

// bits writes a number with no tag.
func (w *writer) bits(wire protowire.Type, bits uint64) {
	switch wire {
	case protowire.Fixed32Type:
		binary.LittleEndian.PutUint32(w.reserve(4), uint32(bits))
	case protowire.Fixed64Type:
		binary.LittleEndian.PutUint64(w.reserve(8), bits)
	default:
		w.varint(bits)
	}
}

// number writes a numeric field.
func (w *writer) number(number protowire.Number, wire protowire.Type, bits uint64) {
	w.bits(wire, bits)
	w.varint(protowire.EncodeTag(number, wire))
}

// nonzero writes a varint field, unless its value is the default.
func (w *writer) nonzero(number protowire.Number, bits uint64) {
	if bits != 0 {
		w.number(number, protowire.VarintType, bits)
	}
}

// enclose makes a field of all that was written since the writer's size was mark.
func (w *writer) enclose(number protowire.Number, mark int) {
	w.varint(uint64(w.size() - mark))
	w.varint(protowire.EncodeTag(number, protowire.BytesType))
}

func (w *writer) bytes(number protowire.Number, data []byte) {
	mark := w.size()
	copy(w.reserve(len(data)), data)
	w.enclose(number, mark)
}

func (w *writer) text(number protowire.Number, text string) {
	text = Escape(text)
	mark := w.size()
	copy(w.reserve(len(text)), text)
	w.enclose(number, mark)
}

// A scanner reads the fields of a message in turn.
type scanner struct {
	rest []byte
	err  error

	// These describe the current field. It has either bits or a payload.
	number  protowire.Number
	wire    protowire.Type
	bits    uint64
	payload []byte
}

// next moves to the next field, and reports whether there is one.
func (s *scanner) next() bool {
	if len(s.rest) == 0 {
		return false
	}
	tag := s.varint()
	s.number, s.wire = protowire.DecodeTag(tag)
	s.payload = nil
	if s.number < protowire.MinValidNumber {
		return s.fail()
	}
	if s.wire != protowire.BytesType {
		return s.readBits()
	}
	length := s.varint()
	if length > uint64(len(s.rest)) {
		return s.fail()
	}
	s.payload, s.rest = s.rest[:length:length], s.rest[length:]
	return s.err == nil
}

// readBits reads a number of the current wire type. No .proto of ours has groups.
func (s *scanner) readBits() bool {
	switch {
	case s.wire == protowire.VarintType:
		s.bits = s.varint()
	case s.wire == protowire.Fixed64Type && len(s.rest) >= 8:
		s.bits, s.rest = binary.LittleEndian.Uint64(s.rest), s.rest[8:]
	case s.wire == protowire.Fixed32Type && len(s.rest) >= 4:
		s.bits, s.rest = uint64(binary.LittleEndian.Uint32(s.rest)), s.rest[4:]
	default:
		s.fail()
	}
	return s.err == nil
}

func (s *scanner) varint() uint64 {
	if len(s.rest) > 0 && s.rest[0] < 0x80 {
		bits := uint64(s.rest[0])
		s.rest = s.rest[1:]
		return bits
	}
	bits, length := protowire.ConsumeVarint(s.rest)
	if length < 0 {
		s.fail()
		return 0
	}
	s.rest = s.rest[length:]
	return bits
}

func (s *scanner) fail() bool {
	s.rest, s.err = nil, errMalformed
	return false
}

// find moves to the next occurrence of a field, which must have a wire type.
func (s *scanner) find(number protowire.Number, wire protowire.Type) bool {
	for s.next() {
		if s.number == number {
			return s.wire == wire || s.fail()
		}
	}
	return false
}

// lastBytes returns the value of a string or of bytes, of which the last occurrence counts.
func lastBytes(data []byte, number protowire.Number) (payload []byte, found bool, err error) {
	s := scanner{rest: data}
	for s.find(number, protowire.BytesType) {
		payload, found = s.payload, true
	}
	return payload, found, s.err
}

// eachNumber visits the elements of a list of numbers, whether or not they are packed.
func eachNumber(data []byte, number protowire.Number, wire protowire.Type, visit func(bits uint64) error) error {
	s := scanner{rest: data}
	for s.next() {
		switch {
		case s.number != number:
		case s.wire == wire:
			if err := visit(s.bits); err != nil {
				return err
			}
		case s.wire == protowire.BytesType:
			packed := scanner{rest: s.payload, wire: wire}
			for len(packed.rest) > 0 {
				if !packed.readBits() {
					return packed.err
				}
				if err := visit(packed.bits); err != nil {
					return err
				}
			}
		default:
			return errMalformed
		}
	}
	return s.err
}
