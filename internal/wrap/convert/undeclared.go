package convert

import (
	"hash/fnv"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
)

// No .proto declares what is within a marshalled value. Writes to that memory pass only between Go
// programs, so both sides make its coders from the Go types alone.

// undeclared returns such a coder, or nil for a type that cannot have one. It takes the types that
// have led to this one.
func undeclared(t reflect.Type, number protowire.Number, always bool, outer []reflect.Type) *coder {
	kind := t.Kind()
	isList := kind == reflect.Slice || kind == reflect.Array
	switch {
	case isNumber(t):
		return plainCoder(t, number, wireTypeOf(numberKinds[kind]), always)
	case kind == reflect.String:
		return plainCoder(t, number, protowire.BytesType, always)
	case isList && t.Elem().Kind() == reflect.Uint8:
		return bytesField(t, number, always)
	case isGenerated(t):
		return messageMarshaller(t).coder(t, number, always)
	case slices.Contains(outer, t):
		return nil // Only a protobuf message is sure not to contain itself.
	case kind == reflect.Struct:
		return undeclaredStruct(t, number, always, append(outer, t))
	case !isList && kind != reflect.Pointer && kind != reflect.Map:
		return nil
	case always:
		if inner := undeclared(t, 1, false, outer); inner != nil {
			return messageCoder(t, number, boxOf(inner), true)
		}
		return nil
	}
	contents := undeclaredContents(t, number, append(outer, t))
	if contents == nil || kind == reflect.Array {
		return contents
	}
	return reference(contents)
}

func undeclaredContents(t reflect.Type, number protowire.Number, outer []reflect.Type) *coder {
	if t.Kind() == reflect.Map {
		keys, values := undeclared(t.Key(), entryKey, true, outer), undeclared(t.Elem(), entryValue, true, outer)
		if keys == nil || values == nil || keys.plain == nil || reflect.Zero(t.Key()).CanFloat() {
			return nil
		}
		return mapCoder(t, number, keys, values)
	}
	switch elem := undeclared(t.Elem(), number, true, outer); {
	case elem == nil:
		return nil
	case t.Kind() == reflect.Pointer:
		return pointerCoder(t, number, elem)
	case isNumber(t.Elem()):
		return packedCoder(t, number, elem.plain.wire)
	default:
		return listCoder(t, number, elem)
	}
}

func undeclaredStruct(t reflect.Type, number protowire.Number, always bool, outer []reflect.Type) *coder {
	var members []member
	for field := range t.Fields() {
		converted := undeclared(field.Type, numberOf(field), false, outer)
		if converted == nil || isHiddenPointer(field) {
			return nil
		}
		members = append(members, memberFor(field, converted))
	}
	return messageCoder(t, number, membersBody(members, true), always)
}

func memberFor(field reflect.StructField, c *coder) member {
	return member{coder: c, index: field.Index[0], offset: field.Offset, exported: field.IsExported()}
}

// isHiddenPointer is true of a field that may well point to what a whole process shares, as a
// time's location does.
func isHiddenPointer(field reflect.StructField) bool {
	return field.Type.Kind() == reflect.Pointer && !field.IsExported() && !isProtoField(field)
}

func isProtoField(field reflect.StructField) bool {
	return field.Tag.Get("protobuf") != "" || field.Tag.Get("protobuf_oneof") != ""
}

// numberOf returns a number that does not change when other fields come and go.
func numberOf(field reflect.StructField) protowire.Number {
	if parts := strings.Split(field.Tag.Get("protobuf"), ","); len(parts) > 1 {
		if number, err := strconv.ParseInt(parts[1], 10, 32); err == nil {
			return protowire.Number(number)
		}
	}
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(field.Name)) // A hash never fails.
	return protowire.Number(1<<28 | hash.Sum32()>>4)
}

// isGenerated recognizes the struct of a message from protoc-gen-go.
func isGenerated(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() > 0 && t.Field(0).Type.Name() == "MessageState" &&
		reflect.PointerTo(t).Implements(protoForm.implementedBy)
}

var messageMarshallers sync.Map

// messageMarshaller returns the same one each time, which is what ends the walk of a recursive
// type.
func messageMarshaller(t reflect.Type) *marshaller {
	known, ok := messageMarshallers.Load(t)
	if !ok {
		m := &marshaller{declared: protoForm, exact: protoForm}
		m.shape = sync.OnceValue(func() *shape { return shapeOf(t, m) })
		known, _ = messageMarshallers.LoadOrStore(t, m)
	}
	return known.(*marshaller)
}
