package convert

import (
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A shape is what is known of the inside of a marshalled type.
type shape struct {
	// fields are those that a result can point to.
	fields []member
	// traced are those that lead to other memory: see trace.go.
	traced []member
	// compared are those in which a shallow copy shows a change. For a generated message, that is
	// all but its caches.
	compared    []member
	isGenerated bool
	// hidesMemory is set if a value may refer to more than its tracers reach.
	hidesMemory bool
	// extensions is the field for a message's extensions, or nil.
	extensions *member
}

func shapeOf(t reflect.Type, m *marshaller) *shape {
	s := &shape{isGenerated: isGenerated(t)}
	// Only a value that has come back from its trial is known to be built alike on both sides.
	isAlike := m.exact == nil && ownForms[t] == nil
	s.hidesMemory = !s.isGenerated && exactForms[t] == nil && ownForms[t] == nil && (!isAlike || hidesMemory(t))
	if t.Kind() != reflect.Struct {
		if traced := tracerOf(t, 0, true); traced != nil && isAlike {
			s.traced = []member{{coder: traced, index: whole}}
			s.compared = s.traced
		}
		return s
	}
	for field := range t.Fields() {
		own := memberFor(field, &coder{goType: field.Type, number: numberOf(field)})
		if s.isGenerated && !slices.Contains([]string{"state", "sizeCache", "XXX_lazyUnmarshalInfo"}, field.Name) {
			s.compared = append(s.compared, own)
		}
		if s.isGenerated && field.Name == "extensionFields" {
			s.extensions = &own
		}
		if s.isGenerated && !isProtoField(field) || !s.isGenerated && !isAlike && !field.IsExported() {
			continue
		}
		s.fields = append(s.fields, own)
		if traced := fieldTracer(field); traced != nil {
			s.traced = append(s.traced, memberFor(field, traced))
		}
	}
	if !s.isGenerated {
		s.compared = s.traced
	}
	return s
}

func hidesMemory(t reflect.Type) bool {
	switch kind := t.Kind(); {
	case kind <= reflect.Complex128 || kind == reflect.String || t == timeType:
		return false
	case kind == reflect.Array:
		return t.Elem().Kind() > reflect.Complex128
	case kind == reflect.Struct:
		return slices.ContainsFunc(slices.Collect(t.Fields()), func(field reflect.StructField) bool {
			return isHiddenPointer(field) || hidesMemory(field.Type)
		})
	}
	return tracerOf(t, 1, false) == nil
}

// isSame compares a value with a shallow copy of it.
func (s *shape) isSame(now, before reflect.Value) bool {
	return all(len(s.compared), func(i int) bool { return isSame(s.compared[i].of(now), s.compared[i].of(before)) })
}

func (s *shape) hasExtensions(value reflect.Value) bool {
	return s.extensions != nil && !s.extensions.of(value).IsZero()
}

// needsFingerprint reports whether a value can change in a way that no shallow copy shows.
func (s *shape) needsFingerprint(value reflect.Value) bool {
	return !s.isGenerated || s.hasExtensions(value)
}

// trace visits the references within a value that has been written or read.
func (s *shape) trace(value reflect.Value, at place, visit visitor) error {
	if err := visitMembers(s.traced, value, at.step(0), visit); err != nil || !s.hasExtensions(value) {
		return err
	}
	message := value.Addr().Interface().(proto.Message)
	var types []protoreflect.ExtensionType
	proto.RangeExtensions(message, func(extension protoreflect.ExtensionType, _ any) bool {
		types = append(types, extension)
		return true
	})
	for _, extension := range types {
		before := addressable(reflect.ValueOf(proto.GetExtension(message, extension)))
		traced, held := heldTracer(before.Type()), addressable(before)
		if traced == nil {
			continue
		}
		if err := visit.visit(traced, held, at.step(uint64(extension.TypeDescriptor().Number()))); err != nil {
			return err
		}
		if !isSame(held, before) {
			proto.SetExtension(message, extension, held.Interface())
		}
	}
	return nil
}
