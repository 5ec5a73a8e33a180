package convert

import (
	"encoding"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// scalarKinds has the field that the generator writes for each basic Go type.
var scalarKinds = map[reflect.Kind]protoreflect.Kind{
	reflect.Bool: protoreflect.BoolKind, reflect.String: protoreflect.StringKind,
	reflect.Int8: protoreflect.Int32Kind, reflect.Int16: protoreflect.Int32Kind, reflect.Int32: protoreflect.Int32Kind,
	reflect.Int: protoreflect.Int64Kind, reflect.Int64: protoreflect.Int64Kind,
	reflect.Uint8: protoreflect.Uint32Kind, reflect.Uint16: protoreflect.Uint32Kind, reflect.Uint32: protoreflect.Uint32Kind,
	reflect.Uint: protoreflect.Uint64Kind, reflect.Uint64: protoreflect.Uint64Kind, reflect.Uintptr: protoreflect.Uint64Kind,
	reflect.Float32: protoreflect.FloatKind, reflect.Float64: protoreflect.DoubleKind,
}

type textMarshaller interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

type binaryMarshaller interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

func scalar(t reflect.Type, field protoreflect.FieldDescriptor) (*element, error) {
	isList := t.Kind() == reflect.Slice || t.Kind() == reflect.Array
	switch kind := field.Kind(); {
	case kind == scalarKinds[t.Kind()]:
		return basic(kind), nil
	case kind == protoreflect.BytesKind && isList && t.Elem().Kind() == reflect.Uint8:
		return &element{encodeBytes, decodeBytes}, nil
	case kind == protoreflect.StringKind && reflect.PointerTo(t).Implements(reflect.TypeFor[textMarshaller]()):
		return &element{encodeText, decodeText}, nil
	case kind == protoreflect.BytesKind && reflect.PointerTo(t).Implements(reflect.TypeFor[binaryMarshaller]()):
		return &element{encodeBinary, decodeBinary}, nil
	}
	return nil, mismatch(t, field)
}

func basic(kind protoreflect.Kind) *element {
	return &element{
		encode: func(_ *encoder, value reflect.Value, _ protoreflect.Value) (protoreflect.Value, error) {
			return encodeBasic(kind, value), nil
		},
		decode: decodeBasic,
	}
}

func encodeBasic(kind protoreflect.Kind, value reflect.Value) protoreflect.Value {
	switch kind {
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(value.Bool())
	case protoreflect.Int32Kind:
		return protoreflect.ValueOfInt32(int32(value.Int()))
	case protoreflect.Int64Kind:
		return protoreflect.ValueOfInt64(value.Int())
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOfUint32(uint32(value.Uint()))
	case protoreflect.Uint64Kind:
		return protoreflect.ValueOfUint64(value.Uint())
	case protoreflect.FloatKind:
		return protoreflect.ValueOfFloat32(float32(value.Float()))
	case protoreflect.DoubleKind:
		return protoreflect.ValueOfFloat64(value.Float())
	default:
		return protoreflect.ValueOfString(Escape(value.String()))
	}
}

func decodeBasic(_ References, encoded protoreflect.Value, value reflect.Value) error {
	switch {
	case value.CanInt() && !value.OverflowInt(encoded.Int()):
		value.SetInt(encoded.Int())
	case value.CanUint() && !value.OverflowUint(encoded.Uint()):
		value.SetUint(encoded.Uint())
	case value.CanFloat():
		value.SetFloat(encoded.Float())
	case value.Kind() == reflect.Bool:
		value.SetBool(encoded.Bool())
	case value.Kind() == reflect.String:
		value.SetString(Unescape(encoded.String()))
	default:
		return fmt.Errorf("%v does not fit %s", encoded, value.Type())
	}
	return nil
}

func encodeBytes(_ *encoder, value reflect.Value, _ protoreflect.Value) (protoreflect.Value, error) {
	return protoreflect.ValueOfBytes(value.Bytes()), nil
}

func decodeBytes(_ References, encoded protoreflect.Value, value reflect.Value) error {
	data := encoded.Bytes()
	if len(data) > 0 && value.Kind() == reflect.Slice {
		value.SetBytes(data)
		return nil
	}
	if err := resize(value, len(data)); err != nil {
		return err
	}
	copy(value.Bytes(), data)
	return nil
}

func encodeText(_ *encoder, value reflect.Value, _ protoreflect.Value) (protoreflect.Value, error) {
	text, err := value.Addr().Interface().(textMarshaller).MarshalText()
	return protoreflect.ValueOfString(Escape(string(text))), methodError(value, "MarshalText", err)
}

func decodeText(_ References, encoded protoreflect.Value, value reflect.Value) error {
	return methodError(value, "UnmarshalText", value.Addr().Interface().(textMarshaller).UnmarshalText([]byte(Unescape(encoded.String()))))
}

func encodeBinary(_ *encoder, value reflect.Value, _ protoreflect.Value) (protoreflect.Value, error) {
	data, err := value.Addr().Interface().(binaryMarshaller).MarshalBinary()
	return protoreflect.ValueOfBytes(data), methodError(value, "MarshalBinary", err)
}

func decodeBinary(_ References, encoded protoreflect.Value, value reflect.Value) error {
	return methodError(value, "UnmarshalBinary", value.Addr().Interface().(binaryMarshaller).UnmarshalBinary(encoded.Bytes()))
}

func methodError(value reflect.Value, method string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s.%s: %w", value.Type(), method, err)
}

func complexMessage(fields protoreflect.FieldDescriptors) *Field {
	re, im := fields.ByName("real"), fields.ByName("imag")
	return &Field{
		encode: func(_ *encoder, value reflect.Value, message protoreflect.Message) error {
			message.Set(re, protoreflect.ValueOfFloat64(real(value.Complex())))
			message.Set(im, protoreflect.ValueOfFloat64(imag(value.Complex())))
			return nil
		},
		decode: func(_ References, message protoreflect.Message, value reflect.Value) error {
			value.SetComplex(complex(message.Get(re).Float(), message.Get(im).Float()))
			return nil
		},
	}
}
