package convert

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/wrap/failure"
)

// TypeField names the Go type of the value in a message for any value.
const TypeField = "type"

// The other side chooses the types of slices and maps, and package reflect never forgets one.
const (
	maxTypeName = 256
	maxTypes    = 4096
)

var anyType = reflect.TypeFor[any]()

// basicTypes lists what an empty interface can always hold, by field.
// The first type of a field is that of a value which does not name one.
var basicTypes = map[protoreflect.Name][]reflect.Type{
	"bool_value":     typesOf(false),
	"int_value":      typesOf(int64(0), 0, int8(0), int16(0), int32(0)),
	"uint_value":     typesOf(uint64(0), uint(0), uint8(0), uint16(0), uint32(0), uintptr(0)),
	"float_value":    typesOf(0.0, float32(0)),
	"complex_value":  typesOf(0i, complex64(0)),
	"string_value":   typesOf("", json.Number("")),
	"bytes_value":    typesOf([]byte{}),
	"time_value":     {timeType},
	"duration_value": {durationType},
	"list_value":     typesOf([]any{}),
	"map_value":      typesOf(map[string]any{}),
	"entries_value":  typesOf(map[any]any{}),
}

func typesOf(values ...any) (types []reflect.Type) {
	for _, value := range values {
		types = append(types, reflect.TypeOf(value))
	}
	return types
}

// A choice is a message that holds a value of one of several types, each in its own field.
type choice struct {
	compiler *Compiler
	// field is any field whose type is the message.
	field     protoreflect.FieldDescriptor
	typeField protowire.Number
	// These describe the types that are not made of others.
	names  map[reflect.Type]string
	types  map[string]reflect.Type
	fields map[reflect.Type]protoreflect.FieldDescriptor
	// defaults has the type of a value that names none, by its field.
	defaults   map[protowire.Number]reflect.Type
	registered map[reflect.Type]bool

	// alternatives holds an *alternative under its type, and under its name. The compiler's lock
	// guards count.
	alternatives sync.Map
	count        int
}

type alternative struct {
	name   string
	goType reflect.Type
	body   *body
}

// choiceOf returns the choice that is a field's message, for an interface type.
func (c *Compiler) choiceOf(t reflect.Type, field protoreflect.FieldDescriptor) *choice {
	if known := c.choices[field.Message()]; known != nil {
		return known
	}
	fields := field.Message().Fields()
	ch := &choice{
		compiler: c, field: field, typeField: fields.ByName(TypeField).Number(),
		names: map[reflect.Type]string{anyType: "any"}, types: map[string]reflect.Type{"any": anyType},
		fields:   map[reflect.Type]protoreflect.FieldDescriptor{},
		defaults: map[protowire.Number]reflect.Type{}, registered: map[reflect.Type]bool{},
	}
	c.choices[field.Message()] = ch
	for fieldName, types := range basicTypes {
		for _, basic := range types {
			name, field := strings.ReplaceAll(basic.String(), "interface {}", "any"), fields.ByName(fieldName)
			ch.add(name, basic, field)
			if field != nil && field.HasPresence() {
				ch.add("*"+name, reflect.PointerTo(basic), field)
			}
		}
	}
	registered := c.Types
	if t == reflect.TypeFor[failure.Value]() {
		registered = c.Errors
	}
	for name, own := range registered {
		ch.registered[own], ch.registered[reflect.PointerTo(own)] = true, true
		if t == reflect.TypeFor[failure.Value]() && !own.Implements(errorType) {
			ch.add("*"+name, reflect.PointerTo(own), fields.ByName(protoreflect.Name(name)))
			continue
		}
		ch.add(name, own, fields.ByName(protoreflect.Name(name)))
		ch.add("*"+name, reflect.PointerTo(own), fields.ByName(protoreflect.Name(name)))
	}
	return ch
}

func (ch *choice) add(name string, t reflect.Type, field protoreflect.FieldDescriptor) {
	if field == nil {
		return
	}
	ch.names[t], ch.types[name], ch.fields[t] = name, t, field
	if ch.defaults[field.Number()] == nil {
		ch.defaults[field.Number()] = t
	}
}

func (ch *choice) isRegistered(t reflect.Type) bool { return ch.registered[t] }

// nameOf returns what the other side knows a type as, or "" if the type cannot cross.
func (ch *choice) nameOf(t reflect.Type) string {
	if name, known := ch.names[t]; known || t.Name() != "" || t.Kind() != reflect.Slice && t.Kind() != reflect.Map {
		return name
	}
	elem := ch.nameOf(t.Elem())
	switch {
	case elem == "":
		return ""
	case t.Kind() == reflect.Slice:
		return "[]" + elem
	case ch.names[t.Key()] == "" || t.Key().Kind() == reflect.Pointer:
		return ""
	}
	return "map[" + ch.names[t.Key()] + "]" + elem
}

// typeOf is the inverse of nameOf, and returns nil for a name that it does not know.
func (ch *choice) typeOf(name string) reflect.Type {
	if known := ch.types[name]; known != nil {
		return known
	}
	prefix, rest, found := strings.Cut(name, "]")
	keyName, isMap := strings.CutPrefix(prefix, "map[")
	key := ch.types[keyName]
	if !found || prefix != "[" && (!isMap || key == nil || !key.Comparable()) {
		return nil
	}
	elem := ch.typeOf(rest)
	if elem == nil {
		return nil
	}
	ch.count++
	if isMap {
		return reflect.MapOf(key, elem)
	}
	return reflect.SliceOf(elem)
}

// bodyOf returns the conversion of a type that can cross, without its name. The elements of a slice
// need none.
func (ch *choice) bodyOf(t reflect.Type) (*body, error) {
	field := ch.fields[t]
	switch {
	case field != nil:
	case t.Kind() == reflect.Slice:
		field = ch.fields[reflect.TypeFor[[]any]()]
	case t.Kind() == reflect.Map && t.Key() == reflect.TypeFor[string]():
		field = ch.fields[reflect.TypeFor[map[string]any]()]
	case t.Kind() == reflect.Map:
		field = ch.fields[reflect.TypeFor[map[any]any]()]
	}
	if field == nil {
		return nil, mismatch(t, ch.field)
	}
	if field.Cardinality() == protoreflect.Repeated || t.Kind() == reflect.Pointer {
		return ch.compiler.box(t, field)
	}
	inner, err := ch.compiler.element(t, field) // It is written even if it is zero, for the other languages.
	if err != nil {
		return nil, err
	}
	return boxOf(inner), nil
}

// alternative returns the conversion for a key, which is a type or the name of one.
func (ch *choice) alternative(key any) (*alternative, error) {
	if known, ok := ch.alternatives.Load(key); ok {
		return known.(*alternative), nil
	}
	a := new(alternative)
	err := ch.compiler.compile(func() (err error) {
		if a.name, a.goType, err = ch.identify(key); err != nil {
			return err
		}
		a.body, err = ch.compiler.body(a.goType, ch.field)
		return err
	})
	if err != nil {
		return nil, err
	}
	ch.alternatives.Store(key, a)
	return a, nil
}

func (ch *choice) identify(key any) (string, reflect.Type, error) {
	if t, ok := key.(reflect.Type); ok {
		if name := ch.nameOf(t); name != "" {
			return name, t, nil
		}
		return "", nil, fmt.Errorf("a value of type %s cannot cross in an interface, which can hold basic types, "+
			"[]byte, time.Time, pointers to those, slices and maps of any of these, "+
			"and the types that goplugin wrap --register names", t)
	}
	name := key.(string)
	if len(name) > maxTypeName || ch.count > maxTypes && ch.types[name] == nil {
		return "", nil, fmt.Errorf("the type %.80q is past the limits of %d bytes for a name, and %d types in all",
			name, maxTypeName, maxTypes)
	}
	t := ch.typeOf(name)
	if t == nil || t == anyType {
		return "", nil, fmt.Errorf("the other side sent a value of type %q, which this side does not know; "+
			"name it in goplugin wrap --register, and build both sides again", name)
	}
	return name, t, nil
}

func (ch *choice) interfaceBody() *body { return &body{encode: ch.encode, decode: ch.decode} }

func (ch *choice) encode(e *encoder, value reflect.Value, at place) error {
	if value.IsNil() {
		return nil
	}
	a, err := ch.alternative(value.Elem().Type())
	if err != nil {
		return err
	}
	if err := a.body.encode(e, addressable(value.Elem()), at); err != nil {
		return err
	}
	e.text(ch.typeField, a.name)
	return nil
}

func (ch *choice) decode(d *decoder, data []byte, value reflect.Value, at place) error {
	key, err := ch.keyOf(data)
	if key == nil {
		return err
	}
	a, err := ch.alternative(key)
	if err != nil {
		if value.Type() == reflect.TypeFor[failure.Value]() {
			return nil // An error of a type that only a newer peer has still has its text.
		}
		return err
	}
	if !a.goType.AssignableTo(value.Type()) {
		return fmt.Errorf("%s does not implement %s", a.goType, value.Type())
	}
	if err := d.charge(2, a.goType.Size()); err != nil {
		return err
	}
	held := reflect.New(a.goType).Elem()
	if err := a.body.decode(d, data, held, at); err != nil {
		return err
	}
	value.Set(held)
	return nil
}

// keyOf returns the name of a value's type, or else the type that its field implies, or else nil.
func (ch *choice) keyOf(data []byte) (any, error) {
	var key any
	s := scanner{data: data}
	for s.next() {
		switch {
		case s.number == ch.typeField && len(s.payload()) > 0:
			return string(s.payload()), nil
		case ch.defaults[s.number] != nil:
			key = ch.defaults[s.number]
		case s.number == EmptyNumber:
			packed := scanner{data: s.payload(), bits: s.bits}
			if len(s.payload()) > 0 {
				packed.readBits()
			}
			if t := ch.defaults[protowire.Number(packed.bits)]; t != nil {
				key = t
			}
		case key == nil:
			key = fmt.Sprint("field ", s.number)
		}
	}
	return key, s.err()
}
