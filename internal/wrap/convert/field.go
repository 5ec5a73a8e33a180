package convert

import (
	"fmt"
	"math"
	"reflect"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Field returns the conversion between a Go type and a field.
func (c *Compiler) Field(t reflect.Type, field protoreflect.FieldDescriptor) (*Field, error) {
	switch kind := t.Kind(); {
	case field.IsMap() && kind == reflect.Map:
		return c.mapField(t, field)
	case field.IsList() && kind == reflect.Map && field.Message() != nil:
		return c.entriesField(t, field)
	case field.IsList() && (kind == reflect.Slice || kind == reflect.Array):
		return c.listField(t, field)
	case field.Cardinality() == protoreflect.Repeated:
		return nil, mismatch(t, field)
	case kind == reflect.Pointer && field.HasPresence():
		return c.pointerField(t, field)
	}
	elem, err := c.element(t, field)
	if err != nil {
		return nil, err
	}
	return &Field{
		encode: func(e *encoder, value reflect.Value, message protoreflect.Message) error {
			if IsZero(value) {
				return nil
			}
			return elem.set(e, value, message, field)
		},
		decode: func(refs References, message protoreflect.Message, value reflect.Value) error {
			if !message.Has(field) {
				return nil
			}
			return elem.decode(refs, message.Get(field), value)
		},
	}, nil
}

// IsZero reports whether a value can be left out of its message. Unlike [reflect.Value.IsZero], it keeps a negative zero.
func IsZero(value reflect.Value) bool { return value.IsZero() && !hasSignBit(value) }

func hasSignBit(value reflect.Value) bool {
	switch value.Kind() {
	case reflect.Float32, reflect.Float64:
		return math.Signbit(value.Float())
	case reflect.Complex64, reflect.Complex128:
		return math.Signbit(real(value.Complex())) || math.Signbit(imag(value.Complex()))
	case reflect.Array:
		for i := range value.Len() {
			if hasSignBit(value.Index(i)) {
				return true
			}
		}
	case reflect.Struct:
		for i := range value.NumField() {
			if hasSignBit(value.Field(i)) {
				return true
			}
		}
	}
	return false
}

func (el *element) set(e *encoder, value reflect.Value, message protoreflect.Message, field protoreflect.FieldDescriptor) error {
	encoded, err := el.encode(e, value, message.NewField(field))
	if err == nil {
		message.Set(field, encoded)
	}
	return err
}

func (c *Compiler) pointerField(t reflect.Type, field protoreflect.FieldDescriptor) (*Field, error) {
	elem, err := c.element(t.Elem(), field)
	if err != nil {
		return nil, err
	}
	return &Field{
		encode: func(e *encoder, value reflect.Value, message protoreflect.Message) error {
			if value.IsNil() {
				return nil
			}
			return e.follow(value, func() error { return elem.set(e, value.Elem(), message, field) })
		},
		decode: func(refs References, message protoreflect.Message, value reflect.Value) error {
			if !message.Has(field) {
				return nil
			}
			value.Set(reflect.New(t.Elem()))
			return elem.decode(refs, message.Get(field), value.Elem())
		},
	}, nil
}

func (c *Compiler) listField(t reflect.Type, field protoreflect.FieldDescriptor) (*Field, error) {
	elem, err := c.element(t.Elem(), field)
	if err != nil {
		return nil, err
	}
	encode := func(e *encoder, value reflect.Value, message protoreflect.Message) error {
		if value.Len() == 0 {
			return nil
		}
		return e.follow(value, func() error {
			list := message.Mutable(field).List()
			for i := range value.Len() {
				encoded, err := elem.encode(e, value.Index(i), list.NewElement())
				if err != nil {
					return err
				}
				list.Append(encoded)
			}
			return nil
		})
	}
	decode := func(refs References, message protoreflect.Message, value reflect.Value) error {
		list := message.Get(field).List()
		if err := resize(value, list.Len()); err != nil {
			return err
		}
		for i := range list.Len() {
			if err := elem.decode(refs, list.Get(i), value.Index(i)); err != nil {
				return err
			}
		}
		return nil
	}
	return &Field{encode, decode}, nil
}

// resize makes room in a nil slice, or checks an array's length. No elements at all is the zero value of both.
func resize(value reflect.Value, length int) error {
	switch {
	case length == 0:
	case value.Kind() == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), length, length))
	case value.Len() != length:
		return fmt.Errorf("%d elements do not fit %s", length, value.Type())
	}
	return nil
}

func (c *Compiler) mapField(t reflect.Type, field protoreflect.FieldDescriptor) (*Field, error) {
	keys, err := c.element(t.Key(), field.MapKey())
	if err != nil {
		return nil, err
	}
	values, err := c.element(t.Elem(), field.MapValue())
	if err != nil {
		return nil, err
	}
	encode := func(e *encoder, value reflect.Value, message protoreflect.Message) error {
		return e.eachEntry(value, func(k, v reflect.Value) error {
			entries := message.Mutable(field).Map()
			key, err := keys.encode(e, k, protoreflect.Value{})
			if err != nil {
				return err
			}
			encoded, err := values.encode(e, v, entries.NewValue())
			if err == nil {
				entries.Set(key.MapKey(), encoded)
			}
			return err
		})
	}
	decode := func(refs References, message protoreflect.Message, value reflect.Value) (err error) {
		message.Get(field).Map().Range(func(key protoreflect.MapKey, encoded protoreflect.Value) bool {
			k, v := newEntry(t)
			if err = keys.decode(refs, key.Value(), k); err == nil {
				err = values.decode(refs, encoded, v)
			}
			setEntry(value, k, v)
			return err == nil
		})
		return err
	}
	return &Field{encode, decode}, nil
}

// entriesField converts a map whose keys protobuf's own maps cannot have, as a list of messages with a key and a value.
func (c *Compiler) entriesField(t reflect.Type, field protoreflect.FieldDescriptor) (*Field, error) {
	entryType := reflect.StructOf([]reflect.StructField{{Name: "Key", Type: t.Key()}, {Name: "Value", Type: t.Elem()}})
	entry, err := c.element(entryType, field)
	if err != nil {
		return nil, err
	}
	encode := func(e *encoder, value reflect.Value, message protoreflect.Message) error {
		return e.eachEntry(value, func(k, v reflect.Value) error {
			both := reflect.New(entryType).Elem()
			both.Field(0).Set(k)
			both.Field(1).Set(v)
			_, err := entry.encode(e, both, message.Mutable(field).List().AppendMutable())
			return err
		})
	}
	decode := func(refs References, message protoreflect.Message, value reflect.Value) error {
		list := message.Get(field).List()
		for i := range list.Len() {
			both := reflect.New(entryType).Elem()
			if err := entry.decode(refs, list.Get(i), both); err != nil {
				return err
			}
			setEntry(value, both.Field(0), both.Field(1))
		}
		return nil
	}
	return &Field{encode, decode}, nil
}

// eachEntry visits addressable copies of a map's keys and values.
func (e *encoder) eachEntry(value reflect.Value, encode func(k, v reflect.Value) error) error {
	if value.Len() == 0 {
		return nil
	}
	return e.follow(value, func() error {
		for entries := value.MapRange(); entries.Next(); {
			k, v := newEntry(value.Type())
			k.SetIterKey(entries)
			v.SetIterValue(entries)
			if err := e.nest(func() error { return encode(k, v) }); err != nil {
				return err
			}
		}
		return nil
	})
}

func newEntry(t reflect.Type) (k, v reflect.Value) {
	return reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
}

func setEntry(value, k, v reflect.Value) {
	if value.IsNil() {
		value.Set(reflect.MakeMap(value.Type()))
	}
	value.SetMapIndex(k, v)
}
