package convert

import (
	"fmt"
	"reflect"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A body converts between a Go value and all the fields of a message.
type body struct {
	encode func(e *encoder, value reflect.Value, at place) error
	decode func(d *decoder, data []byte, value reflect.Value, at place) error
	// members are a struct's fields. A box has one instead, which is the value itself.
	members []member
	isBox   bool
	// marksEmpty is set if the message has the field that [EmptyNumber] describes.
	marksEmpty bool
}

type member struct {
	*coder
	// index is that of the field in its struct, or whole.
	index    int
	offset   uintptr
	exported bool
	// name is set for a parameter or a result, whose errors it begins.
	name protoreflect.Name
}

const whole = -1

func (m *member) of(value reflect.Value) reflect.Value {
	if m.index == whole {
		return value
	}
	field := value.Field(m.index)
	if m.exported {
		return field
	}
	return reflect.NewAt(field.Type(), addressOf(field)).Elem()
}

// place leaves boxes out, so that a value's parts have the same places in whatever form it crosses.
func (m *member) place(at place) place {
	if m.index == whole {
		return at
	}
	return at.step(uint64(m.number))
}

func (m *member) explain(verb string, err error) error {
	if m.name == "" {
		return err
	}
	return fmt.Errorf("%s %s: %w", verb, m.name, err)
}

func messageCoder(t reflect.Type, number protowire.Number, b *body, always bool) *coder {
	c := &coder{goType: t, number: number, body: b}
	c.encode = func(e *encoder, value reflect.Value, at place) error {
		mark := e.size()
		e.depth++
		// Only a value that is always written can lead to another without end.
		if always {
			if err := e.check(); err != nil {
				return err
			}
		}
		err := b.encode(e, value, at)
		if err == nil && (always || e.size() > mark) {
			e.enclose(number, mark)
			err = e.check()
		}
		e.depth--
		return err
	}
	c.decode = func(d *decoder, data []byte, value reflect.Value, at place) error {
		payload, err := d.message(data, number)
		if err != nil {
			return err
		}
		return d.nested(b, payload, value, at)
	}
	return c
}

// nested reads the fields of a message within the current one.
func (d *decoder) nested(b *body, payload []byte, value reflect.Value, at place) error {
	// A note can stand for a part of a struct of which nothing else was written.
	if len(payload) == 0 && (d.notes == nil || b.members == nil) {
		return nil
	}
	if err := d.enter(); err != nil {
		return err
	}
	err := b.decode(d, payload, value, at)
	d.depth--
	return err
}

// body returns the conversion between a Go type and a field's message.
func (c *Compiler) body(t reflect.Type, field protoreflect.FieldDescriptor) (*body, error) {
	key := pair{t, field.Message()}
	if known := c.bodies[key]; known != nil {
		return known, nil
	}
	// The body is cached before it is complete, since a recursive type leads back here.
	b := new(body)
	c.bodies[key] = b
	complete, err := c.newBody(t, field)
	if err != nil {
		return nil, err
	}
	*b = *complete
	return b, nil
}

func (c *Compiler) newBody(t reflect.Type, field protoreflect.FieldDescriptor) (*body, error) {
	message := field.Message()
	fields := message.Fields()
	switch kind := t.Kind(); {
	case kind == reflect.Interface || kind == reflect.Func:
		return c.interfaceBody(t, field)
	case c.choices[message] != nil:
		return c.choices[message].bodyOf(t)
	case t == timeType && fields.ByName("rules") != nil:
		return timeBody(fields), nil
	case t == durationType && message.FullName() == "google.protobuf.Duration":
		return durationBody(), nil
	case (kind == reflect.Complex64 || kind == reflect.Complex128) && fields.ByName("imag") != nil:
		return complexBody(fields), nil
	case kind == reflect.Struct:
		return c.structBody(t, message)
	case fields.Len() > 0 && (fields.Get(0).Name() == "value" || fields.Get(0).Name() == "values"):
		return c.box(t, fields.Get(0)) // Protobuf cannot nest a pointer, a list or a map without one.
	}
	return nil, mismatch(t, field)
}

func (c *Compiler) box(t reflect.Type, field protoreflect.FieldDescriptor) (*body, error) {
	inner, err := c.field(t, field)
	if err != nil {
		return nil, err
	}
	return boxOf(inner), nil
}

func boxOf(inner *coder) *body {
	b := membersBody([]member{{coder: inner, index: whole}}, true)
	b.isBox = true
	return b
}

// unboxed returns the coder within any boxes.
func (c *coder) unboxed() *coder {
	for c.body != nil && c.body.isBox {
		c = c.body.members[0].coder
	}
	return c
}

// fields returns the members of a struct that crosses field by field, and nil for any other value.
func (c *coder) fields() []member {
	if b := c.unboxed().body; b != nil {
		return b.members
	}
	return nil
}

// addressableFields is like fields, but also knows those of a marshalled value, which have no
// conversion of their own.
func (c *coder) addressableFields() []member {
	if m := c.unboxed().marshaller; m != nil {
		return m.shape().fields
	}
	return c.fields()
}

func (c *Compiler) structBody(t reflect.Type, message protoreflect.MessageDescriptor) (*body, error) {
	var members []member
	for i := range t.NumField() {
		goField := t.Field(i)
		field := FieldFor(goField.Name, message.Fields())
		if c.Omits(t, goField) || field == nil && t == errorFormType && goField.Name == "Value" {
			continue
		}
		if field == nil {
			return nil, Stale("%s has no field for %s.%s", message.FullName(), t, goField.Name)
		}
		converted, err := c.field(goField.Type, field)
		if err != nil {
			return nil, err
		}
		m := member{coder: converted, index: i, offset: goField.Offset, exported: goField.IsExported()}
		members = append(members, m)
	}
	return membersBody(members, message.Fields().ByNumber(EmptyNumber) != nil), nil
}

func membersBody(members []member, marksEmpty bool) *body {
	b := &body{members: members, marksEmpty: marksEmpty}
	b.encode, b.decode = b.encodeMembers, b.decodeMembers
	return b
}

func (b *body) encodeMembers(e *encoder, value reflect.Value, at place) error {
	for i := len(b.members) - 1; i >= 0; i-- {
		m := &b.members[i]
		if m.plain != nil {
			m.plain.write(&e.writer, m.number, unsafe.Add(addressOf(value), m.offset))
			continue
		}
		part := m.of(value)
		if m.canBeEmpty && b.marksEmpty && part.Len() == 0 && !part.IsNil() {
			e.nonzero(EmptyNumber, uint64(m.number))
		}
		if err := m.encode(e, part, m.place(at)); err != nil {
			return m.explain("send", err)
		}
	}
	return nil
}

// decodeMembers first finds where each field is, so that a list can be allocated at its final size.
func (b *body) decodeMembers(d *decoder, data []byte, value reflect.Value, at place) error {
	base := len(d.spans)
	d.spans = append(d.spans, make([]span, len(b.members))...)
	spans, s, hasEmpty := d.spans[base:], scanner{data: data}, false
	for start, guess := 0, 0; s.next(); start = s.end {
		hasEmpty = hasEmpty || s.number == EmptyNumber
		i := b.find(s.number, guess)
		if i < 0 {
			continue
		}
		guess = i
		if m := &b.members[i]; m.plain != nil {
			if err := m.plain.read(d, &s, unsafe.Add(addressOf(value), m.offset)); err != nil {
				return m.explain("receive", err)
			}
			continue
		}
		if spans[i].end == 0 {
			spans[i].start = start
		}
		spans[i].end = s.end
	}
	if s.err() != nil {
		return s.err()
	}
	if hasEmpty {
		if err := b.makeEmpty(d, data, value, spans); err != nil {
			return err
		}
	}
	for i := range b.members {
		m, extent := &b.members[i], spans[i]
		if m.plain != nil || extent.end == 0 && d.notes == nil && !hasEmpty {
			continue
		}
		if m.name != "" && d.arguments != nil {
			d.arguments.current = m.index
		}
		if err := m.decode(d, data[extent.start:extent.end], m.of(value), m.place(at)); err != nil {
			return m.explain("receive", err)
		}
	}
	d.spans = d.spans[:base]
	return nil
}

// find returns the index of the member that has a number, or -1. Fields tend to come in order.
func (b *body) find(number protowire.Number, guess int) int {
	for i := guess; i < len(b.members); i++ {
		if b.members[i].number == number {
			return i
		}
	}
	for i := range guess {
		if b.members[i].number == number {
			return i
		}
	}
	return -1
}

// makeEmpty sets the slices and maps that the message lists as empty.
func (b *body) makeEmpty(d *decoder, data []byte, value reflect.Value, spans []span) error {
	return eachNumber(data, EmptyNumber, protowire.VarintType, func(number uint64) error {
		i := b.find(protowire.Number(number), 0)
		if i < 0 || !b.members[i].canBeEmpty || spans[i].end != 0 {
			return nil
		}
		part := b.members[i].of(value)
		if part.Kind() == reflect.Map {
			return d.makeMap(part, 0)
		}
		if part.IsNil() { // A result may have its capacity already.
			part.Set(reflect.MakeSlice(part.Type(), 0, 0))
		}
		return nil
	})
}
