package convert

import (
	"math"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// numberKinds has the field that the generator writes for each kind of number, and for a bool.
var numberKinds = map[reflect.Kind]protoreflect.Kind{
	reflect.Bool: protoreflect.BoolKind,
	reflect.Int8: protoreflect.Int32Kind, reflect.Int16: protoreflect.Int32Kind, reflect.Int32: protoreflect.Int32Kind,
	reflect.Int: protoreflect.Int64Kind, reflect.Int64: protoreflect.Int64Kind,
	reflect.Uint8: protoreflect.Uint32Kind, reflect.Uint16: protoreflect.Uint32Kind,
	reflect.Uint32: protoreflect.Uint32Kind, reflect.Uint: protoreflect.Uint64Kind,
	reflect.Uint64: protoreflect.Uint64Kind, reflect.Uintptr: protoreflect.Uint64Kind,
	reflect.Float32: protoreflect.FloatKind, reflect.Float64: protoreflect.DoubleKind,
}

// widerKinds has the field that a message for any value uses instead.
var widerKinds = map[protoreflect.Kind]protoreflect.Kind{
	protoreflect.Int32Kind:  protoreflect.Int64Kind,
	protoreflect.Uint32Kind: protoreflect.Uint64Kind,
	protoreflect.FloatKind:  protoreflect.DoubleKind,
}

func isNumber(t reflect.Type) bool { return t.Kind() >= reflect.Bool && t.Kind() <= reflect.Float64 }

func holdsNumber(t reflect.Type, field protoreflect.FieldDescriptor) bool {
	kind := numberKinds[t.Kind()]
	return field.Kind() == kind || field.Kind() == widerKinds[kind]
}

func wireTypeOf(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.DoubleKind:
		return protowire.Fixed64Type
	default:
		return protowire.VarintType
	}
}

func scalar(t reflect.Type, field protoreflect.FieldDescriptor, always bool) (*coder, error) {
	isList := t.Kind() == reflect.Slice || t.Kind() == reflect.Array
	switch kind, number := field.Kind(), field.Number(); {
	case holdsNumber(t, field):
		return plainCoder(t, number, wireTypeOf(kind), always), nil
	case kind == protoreflect.StringKind && t.Kind() == reflect.String:
		return plainCoder(t, number, protowire.BytesType, always), nil
	case kind == protoreflect.StringKind && t == curveType:
		return curveCoder(number, always), nil
	case kind == protoreflect.BytesKind && isList && t.Elem().Kind() == reflect.Uint8:
		return bytesField(t, number, always), nil
	}
	if m := marshallerOf(t, field.Kind()); m != nil {
		return m.coder(t, field.Number(), always), nil
	}
	return nil, mismatch(t, field)
}

// bytesField is [bytesCoder] with regard for a slice's identity.
func bytesField(t reflect.Type, number protowire.Number, always bool) *coder {
	if t.Kind() == reflect.Array {
		return bytesCoder(t, number, always)
	}
	c := reference(bytesCoder(t, number, always))
	c.canBeEmpty = !always
	return c
}

// bytesCoder converts a slice or an array of bytes.
func bytesCoder(t reflect.Type, number protowire.Number, always bool) *coder {
	c, isArray := &coder{goType: t, number: number}, t.Kind() == reflect.Array
	c.encode = func(e *encoder, value reflect.Value, at place) error {
		data := value.Bytes()
		if isArray && !always && isZeroed(data) {
			return nil
		}
		if len(data) > e.call.MaxSize {
			return ErrTooLarge
		}
		if len(data) > 0 || always {
			e.bytes(number, data)
		}
		if always && !isArray && data == nil && !e.repeating {
			e.notes = append(e.notes, note{at: at, flags: flagNil})
		}
		return nil
	}
	c.decode = func(d *decoder, data []byte, value reflect.Value, _ place) error {
		payload, found, err := lastBytes(data, number)
		switch {
		case !found || err != nil:
			return err
		case !isArray && len(payload) == 0 && value.IsNil():
			value.SetBytes([]byte{})
			return nil
		case !isArray && value.Cap() == 0 && len(payload) > d.size/2:
			value.SetBytes(payload) // The message is ours, and this holds on to little else of it.
			return nil
		}
		if err := d.resize(value, len(payload)); err != nil {
			return err
		}
		copy(value.Bytes(), payload)
		return nil
	}
	return c
}

func complexBody(fields protoreflect.FieldDescriptors) *body {
	re, im := fields.ByName("real").Number(), fields.ByName("imag").Number()
	encode := func(e *encoder, value reflect.Value, _ place) error {
		if !isZeroed(memoryOf(value)) {
			e.number(im, protowire.Fixed64Type, math.Float64bits(imag(value.Complex())))
			e.number(re, protowire.Fixed64Type, math.Float64bits(real(value.Complex())))
		}
		return nil
	}
	decode := func(_ *decoder, data []byte, value reflect.Value, _ place) error {
		var x, y float64
		s := scanner{data: data}
		for s.next() {
			switch s.number {
			case re:
				x = math.Float64frombits(s.bits)
			case im:
				y = math.Float64frombits(s.bits)
			}
		}
		value.SetComplex(complex(x, y))
		return s.err()
	}
	return &body{encode: encode, decode: decode}
}
