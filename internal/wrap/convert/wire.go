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
	if length := w.size() - mark; length < 0x80 && number < 16 && w.start >= 2 {
		w.start -= 2
		w.buffer[w.start], w.buffer[w.start+1] = byte(protowire.EncodeTag(number, protowire.BytesType)), byte(length)
		return
	}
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

// A scanner reads the fields of a message in turn. It changes only numbers, since each write of a
// pointer costs time while the collector runs.
type scanner struct {
	data   []byte
	failed bool

	// These describe the current field. It has either bits, or a payload from start to end.
	number     protowire.Number
	wire       protowire.Type
	bits       uint64
	start, end int
}

func (s *scanner) payload() []byte { return s.data[s.start:s.end:s.end] }

func (s *scanner) more() bool { return s.end < len(s.data) }

func (s *scanner) err() error {
	if s.failed {
		return errMalformed
	}
	return nil
}

// next moves to the next field, and reports whether there is one.
func (s *scanner) next() bool { return s.more() && s.readField() }

func (s *scanner) readField() bool {
	// Most fields have a byte for their tag, and a byte for their length.
	if data := s.data[s.end:]; len(data) >= 2 && data[0]&0x87 == byte(protowire.BytesType) && data[0] >= 8 {
		if length := int(data[1]); length < 0x80 && length+2 <= len(data) {
			s.number, s.wire = protowire.Number(data[0]>>3), protowire.BytesType
			s.start, s.end = s.end+2, s.end+2+length
			return true
		}
	}
	s.number, s.wire = protowire.DecodeTag(s.varint())
	if s.number < protowire.MinValidNumber {
		return s.fail()
	}
	if s.wire != protowire.BytesType {
		return s.readBits()
	}
	length := s.varint()
	if length > uint64(len(s.data)-s.end) {
		return s.fail()
	}
	s.start, s.end = s.end, s.end+int(length)
	return !s.failed
}

// readBits reads a number of the current wire type. No .proto of ours has groups.
func (s *scanner) readBits() bool {
	switch rest := s.data[s.end:]; {
	case s.wire == protowire.VarintType:
		s.bits = s.varint()
	case s.wire == protowire.Fixed64Type && len(rest) >= 8:
		s.bits, s.end = binary.LittleEndian.Uint64(rest), s.end+8
	case s.wire == protowire.Fixed32Type && len(rest) >= 4:
		s.bits, s.end = uint64(binary.LittleEndian.Uint32(rest)), s.end+4
	default:
		s.fail()
	}
	s.start = s.end
	return !s.failed
}

func (s *scanner) varint() uint64 {
	bits, length := protowire.ConsumeVarint(s.data[s.end:])
	if length < 0 {
		s.fail()
		return 0
	}
	s.end += length
	return bits
}

func (s *scanner) fail() bool {
	s.start, s.end, s.failed = len(s.data), len(s.data), true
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
	s := scanner{data: data}
	for s.find(number, protowire.BytesType) {
		payload, found = s.payload(), true
	}
	return payload, found, s.err()
}

// countNumbers returns how many numbers [eachNumber] would visit.
func countNumbers(data []byte, number protowire.Number, wire protowire.Type) (count int, err error) {
	s := scanner{data: data}
	if wire == protowire.Fixed64Type && s.find(number, protowire.BytesType) && !s.more() && len(s.payload())%8 == 0 {
		return len(s.payload()) / 8, nil
	}
	err = eachNumber(data, number, wire, func(uint64) error {
		count++
		return nil
	})
	return count, err
}

// eachNumber visits the elements of a list of numbers, whether or not they are packed.
func eachNumber(data []byte, number protowire.Number, wire protowire.Type, visit func(bits uint64) error) error {
	s := scanner{data: data}
	for s.next() {
		switch {
		case s.number != number:
		case s.wire == wire:
			if err := visit(s.bits); err != nil {
				return err
			}
		case s.wire == protowire.BytesType:
			packed := scanner{data: s.payload(), wire: wire}
			for packed.more() {
				if !packed.readBits() {
					return packed.err()
				}
				if err := visit(packed.bits); err != nil {
					return err
				}
			}
		default:
			return errMalformed
		}
	}
	return s.err()
}
