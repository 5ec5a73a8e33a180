package memory

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// Sizes in bytes on a 64-bit machine.
const (
	word = 8
	// messageHeader is the hidden fields that every generated struct has.
	messageHeader = 5 * word
)

// DecodedSize estimates the memory that data takes once it is decoded as a message.
// Two bytes on the wire can stand for a whole struct, so the size on the wire says little.
// It stops at malformed data, which the decoder then refuses.
func DecodedSize(data []byte, message protoreflect.MessageDescriptor) int64 {
	var e estimator
	return e.message(data, message, protowire.DefaultRecursionLimit)
}

// estimator remembers the size of the last struct, because a long list repeats one type.
type estimator struct {
	last     protoreflect.MessageDescriptor
	lastSize int64
}

func (e *estimator) message(data []byte, message protoreflect.MessageDescriptor, depth int) int64 {
	size := e.structSize(message)
	var field protoreflect.FieldDescriptor
	for len(data) > 0 && depth > 0 {
		number, kind, tagLength := protowire.ConsumeTag(data)
		if tagLength < 0 {
			break
		}
		length := protowire.ConsumeFieldValue(number, kind, data[tagLength:])
		if length < 0 {
			break
		}
		if field == nil || field.Number() != number {
			field = findField(message, number)
		}
		if field == nil {
			size += int64(tagLength + length) // An unknown field is kept as it came.
		} else {
			size += e.field(data[tagLength:tagLength+length], kind, field, depth)
		}
		data = data[tagLength+length:]
	}
	return size
}

// field returns what one occurrence of a field adds to its message's struct.
func (e *estimator) field(value []byte, kind protowire.Type, field protoreflect.FieldDescriptor, depth int) int64 {
	var slot int64
	if field.Cardinality() == protoreflect.Repeated {
		slot = slotSize(field) * 5 / 4 // A long slice grows by a quarter at a time.
	}
	if kind == protowire.BytesType {
		value, _ = protowire.ConsumeBytes(value) // The caller has checked the length.
	} else if kind != protowire.StartGroupType {
		return slot + word
	}
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return slot + e.message(value, field.Message(), depth-1)
	case protoreflect.StringKind, protoreflect.BytesKind:
		return slot + int64(len(value))
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind,
		protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return int64(len(value))
	default: // A packed list of varints, each of which ends with a byte below 0x80.
		var count int64
		for _, b := range value {
			count += int64(^b >> 7)
		}
		return max(count*slotSize(field), int64(len(value)))
	}
}

func (e *estimator) structSize(message protoreflect.MessageDescriptor) int64 {
	if message != e.last {
		e.last, e.lastSize = message, messageHeader
		for i, fields := 0, message.Fields(); i < fields.Len(); i++ {
			switch field := fields.Get(i); {
			case field.IsList():
				e.lastSize += 3 * word
			case field.ContainingOneof() == nil || field.ContainingOneof().Fields().Get(0) == field: // A oneof's fields share a slot.
				e.lastSize += slotSize(field)
			}
		}
		e.lastSize += e.lastSize / 8 // The allocator rounds sizes up.
	}
	return e.lastSize
}

// slotSize is the size of one of a field's values in a struct or a slice, without what that value points to.
func slotSize(field protoreflect.FieldDescriptor) int64 {
	switch field.Kind() {
	case protoreflect.BytesKind:
		return 3 * word
	case protoreflect.StringKind:
		return 2 * word
	case protoreflect.BoolKind:
		return 1
	case protoreflect.EnumKind, protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Uint32Kind:
		return 4
	default:
		return word
	}
}

func findField(message protoreflect.MessageDescriptor, number protowire.Number) protoreflect.FieldDescriptor {
	if field := message.Fields().ByNumber(number); field != nil || !message.ExtensionRanges().Has(number) {
		return field
	}
	if extension, err := protoregistry.GlobalTypes.FindExtensionByNumber(message.FullName(), number); err == nil {
		return extension.TypeDescriptor()
	}
	return nil
}
