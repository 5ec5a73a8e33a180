package convert

import (
	"fmt"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

func (c *Compiler) listField(t reflect.Type, field protoreflect.FieldDescriptor) (*coder, error) {
	if holdsNumber(t.Elem(), field) {
		return packedCoder(t, field.Number(), wireTypeOf(field.Kind())), nil
	}
	elem, err := c.element(t.Elem(), field)
	if err != nil {
		return nil, err
	}
	list, isArray := &coder{goType: t, number: field.Number(), elem: elem}, t.Kind() == reflect.Array
	list.encode = func(e *encoder, value reflect.Value, at place) error {
		if isArray && isZeroed(memoryOf(value)) {
			return nil
		}
		for i := value.Len() - 1; i >= 0; i-- {
			if err := elem.encode(e, value.Index(i), at.step(uint64(i))); err != nil {
				return err
			}
			if err := e.check(); err != nil {
				return err
			}
		}
		return nil
	}
	list.decode = func(d *decoder, data []byte, value reflect.Value, at place) error {
		count, err := countOf(data, list.number)
		if err != nil {
			return err
		}
		if err := d.resize(value, count); err != nil {
			return err
		}
		s := scanner{rest: data}
		for i := range count {
			if err := elem.decode(d, s.occurrence(list.number), value.Index(i), at.step(uint64(i))); err != nil {
				return err
			}
		}
		return nil
	}
	return list, nil
}

// countOf counts the occurrences of a field that is not a number.
func countOf(data []byte, number protowire.Number) (count int, err error) {
	s := scanner{rest: data}
	for s.find(number, protowire.BytesType) {
		count++
	}
	return count, s.err
}

// occurrence returns the data up to the end of the next occurrence of a field, which must have one.
func (s *scanner) occurrence(number protowire.Number) []byte {
	before := s.rest
	s.find(number, protowire.BytesType)
	return before[:len(before)-len(s.rest)]
}

// packedCoder converts a slice or an array of numbers.
func packedCoder(t reflect.Type, number protowire.Number, wire protowire.Type) *coder {
	c, isArray := &coder{goType: t, number: number}, t.Kind() == reflect.Array
	c.encode = func(e *encoder, value reflect.Value, _ place) error {
		if value.Len() == 0 || isArray && isZeroed(memoryOf(value)) {
			return nil
		}
		if value.Len() > e.call.MaxSize {
			return ErrTooLarge
		}
		mark := e.size()
		for i := value.Len() - 1; i >= 0; i-- {
			e.bits(wire, bitsOf(value.Index(i), wire))
		}
		e.enclose(number, mark)
		return nil
	}
	c.decode = func(d *decoder, data []byte, value reflect.Value, _ place) error {
		count := 0
		err := eachNumber(data, number, wire, func(uint64) error {
			count++
			return nil
		})
		if err != nil {
			return err
		}
		if err := d.resize(value, count); err != nil {
			return err
		}
		i := -1
		return eachNumber(data, number, wire, func(bits uint64) error {
			i++
			return setBits(value.Index(i), wire, bits)
		})
	}
	return c
}

// resize gives an empty slice its length, or checks an array's. No elements at all is the zero value of both.
func (d *decoder) resize(value reflect.Value, length int) error {
	switch {
	case length == 0:
		return nil
	case value.Kind() == reflect.Array && value.Len() != length:
		return fmt.Errorf("%d elements do not fit %s", length, value.Type())
	case value.Kind() == reflect.Array:
		return nil
	}
	if value.Cap() < length {
		if err := d.allocate(value, length); err != nil {
			return err
		}
	}
	value.SetLen(length)
	return nil
}

// allocate sets a slice to a new one that is empty, and has exactly a capacity.
func (d *decoder) allocate(value reflect.Value, capacity int) error {
	if err := d.charge(capacity, value.Type().Elem().Size()); err != nil {
		return err
	}
	value.SetZero()
	value.Grow(capacity)
	value.SetCap(capacity)
	return nil
}

func (c *Compiler) pointerField(t reflect.Type, field protoreflect.FieldDescriptor) (*coder, error) {
	elem, err := c.element(t.Elem(), field)
	if err != nil {
		return nil, err
	}
	pointer := &coder{goType: t, number: field.Number(), elem: elem}
	pointer.encode = func(e *encoder, value reflect.Value, at place) error {
		if value.IsNil() {
			return nil
		}
		return elem.encode(e, value.Elem(), at.step(0))
	}
	pointer.decode = func(d *decoder, data []byte, value reflect.Value, at place) error {
		s := scanner{rest: data}
		for s.next() {
			if s.number == pointer.number {
				return d.pointee(elem, data, value, at)
			}
		}
		return s.err
	}
	return pointer, nil
}

// pointee sets a pointer to a new value.
func (d *decoder) pointee(elem *coder, data []byte, pointer reflect.Value, at place) error {
	if err := d.charge(1, elem.goType.Size()); err != nil {
		return err
	}
	pointer.Set(reflect.New(elem.goType))
	return elem.decode(d, data, pointer.Elem(), at.step(0))
}

// nullableStruct converts a pointer to a struct in a list or a map, where no element can be absent.
func (c *Compiler) nullableStruct(t reflect.Type, field protoreflect.FieldDescriptor) (*coder, error) {
	elem, err := c.element(t.Elem(), field)
	if err != nil {
		return nil, err
	}
	pointer := &coder{goType: t, number: field.Number(), elem: elem}
	isNil := field.Message().Fields().ByName(NilField).Number()
	pointer.encode = func(e *encoder, value reflect.Value, at place) error {
		if !value.IsNil() {
			return elem.encode(e, value.Elem(), at.step(0))
		}
		mark := e.size()
		e.nonzero(isNil, 1)
		e.enclose(pointer.number, mark)
		return nil
	}
	pointer.decode = func(d *decoder, data []byte, value reflect.Value, at place) error {
		payload, _, err := d.message(data, pointer.number)
		if err != nil {
			return err
		}
		s := scanner{rest: payload}
		if s.find(isNil, protowire.VarintType) && s.bits != 0 {
			return nil
		}
		return d.pointee(elem, data, value, at)
	}
	return reference(pointer), nil
}
