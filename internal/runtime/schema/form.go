package schema

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// encodings maps each type to the one whose encoding it shares, by protobuf's rules for updating a message.
// Types with one wire type can still differ: a sint32 that is read as an int32 has another value.
var encodings = map[protoreflect.Kind]protoreflect.Kind{
	protoreflect.Int32Kind: protoreflect.Int64Kind, protoreflect.Uint32Kind: protoreflect.Int64Kind, protoreflect.Uint64Kind: protoreflect.Int64Kind,
	protoreflect.BoolKind: protoreflect.Int64Kind, protoreflect.EnumKind: protoreflect.Int64Kind,
	protoreflect.Sint32Kind:   protoreflect.Sint64Kind,
	protoreflect.Sfixed32Kind: protoreflect.Fixed32Kind,
	protoreflect.Sfixed64Kind: protoreflect.Fixed64Kind,
	protoreflect.StringKind:   protoreflect.BytesKind,
}

func encodingOf(kind protoreflect.Kind) protoreflect.Kind { return cmp.Or(encodings[kind], kind) }

func encodeAlike(a, b *wire.FieldSchema) bool {
	return encodingOf(protoreflect.Kind(a.GetType())) == encodingOf(protoreflect.Kind(b.GetType())) &&
		a.GetRepeated() == b.GetRepeated() && a.GetRequired() == b.GetRequired()
}

// declare writes a field as a .proto would, in quotes.
func (x index) declare(field *wire.FieldSchema) string {
	kind := typeOf(field)
	switch entry := x.messages[field.GetTypeName()].GetFields(); {
	case field.GetRepeated() && strings.HasSuffix(kind, "Entry") && len(entry) == 2 && entry[0].GetName() == "key" && entry[1].GetName() == "value":
		kind = fmt.Sprintf("map<%s, %s>", typeOf(entry[0]), typeOf(entry[1]))
	case field.GetRepeated():
		kind = "repeated " + kind
	case field.GetRequired():
		kind = "required " + kind
	}
	return fmt.Sprintf("`%s %s = %d`", kind, field.GetName(), field.GetNumber())
}

func typeOf(field *wire.FieldSchema) string {
	kind := protoreflect.Kind(field.GetType())
	if kind == protoreflect.GroupKind {
		return "group " + field.GetTypeName()
	}
	return cmp.Or(field.GetTypeName(), kind.String())
}

func declareValue(value *wire.EnumValueSchema) string {
	return fmt.Sprintf("`%s = %d`", value.GetName(), value.GetNumber())
}

func signature(method *wire.MethodSchema) string {
	stream := map[bool]string{true: "stream "}
	return fmt.Sprintf("`rpc %s(%s%s) returns (%s%s)`",
		method.GetName(), stream[method.GetClientStreaming()], method.GetRequest(), stream[method.GetServerStreaming()], method.GetResponse())
}

func together(first, second *wire.FieldSchema) string {
	if shareOneof(first, second) {
		return fmt.Sprintf("%s and %s in `oneof %s`", first.GetName(), second.GetName(), first.GetOneof())
	}
	return fmt.Sprintf("%s and %s apart", first.GetName(), second.GetName())
}
