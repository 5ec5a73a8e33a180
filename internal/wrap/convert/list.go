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
	return listCoder(t, field.Number(), elem), nil
}

func listCoder(t reflect.Type, number protowire.Number, elem *coder) *coder {
	list, isArray := &coder{goType: t, number: number, elem: elem}, t.Kind() == reflect.Array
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
		s := scanner{data: data}
		for i := range count {
			if occurrence := s.occurrence(list.number); elem.body != nil {
				err = d.nested(elem.body, s.payload(), value.Index(i), at.step(uint64(i)))
			} else {
				err = elem.decode(d, occurrence, value.Index(i), at.step(uint64(i)))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return list
}

// countOf counts the occurrences of a field that is not a number.
func countOf(data []byte, number protowire.Number) (count int, err error) {
	s := scanner{data: data}
	for s.find(number, protowire.BytesType) {
		count++
	}
	return count, s.err()
}

// occurrence returns the data up to the end of the next occurrence of a field, which must have one.
func (s *scanner) occurrence(number protowire.Number) []byte {
	start := s.end
	s.find(number, protowire.BytesType)
	return s.data[start:s.end]
}

// resize gives an empty slice its length, or checks an array's. No elements at all is the zero
// value of both.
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
	return pointerCoder(t, field.Number(), elem), nil
}

func pointerCoder(t reflect.Type, number protowire.Number, elem *coder) *coder {
	pointer := &coder{goType: t, number: number, elem: elem}
	pointer.encode = func(e *encoder, value reflect.Value, at place) error {
		if value.IsNil() {
			return nil
		}
		return elem.encode(e, value.Elem(), at.step(0))
	}
	pointer.decode = func(d *decoder, data []byte, value reflect.Value, at place) error {
		s := scanner{data: data}
		for s.next() {
			if s.number == pointer.number {
				return d.pointee(elem, data, value, at)
			}
		}
		return s.err()
	}
	return pointer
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
		payload, err := d.message(data, pointer.number)
		if err != nil {
			return err
		}
		s := scanner{data: payload}
		if s.find(isNil, protowire.VarintType) && s.bits != 0 {
			return nil
		}
		return d.pointee(elem, data, value, at)
	}
	return reference(pointer), nil
}
