package generate

import (
	"fmt"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// The imported messages.
const (
	timestampMessage = "google.protobuf.Timestamp"
	durationMessage  = "google.protobuf.Duration"
	readerHandle     = "goplugin.v1.ReaderHandle"
	writerHandle     = "goplugin.v1.WriterHandle"
	serviceHandle    = "goplugin.v1.ServiceHandle"
)

const entryDoc = "One entry of a map whose keys protobuf's own maps cannot have."

// scalars has a note for each Go type whose range is smaller than its field's.
var scalars = map[types.BasicKind]shape{
	types.Bool: {scalar: "bool"}, types.String: {scalar: "string"},
	types.Int: {scalar: "int64"}, types.Int64: {scalar: "int64"}, types.Int32: {scalar: "int32"},
	types.Int16: {scalar: "int32", notes: []string{"int16"}}, types.Int8: {scalar: "int32", notes: []string{"int8"}},
	types.Uint: {scalar: "uint64"}, types.Uint64: {scalar: "uint64"}, types.Uintptr: {scalar: "uint64"},
	types.Uint32:  {scalar: "uint32"},
	types.Uint16:  {scalar: "uint32", notes: []string{"uint16"}},
	types.Uint8:   {scalar: "uint32", notes: []string{"uint8"}},
	types.Float32: {scalar: "float"}, types.Float64: {scalar: "double"},
}

// field returns the shape of a field that holds a type. Package convert has the counterpart of each
// case.
func (b *builder) field(t types.Type, at site) shape {
	s := b.labelled(t, at)
	switch t.Underlying().(type) {
	case *types.Slice, *types.Map:
		s.canBeEmpty = s.label != "optional"
	default:
		s.canBeEmpty = false
	}
	return s
}

func (b *builder) labelled(t types.Type, at site) shape {
	if b.marshalledAs(t) != "" {
		s := b.element(t, at)
		s.label = "optional" // The zero value is left out, and another value may marshal to nothing.
		return s
	}
	if elem, length := listOf(t); elem != nil && !isBytes(t) {
		s := b.element(elem, at)
		s.label = "repeated"
		return s.withLength(length)
	}
	switch u := t.Underlying().(type) {
	case *types.Pointer:
		s := b.element(u.Elem(), at)
		s.label = "optional"
		if b.marshalledAs(u.Elem()) != "" {
			s.notes = append(s.notes, "or nil")
		}
		return s
	case *types.Map:
		return b.mapField(u, at)
	}
	return b.element(t, at)
}

func (s shape) withLength(length int64) shape {
	if length >= 0 {
		s.notes = append(slices.Clip(s.notes), fmt.Sprintf("length %d", length))
	}
	return s
}

func (b *builder) mapField(t *types.Map, at site) shape {
	if b.hasIdentity(t.Key()) {
		b.cannotCross(at, t, "its keys are compared by address", "use keys that are values")
		return shape{}
	}
	if basic, ok := t.Key().Underlying().(*types.Basic); ok && basic.Info()&(types.IsInteger|types.IsString|types.IsBoolean) != 0 && !isNamed(t.Key(), "time", "Duration") {
		s, key := b.element(t.Elem(), at), scalars[basic.Kind()]
		s.key = key.scalar
		for _, note := range key.notes {
			s.notes = append(slices.Clip(s.notes), note+" keys")
		}
		return s
	}
	entry, ok := b.entries.At(t).(*message)
	if !ok {
		entry = b.addMessage(&message{role: roleFixed, name: describe(t, at.hint) + "Item", doc: entryDoc})
		b.entries.Set(t, entry)
		entry.fields = []*field{{name: "key", site: at, shape: b.field(t.Key(), at)},
			{name: "value", site: at, shape: b.field(t.Elem(), at)}}
	}
	return shape{label: "repeated", message: entry}
}

// element returns the shape, with no label, of a value that is always present, such as a list's
// element.
func (b *builder) element(t types.Type, at site) shape {
	switch form := b.marshalledAs(t); {
	case form != "":
		note := types.TypeString(types.Unalias(t), (*types.Package).Name) + " as " + strings.ToLower(form)
		return shape{scalar: map[string]string{"Text": "string", "Binary": "bytes", "Protobuf": "bytes"}[form],
			notes: []string{note}}
	case isNamed(t, "time", "Time"):
		return shape{message: b.timeMessage()}
	case isNamed(t, "time", "Duration"):
		return shape{scalar: durationMessage}
	case isError(t):
		return shape{message: b.errorMessage()}
	case isNamed(t, "context", "Context"):
		b.cannotCross(at, t, "a call has one context, which is a parameter of its method", "pass it only there")
		return shape{}
	case isBytes(t):
		_, length := listOf(t)
		return shape{scalar: "bytes"}.withLength(length)
	}
	switch u := t.Underlying().(type) {
	case *types.Basic:
		return b.basic(t, u, at)
	case *types.Struct:
		return shape{message: b.structMessage(t, at)}
	case *types.Interface:
		return b.interfaceShape(t, at)
	case *types.Signature:
		return shape{scalar: serviceHandle, service: b.handleService(t, at)}
	case *types.Chan:
		b.cannotCross(at, t, "a channel exists in one process only", "use a function or an iter.Seq")
		return shape{}
	case *types.Pointer:
		if b.isPlainStruct(u.Elem()) {
			return shape{message: nullable(b.structMessage(u.Elem(), at))}
		}
	}
	return shape{message: b.box(t, at)}
}

func (b *builder) basic(t types.Type, basic *types.Basic, at site) shape {
	switch {
	case basic.Info()&types.IsComplex != 0:
		s := shape{message: b.fixed(types.Typ[types.Complex128], "Complex", "A complex number.",
			scalarField("double", "real", ""), scalarField("double", "imag", ""))}
		if basic.Kind() == types.Complex64 {
			s.notes = []string{"complex64"}
		}
		return s
	case basic.Kind() == types.UnsafePointer:
		b.cannotCross(at, t, "an address means nothing in another process", "pass the data")
	case basic.Kind() == types.Invalid:
		b.refuseInvalid(at)
	}
	return scalars[basic.Kind()]
}

func (b *builder) addMessage(m *message) *message {
	b.schema.messages = append(b.schema.messages, m)
	return m
}

// box returns a message around a pointer, a list or a map, which protobuf cannot nest without one.
func (b *builder) box(t types.Type, at site) *message {
	if known, ok := b.messages.At(t).(*message); ok {
		return known
	}
	m := b.addMessage(&message{role: roleFixed, name: describe(t, at.hint), doc: b.typeDoc(t)})
	b.messages.Set(t, m)
	inner := &field{name: "values", site: at, shape: b.field(t, at)}
	if inner.label == "optional" {
		inner.name = "value"
	}
	m.fields = []*field{inner}
	return m
}

// nullable gives a struct's message a way to say nil, so that a list of pointers needs no message
// around each element.
func nullable(m *message) *message {
	if !slices.ContainsFunc(m.fields, func(f *field) bool { return f.name == convert.NilField }) {
		m.fields = append(m.fields, scalarField("bool", convert.NilField, "Stands for a nil pointer in a list or a "+
			"map, where no element can be absent."))
	}
	return m
}

func scalarField(scalar, name, doc string) *field {
	return &field{shape: shape{scalar: scalar}, name: name, doc: doc}
}

func (b *builder) fixed(t types.Type, name, doc string, fields ...*field) *message {
	m, ok := b.messages.At(t).(*message)
	if !ok {
		m = b.addMessage(&message{role: roleFixed, name: name, prefix: "Go", doc: doc, fields: fields})
		b.messages.Set(t, m)
	}
	return m
}

// timeKey stands for time.Time, which an interface can hold even if its package is not loaded.
var timeKey = types.NewNamed(types.NewTypeName(token.NoPos, nil, "Time", nil), types.NewStruct(nil, nil), nil)

func (b *builder) timeMessage() *message {
	m := b.fixed(timeKey, "Time", "A time.Time. With only its instant, it is in UTC.",
		scalarField(timestampMessage, "instant", "Absent for Go's zero time."),
		scalarField("int32", "utc_offset", "In seconds east of UTC."),
		scalarField("string", "zone", "Such as CET."),
		scalarField("string", "location", "Such as Europe/Paris."),
		scalarField("fixed64", "rules", "Tells Go which rules the location has. Other languages can leave it out."))
	m.core = 4
	return m
}
