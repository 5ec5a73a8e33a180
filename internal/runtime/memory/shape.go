package memory

import (
	"sync"
	"sync/atomic"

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

// shape is what [Budget.Measure] needs of a message's descriptor, in a form that is quick to read.
type shape struct {
	descriptor protoreflect.MessageDescriptor
	size       int64
	// numbered holds the fields by number, as far as the numbers are dense.
	numbered []*field
}

// field is the same for a field's descriptor.
type field struct {
	descriptor protoreflect.FieldDescriptor
	kind       protoreflect.Kind
	wireType   protowire.Type
	repeated   bool
	// bit stands for the field in a set. In a wide message, several fields share a bit.
	bit uint64
	// cost is what each occurrence adds to the heap, beside its contents.
	cost int64
	// message is set at its first use, since a type may contain itself.
	message atomic.Pointer[shape]
}

// shapes holds a *shape for each message's descriptor, and a *field for each field's.
type shapes struct{ known sync.Map }

func (s *shapes) of(message protoreflect.MessageDescriptor) *shape {
	known, ok := s.known.Load(message)
	if ok {
		return known.(*shape)
	}
	fields := message.Fields()
	made := &shape{descriptor: message, size: structSize(message), numbered: make([]*field, 2*fields.Len()+16)}
	for number := range made.numbered {
		made.numbered[number] = s.describe(fields.ByNumber(protowire.Number(number)))
	}
	s.known.Store(message, made)
	return made
}

// within returns the shape of a field's messages.
func (s *shapes) within(f *field) *shape {
	if f.message.Load() == nil {
		f.message.Store(s.of(f.descriptor.Message()))
	}
	return f.message.Load()
}

// field returns nil for a field that is unknown, as all are if the message is nil.
func (s *shapes) field(message *shape, number protowire.Number) *field {
	if message == nil {
		return nil
	}
	if int(number) < len(message.numbered) && message.numbered[number] != nil {
		return message.numbered[number]
	}
	if !message.descriptor.ExtensionRanges().Has(number) {
		return s.describe(message.descriptor.Fields().ByNumber(number))
	}
	extension, err := protoregistry.GlobalTypes.FindExtensionByNumber(message.descriptor.FullName(), number)
	if err != nil {
		return nil
	}
	return s.describe(extension.TypeDescriptor())
}

// describe returns nil for a nil descriptor.
func (s *shapes) describe(descriptor protoreflect.FieldDescriptor) *field {
	if descriptor == nil {
		return nil
	}
	known, ok := s.known.Load(descriptor)
	if ok {
		return known.(*field)
	}
	made := &field{
		descriptor: descriptor,
		kind:       descriptor.Kind(),
		wireType:   wireType(descriptor.Kind()),
		repeated:   descriptor.Cardinality() == protoreflect.Repeated,
		bit:        1 << (descriptor.Index() % 64),
	}
	if made.repeated {
		made.cost = (slotSize(made.kind)*5 + 3) / 4 // A long slice grows by a quarter at a time.
	} else if descriptor.HasPresence() && descriptor.Message() == nil {
		made.cost = slotSize(made.kind) // The struct has only a pointer to the value.
	}
	if descriptor.Message() != nil && !descriptor.ContainingMessage().IsMapEntry() {
		made.cost += structSize(descriptor.Message())
	}
	// The decoder makes a map's value even if the entry leaves the value out.
	if descriptor.IsMap() && descriptor.MapValue().Message() != nil {
		made.cost += structSize(descriptor.MapValue().Message())
	}
	s.known.Store(descriptor, made)
	return made
}

// accepts reports whether the decoder takes a value of this type for the field, and not as unknown.
func (f *field) accepts(kind protowire.Type) bool {
	packed := kind == protowire.BytesType && f.repeated && f.kind != protoreflect.GroupKind
	return kind == f.wireType || packed
}

func structSize(message protoreflect.MessageDescriptor) int64 {
	size := int64(messageHeader)
	fields := message.Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		oneof := field.ContainingOneof()
		switch {
		case field.IsList():
			size += 3 * word
		case oneof != nil && !oneof.IsSynthetic():
			if oneof.Fields().Get(0) == field {
				size += 2 * word // A oneof's fields share an interface.
			}
		case field.HasPresence():
			size += max(slotSize(field.Kind()), word)
		default:
			size += slotSize(field.Kind())
		}
	}
	return size + size/8 // The allocator rounds sizes up.
}

// slotSize is the size of a value in a struct or a slice, without what that value points to.
func slotSize(kind protoreflect.Kind) int64 {
	switch kind {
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

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.MessageKind, protoreflect.StringKind, protoreflect.BytesKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	default:
		return protowire.VarintType
	}
}
