// Package schema finds the differences between two versions of a .proto that would corrupt data on the wire.
//
// Each side describes its descriptors as a [wire.Schema], which has only what decides the wire format.
// The two sides compare digests, so that equal schemas are never sent.
package schema

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Describe returns the schema of some services, which does not depend on the order of any declarations.
func Describe(services ...protoreflect.ServiceDescriptor) *wire.Schema {
	d := describer{schema: new(wire.Schema), seen: map[protoreflect.FullName]bool{}}
	for _, service := range services {
		if d.isNew(service) {
			d.addService(service)
		}
	}
	sortByName(d.schema.Services)
	sortByName(d.schema.Messages)
	sortByName(d.schema.Enums)
	return d.schema
}

type describer struct {
	schema *wire.Schema
	seen   map[protoreflect.FullName]bool
}

func (d describer) isNew(descriptor protoreflect.Descriptor) bool {
	seen := d.seen[descriptor.FullName()]
	d.seen[descriptor.FullName()] = true
	return !seen
}

func (d describer) addService(service protoreflect.ServiceDescriptor) {
	described := &wire.ServiceSchema{Name: string(service.FullName())}
	for i := range service.Methods().Len() {
		method := service.Methods().Get(i)
		described.Methods = append(described.Methods, &wire.MethodSchema{
			Name: string(method.Name()), Request: d.addMessage(method.Input()), Response: d.addMessage(method.Output()),
			ClientStreaming: method.IsStreamingClient(), ServerStreaming: method.IsStreamingServer(),
		})
	}
	sortByName(described.Methods)
	d.schema.Services = append(d.schema.Services, described)
}

// addMessage returns the message's name. A message whose file is not linked into the program gets only that name.
func (d describer) addMessage(message protoreflect.MessageDescriptor) string {
	described := &wire.MessageSchema{Name: string(message.FullName())}
	if message.IsPlaceholder() || !d.isNew(message) {
		return described.GetName()
	}
	for i := range message.Fields().Len() {
		described.Fields = append(described.Fields, d.field(message.Fields().Get(i)))
	}
	slices.SortFunc(described.Fields, func(a, b *wire.FieldSchema) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) })
	d.schema.Messages = append(d.schema.Messages, described)
	return described.GetName()
}

func (d describer) field(field protoreflect.FieldDescriptor) *wire.FieldSchema {
	described := &wire.FieldSchema{
		Name: string(field.Name()), Number: int32(field.Number()), Type: int32(field.Kind()),
		Repeated: field.Cardinality() == protoreflect.Repeated, Required: field.Cardinality() == protoreflect.Required,
	}
	if oneof := field.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
		described.Oneof = string(oneof.Name())
	}
	switch {
	case field.Message() != nil:
		described.TypeName = d.addMessage(field.Message())
	case field.Enum() != nil:
		described.TypeName = d.addEnum(field.Enum())
	}
	return described
}

func (d describer) addEnum(enum protoreflect.EnumDescriptor) string {
	described := &wire.EnumSchema{Name: string(enum.FullName())}
	if enum.IsPlaceholder() || !d.isNew(enum) {
		return described.GetName()
	}
	for i := range enum.Values().Len() {
		value := enum.Values().Get(i)
		described.Values = append(described.Values, &wire.EnumValueSchema{Name: string(value.Name()), Number: int32(value.Number())})
	}
	sortByName(described.Values)
	d.schema.Enums = append(d.schema.Enums, described)
	return described.GetName()
}

// named is any part of a schema.
type named interface{ GetName() string }

func sortByName[T named](parts []T) {
	slices.SortFunc(parts, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
}

func byName[T named](parts []T) map[string]T {
	index := make(map[string]T, len(parts))
	for _, part := range parts {
		index[part.GetName()] = part
	}
	return index
}
