// Package convert copies Go values to and from the messages that "goplugin wrap" wrote for them.
//
// It works by reflection, from a Go type and a field's descriptor. The generator has already chosen
// the form of each value, so this package only follows the descriptor. That also lets it notice a
// struct that has changed since, where generated conversions would drop the new field in silence.
package convert

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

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
)

// NameKey is what a Go name has in common with its name in protobuf: UserID and user_id both give userid.
func NameKey(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

const (
	// maxDepth stays within the 10,000 levels of messages that protobuf will decode.
	maxDepth = 9000
	// cycleDepth is where the search for cycles starts, so that ordinary values do not pay for it.
	cycleDepth = 100
)

var (
	errCycle = errors.New("the value contains itself; break the cycle, or leave out a field with the tag `goplugin:\"-\"`")
	errDepth = fmt.Errorf("the value is nested more than %d messages deep, which protobuf cannot decode; use a slice", maxDepth)
)

// References carries the values that are not copied field by field: errors, other interfaces, and functions. None is nil.
type References interface {
	Send(value reflect.Value, into protoreflect.Message) error
	Receive(message protoreflect.Message, into reflect.Value) error
}

// Compiler pairs Go types with descriptors. After an error, it must not be used again.
type Compiler struct {
	// Omit lists the fields that are left out although they have no tag, as in "net/http.Request.Body".
	Omit []string
	// Handles is set once a type has held a function, or an interface other than error.
	Handles bool

	elements map[pair]*element
}

type pair struct {
	goType  reflect.Type
	message protoreflect.MessageDescriptor
}

// Field converts between a Go value, which must be addressable, and one field of a message.
type Field struct {
	encode func(*encoder, reflect.Value, protoreflect.Message) error
	decode func(References, protoreflect.Message, reflect.Value) error
}

// Encode sets the field of message from value.
func (f *Field) Encode(refs References, value reflect.Value, message protoreflect.Message) error {
	return f.encode(&encoder{refs: refs}, value, message)
}

// Decode sets value, which must be zero, from the field of message.
func (f *Field) Decode(refs References, message protoreflect.Message, value reflect.Value) error {
	return f.decode(refs, message, value)
}

// element converts a value that is always present, such as a list's element. If
// the element is a message, blank is the empty message to fill and return.
type element struct {
	encode func(e *encoder, value reflect.Value, blank protoreflect.Value) (protoreflect.Value, error)
	decode func(References, protoreflect.Value, reflect.Value) error
}

// encoder is the state of one walk over a value.
type encoder struct {
	refs  References
	depth int
	// path holds the pointers, slices and maps that lead to the current value, below cycleDepth.
	path map[visit]bool
}

type visit struct {
	goType  reflect.Type
	address uintptr
	length  int
}

// follow runs encode, which descends into a pointer, a slice or a map, unless the walk is already inside that one.
func (e *encoder) follow(value reflect.Value, encode func() error) error {
	if e.depth < cycleDepth || value.Kind() == reflect.Array {
		return encode()
	}
	at := visit{goType: value.Type(), address: value.Pointer()}
	if value.Kind() == reflect.Slice {
		at.length = value.Len()
	}
	if e.path[at] {
		return fmt.Errorf("%s: %w", value.Type(), errCycle)
	}
	if e.path == nil {
		e.path = map[visit]bool{}
	}
	e.path[at] = true
	defer delete(e.path, at)
	return encode()
}

// nest runs encode, which fills a message within the current one.
func (e *encoder) nest(encode func() error) error {
	if e.depth >= maxDepth {
		return errDepth
	}
	e.depth++
	err := encode()
	e.depth--
	return err
}

// Stale returns the error for Go code that no longer matches its generated messages.
func Stale(format string, args ...any) error {
	return fmt.Errorf("the generated code is stale: %s; run goplugin wrap again", fmt.Sprintf(format, args...))
}

func mismatch(t reflect.Type, field protoreflect.FieldDescriptor) error {
	return Stale("%s does not fit %s", t, field.FullName())
}
