// Package convert writes Go values as the messages that "goplugin wrap" declared for them, and
// reads them back.
//
// It works on protobuf's wire format directly, by reflection, from a Go type and a field's
// descriptor. The generator has already chosen the form of each value, so this package only follows
// the descriptor. That also lets it notice a struct that has changed since, whose new field would
// otherwise be lost.
//
// The ordinary fields of a message hold all of the data, for any language. What only Go can use,
// such as which pointers are the same, travels beside the data: see notes.go.
package convert

import (
	"fmt"
	"reflect"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The conventions that the generator shares with this package.
const (
	// TagKey is the key of our struct tag.
	TagKey = "goplugin"
	// TagOmit is the tag's only value, which leaves a field out.
	TagOmit = "-"
	// NilField is the field of a struct's message that stands for a nil pointer in a list or a map.
	NilField = "nil"
	// YieldParam is the name of an iterator's one parameter.
	YieldParam = "yield"
	// StreamsPackage is the protobuf package of the services for io's interfaces.
	StreamsPackage = "goplugin.io.v1"
	// OmitSys and OmitContextValues are methods that [Compiler.Omit] can list. They then give nil.
	OmitSys           = "io/fs.FileInfo.Sys"
	OmitContextValues = "context.Context.Value"
)

// Format is the version of those conventions. Generated code states the one that it follows.
const Format = 2

// The fields that goplugin adds to messages have fixed numbers, far above those of a user's fields.
const (
	// EmptyNumber lists the message's slices and maps that are empty but not nil. It is the lowest.
	EmptyNumber protowire.Number = 100000 + iota
	// NotesNumber holds the notes of a request or a response.
	NotesNumber
	// HandlesNumber repeats the handles that are within the notes, where the runtime would not find
	// them.
	HandlesNumber
	// ContextNumber is a handle whose closing cancels the context that the call's results have
	// kept.
	ContextNumber
	// AfterNumber plus a parameter's number is the response's field for what became of that
	// argument.
	AfterNumber protowire.Number = 200000
)

// NameKey is what a Go name has in common with its name in protobuf: UserID and user_id both give
// userid.
func NameKey(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// Compiler pairs Go types with descriptors. Its exported fields must not change once it is in use.
type Compiler struct {
	// Omit lists the fields that are left out although they have no tag, as in
	// "net/http.Request.Body".
	Omit []string
	// Types are those that an interface can hold by value, and Errors those that an error keeps.
	// Each is listed under the name of its field.
	Types, Errors map[string]reflect.Type

	mu      sync.Mutex
	bodies  map[pair]*body
	choices map[protoreflect.MessageDescriptor]*choice
}

type pair struct {
	goType  reflect.Type
	message protoreflect.MessageDescriptor
}

// compile runs build, which may use the compiler's other methods.
func (c *Compiler) compile(build func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bodies == nil {
		c.bodies, c.choices = map[pair]*body{}, map[protoreflect.MessageDescriptor]*choice{}
	}
	err := build()
	if err != nil {
		clear(c.bodies) // Some are incomplete.
	}
	return err
}

// A coder converts between the values of a Go type, which must be addressable, and one field.
type coder struct {
	goType reflect.Type
	number protowire.Number
	// encode writes the field, tags included.
	encode func(e *encoder, value reflect.Value, at place) error
	// decode sets a value from the field's occurrences in data, which may have none, and other
	// fields too. The value is zero, or else a slice or a map that is empty.
	decode func(d *decoder, data []byte, value reflect.Value, at place) error

	// plain is set for a bool, a number or a string.
	plain *plain
	// body is set if the field is a message that stands for the value itself.
	body *body
	// elem converts the elements of an array or a slice, or what a pointer points to.
	elem *coder
	// contents converts what a pointer, a slice or a map refers to, with no regard for its
	// identity.
	contents *coder
	// entries converts the writes to a map.
	entries *coder
	// marshaller is set for a type that crosses through its own methods.
	marshaller *marshaller
	// isTracer is set for a reference within such a type: see trace.go.
	isTracer bool
	// canBeEmpty is set for a slice or a map that leaves no trace on the wire when it has no
	// elements.
	canBeEmpty bool
	// These describe a pointer, a slice or a map. isFlat is set for a slice of numbers.
	isMap, isTextMap, isFlat bool
	elemType                 reflect.Type
	elemSize                 uintptr
	// elemsType is a slice of the elements, and keysType of a map's keys.
	elemsType, keysType reflect.Type
}

// field returns the coder of a field of a message. The zero value is left out.
func (c *Compiler) field(t reflect.Type, field protoreflect.FieldDescriptor) (*coder, error) {
	var contents *coder
	var err error
	switch kind := t.Kind(); {
	case field.IsMap() && kind == reflect.Map:
		contents, err = c.mapField(t, field)
	case field.IsList() && kind == reflect.Map && field.Message() != nil:
		contents, err = c.entriesField(t, field)
	case field.IsList() && kind == reflect.Slice:
		contents, err = c.listField(t, field)
	case field.IsList() && kind == reflect.Array:
		return c.listField(t, field)
	case field.Cardinality() == protoreflect.Repeated:
		return nil, mismatch(t, field)
	case kind == reflect.Pointer && field.HasPresence():
		contents, err = c.pointerField(t, field)
	default:
		return c.value(t, field, false)
	}
	if err != nil {
		return nil, err
	}
	return reference(contents), nil
}

// element returns the coder of one value of a field that is written even if it is zero, as in a
// list.
func (c *Compiler) element(t reflect.Type, field protoreflect.FieldDescriptor) (*coder, error) {
	return c.value(t, field, true)
}

func (c *Compiler) value(t reflect.Type, field protoreflect.FieldDescriptor, always bool) (*coder, error) {
	if field.Message() == nil {
		return scalar(t, field, always)
	}
	isBox := c.choices[field.Message()] != nil || field.Message().Fields().ByName(NilField) == nil
	if t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct && !isBox {
		return c.nullableStruct(t, field)
	}
	b, err := c.body(t, field)
	if err != nil {
		return nil, err
	}
	return messageCoder(t, field.Number(), b, always), nil
}

// Stale returns the error for Go code that no longer matches its generated messages.
func Stale(format string, args ...any) error {
	return fmt.Errorf("the generated code is stale: %s; run goplugin wrap again", fmt.Sprintf(format, args...))
}

func mismatch(t reflect.Type, field protoreflect.FieldDescriptor) error {
	return Stale("%s does not fit %s", t, field.FullName())
}
