package convert

import (
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// element returns the conversion between a Go type and one value of a field.
func (c *Compiler) element(t reflect.Type, field protoreflect.FieldDescriptor) (*element, error) {
	if field.Message() == nil {
		return scalar(t, field)
	}
	key := pair{t, field.Message()}
	if known := c.elements[key]; known != nil {
		return known, nil
	}
	if c.elements == nil {
		c.elements = map[pair]*element{}
	}
	// The element is cached before it is complete, since a recursive type leads back here.
	var body *Field
	elem := &element{
		encode: func(e *encoder, value reflect.Value, blank protoreflect.Value) (protoreflect.Value, error) {
			return blank, e.nest(func() error { return body.encode(e, value, blank.Message()) })
		},
		decode: func(refs References, encoded protoreflect.Value, value reflect.Value) error {
			return body.decode(refs, encoded.Message(), value)
		},
	}
	c.elements[key] = elem
	var err error
	body, err = c.message(t, field)
	return elem, err
}

// message returns the conversion between a Go type and all the fields of a field's message.
func (c *Compiler) message(t reflect.Type, field protoreflect.FieldDescriptor) (*Field, error) {
	fields := field.Message().Fields()
	switch kind := t.Kind(); {
	case t == timeType && fields.ByName("instant") != nil:
		return timeMessage(fields), nil
	case t == durationType && field.Message().FullName() == "google.protobuf.Duration":
		return durationMessage(), nil
	case (kind == reflect.Complex64 || kind == reflect.Complex128) && fields.ByName("imag") != nil:
		return complexMessage(fields), nil
	case kind == reflect.Interface || kind == reflect.Func:
		return c.reference(t, field)
	case kind == reflect.Struct:
		return c.structMessage(t, field.Message())
	case kind == reflect.Pointer && t.Elem().Kind() == reflect.Struct && fields.ByName(NilField) != nil:
		return c.nullableStruct(t, field)
	case (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Array || kind == reflect.Map) && fields.Len() == 1:
		return c.Field(t, fields.Get(0)) // Protobuf cannot nest these without a message around them.
	}
	return nil, mismatch(t, field)
}

func (c *Compiler) reference(t reflect.Type, field protoreflect.FieldDescriptor) (*Field, error) {
	isError := t == reflect.TypeFor[error]()
	if isError && field.Message().Fields().ByName("sentinels") == nil || !isError && field.Message().FullName().Parent() != "goplugin.v1" {
		return nil, mismatch(t, field)
	}
	c.Handles = c.Handles || !isError
	return &Field{
		encode: func(e *encoder, value reflect.Value, message protoreflect.Message) error {
			if value.IsNil() {
				return nil
			}
			return e.refs.Send(value, message)
		},
		decode: func(refs References, message protoreflect.Message, value reflect.Value) error {
			if IsEmpty(message) {
				return nil
			}
			return refs.Receive(message, value)
		},
	}, nil
}

// IsEmpty reports whether no field is set, which is how an error or a handle says that it is nil.
func IsEmpty(message protoreflect.Message) bool {
	for range message.Range {
		return false
	}
	return true
}

func (c *Compiler) nullableStruct(t reflect.Type, field protoreflect.FieldDescriptor) (*Field, error) {
	body, err := c.structMessage(t.Elem(), field.Message())
	isNil := field.Message().Fields().ByName(NilField)
	return &Field{
		encode: func(e *encoder, value reflect.Value, message protoreflect.Message) error {
			if value.IsNil() {
				message.Set(isNil, protoreflect.ValueOfBool(true))
				return nil
			}
			return e.follow(value, func() error { return body.encode(e, value.Elem(), message) })
		},
		decode: func(refs References, message protoreflect.Message, value reflect.Value) error {
			if message.Has(isNil) {
				return nil
			}
			value.Set(reflect.New(t.Elem()))
			return body.decode(refs, message, value.Elem())
		},
	}, err
}

func (c *Compiler) structMessage(t reflect.Type, descriptor protoreflect.MessageDescriptor) (*Field, error) {
	type member struct {
		index int
		*Field
	}
	var members []member
	for i := range t.NumField() {
		goField := t.Field(i)
		if c.omits(t, goField) {
			continue
		}
		field := FieldFor(goField.Name, descriptor.Fields())
		if field == nil || !goField.IsExported() && (!goField.Anonymous || goField.Type.Kind() != reflect.Struct) {
			return nil, Stale("%s has no field for %s.%s", descriptor.FullName(), t, goField.Name)
		}
		converted, err := c.Field(goField.Type, field)
		if err != nil {
			return nil, err
		}
		members = append(members, member{i, converted})
	}
	return &Field{
		encode: func(e *encoder, value reflect.Value, message protoreflect.Message) error {
			for _, m := range members {
				if err := m.encode(e, value.Field(m.index), message); err != nil {
					return err
				}
			}
			return nil
		},
		decode: func(refs References, message protoreflect.Message, value reflect.Value) error {
			for _, m := range members {
				if err := m.decode(refs, message, value.Field(m.index)); err != nil {
					return err
				}
			}
			return nil
		},
	}, nil
}

// omits reports whether a field was left out on purpose, or has no state to lose.
func (c *Compiler) omits(t reflect.Type, field reflect.StructField) bool {
	name, _, _ := strings.Cut(t.Name(), "[") // A generic type's name has its arguments.
	return field.Name == "_" || field.Tag.Get(TagKey) == TagOmit || !field.IsExported() && field.Type.Size() == 0 ||
		slices.Contains(c.Omit, t.PkgPath()+"."+name+"."+field.Name)
}

// FieldFor finds a Go field's counterpart. Where the name alone would not tell, as with URL beside Url, the json_name is the Go name.
func FieldFor(goName string, fields protoreflect.FieldDescriptors) protoreflect.FieldDescriptor {
	if field := fields.ByJSONName(goName); field != nil {
		return field
	}
	for i := range fields.Len() {
		field := fields.Get(i)
		name := string(field.Name())
		if name != NilField && NameKey(name) == NameKey(goName) && field.JSONName() == defaultJSONName(name) {
			return field
		}
	}
	return nil
}

// defaultJSONName returns the JSON name of a field that has no json_name option.
func defaultJSONName(name string) string {
	words := strings.Split(name, "_")
	for i, word := range words {
		if i > 0 && word != "" {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}
