package convert

import (
	"fmt"
	"math"
	"reflect"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// A plain converts a bool, a number or a string. Most values are such, so it works on their
// addresses, with no reflection.
type plain struct {
	goType reflect.Type
	kind   reflect.Kind
	size   uintptr
	wire   protowire.Type
	// always is set if the zero value is written too.
	always bool
}

func newPlain(t reflect.Type, wire protowire.Type, always bool) *plain {
	return &plain{goType: t, kind: t.Kind(), size: t.Size(), wire: wire, always: always}
}

func addressOf(value reflect.Value) unsafe.Pointer { return unsafe.Pointer(value.UnsafeAddr()) }

func plainCoder(t reflect.Type, number protowire.Number, wire protowire.Type, always bool) *coder {
	p := newPlain(t, wire, always)
	c := &coder{goType: t, number: number, plain: p}
	c.encode = func(e *encoder, value reflect.Value, _ place) error {
		p.write(&e.writer, number, addressOf(value))
		return nil
	}
	c.decode = func(d *decoder, data []byte, value reflect.Value, _ place) error {
		s := scanner{data: data}
		for s.find(number, wire) {
			if err := p.read(d, &s, addressOf(value)); err != nil {
				return err
			}
		}
		return s.err()
	}
	return c
}

func (p *plain) write(w *writer, number protowire.Number, at unsafe.Pointer) {
	if p.kind == reflect.String {
		if text := *(*string)(at); text != "" || p.always {
			w.text(number, text)
		}
	} else if bits := p.bits(at); bits != 0 || p.always {
		w.number(number, p.wire, bits)
	}
}

// read takes the scanner's current field.
func (p *plain) read(d *decoder, s *scanner, at unsafe.Pointer) (err error) {
	switch {
	case s.wire != p.wire:
		return errMalformed
	case p.kind == reflect.String:
		*(*string)(at), err = d.text(s.payload())
		return err
	}
	return p.setBits(at, s.bits)
}

// isWidened reports whether a float32 is in a field for a float64.
func (p *plain) isWidened() bool { return p.kind == reflect.Float32 && p.wire == protowire.Fixed64Type }

// bits returns a number as its field has it.
func (p *plain) bits(at unsafe.Pointer) uint64 {
	var bits uint64
	switch {
	case p.size == 8:
		return *(*uint64)(at)
	case p.isWidened():
		return math.Float64bits(float64(*(*float32)(at)))
	case p.size == 4:
		bits = uint64(*(*uint32)(at))
	case p.size == 2:
		bits = uint64(*(*uint16)(at))
	default:
		bits = uint64(*(*uint8)(at))
	}
	if unused := 64 - 8*p.size; p.kind >= reflect.Int && p.kind <= reflect.Int32 {
		return uint64(int64(bits<<unused) >> unused)
	}
	return bits
}

func (p *plain) setBits(at unsafe.Pointer, bits uint64) error {
	switch {
	case p.size == 8:
		*(*uint64)(at) = bits
		return nil
	case p.kind == reflect.Bool:
		*(*bool)(at) = bits != 0
		return nil
	case p.isWidened():
		*(*float32)(at) = float32(math.Float64frombits(bits))
		return nil
	case p.size == 4:
		*(*uint32)(at) = uint32(bits)
	case p.size == 2:
		*(*uint16)(at) = uint16(bits)
	default:
		*(*uint8)(at) = uint8(bits)
	}
	if p.bits(at) != bits {
		return fmt.Errorf("%d does not fit %s", int64(bits), p.goType)
	}
	return nil
}

// packedCoder converts a slice or an array of numbers.
func packedCoder(t reflect.Type, number protowire.Number, wire protowire.Type) *coder {
	c, p, isArray := &coder{goType: t, number: number}, newPlain(t.Elem(), wire, true), t.Kind() == reflect.Array
	first := reflect.Value.UnsafePointer
	if isArray {
		first = addressOf
	}
	c.encode = func(e *encoder, value reflect.Value, _ place) error {
		length := value.Len()
		if length == 0 || isArray && isZeroed(memoryOf(value)) {
			return nil
		}
		if length > e.call.MaxSize {
			return ErrTooLarge
		}
		mark, base := e.size(), first(value)
		for i := length - 1; i >= 0; i-- {
			e.bits(wire, p.bits(unsafe.Add(base, uintptr(i)*p.size)))
		}
		e.enclose(number, mark)
		return nil
	}
	c.decode = func(d *decoder, data []byte, value reflect.Value, _ place) error {
		count, err := countNumbers(data, number, wire)
		if err != nil {
			return err
		}
		if size := count * int(p.size); !isArray && value.Cap() == 0 && count > 0 && size <= maxSmall {
			// A slice's header is the same whatever its elements are.
			*(*[]byte)(addressOf(value)) = d.small(size, int(p.size))[:count:count]
			err = d.charge(size, 1)
		} else {
			err = d.resize(value, count)
		}
		if err != nil {
			return err
		}
		base, i := first(value), -1
		return eachNumber(data, number, wire, func(bits uint64) error {
			i++
			return p.setBits(unsafe.Add(base, uintptr(i)*p.size), bits)
		})
	}
	return c
}
