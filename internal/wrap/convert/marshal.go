package convert

import (
	"encoding"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"sync"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A form is a pair of methods by which a value crosses. Both take a pointer to the value.
type form struct {
	marshalName, unmarshalName string
	implementedBy              reflect.Type
	marshal                    func(pointer any) ([]byte, error)
	unmarshal                  func(pointer any, data []byte) error
}

func newForm[I any](
	marshalName, unmarshalName string, marshal func(I) ([]byte, error), unmarshal func(I, []byte) error,
) *form {
	return &form{
		marshalName: marshalName, unmarshalName: unmarshalName, implementedBy: reflect.TypeFor[I](),
		marshal:   func(pointer any) ([]byte, error) { return marshal(pointer.(I)) },
		unmarshal: func(pointer any, data []byte) error { return unmarshal(pointer.(I), data) },
	}
}

type (
	textual interface {
		encoding.TextMarshaler
		encoding.TextUnmarshaler
	}
	binaryValue interface {
		encoding.BinaryMarshaler
		encoding.BinaryUnmarshaler
	}
	gobValue interface {
		GobEncode() ([]byte, error)
		GobDecode([]byte) error
	}
)

var (
	textForm   = newForm("MarshalText", "UnmarshalText", marshalText, textual.UnmarshalText)
	binaryForm = newForm("MarshalBinary", "UnmarshalBinary", binaryValue.MarshalBinary, binaryValue.UnmarshalBinary)
	gobForm    = newForm("GobEncode", "GobDecode", gobValue.GobEncode, gobValue.GobDecode)
	protoForm  = newForm("Marshal", "Unmarshal",
		proto.MarshalOptions{Deterministic: true, AllowPartial: true}.Marshal,
		func(m proto.Message, data []byte) error {
			return proto.UnmarshalOptions{AllowPartial: true, NoLazyDecoding: true}.Unmarshal(data, m)
		})
)

// marshalText writes an extreme float in hexadecimal. A few bytes from the other side can make a
// float whose decimal form would take minutes to work out.
func marshalText(value textual) ([]byte, error) {
	const mostBits = 1 << 14
	if f, ok := value.(*big.Float); ok && max(f.MantExp(nil), -f.MantExp(nil), int(f.Prec())) > mostBits {
		return f.Append(nil, 'p', 0), nil
	}
	return value.MarshalText()
}

// exactForms has the types that are known to come back as they were, which spares each value the
// trial.
var exactForms = map[reflect.Type]*form{
	reflect.TypeFor[big.Int]():    textForm,
	reflect.TypeFor[big.Rat]():    textForm,
	reflect.TypeFor[big.Float]():  gobForm,
	reflect.TypeFor[netip.Addr](): textForm,
}

func (f *form) write(value reflect.Value) ([]byte, error) {
	data, err := f.marshal(value.Addr().Interface())
	if err != nil {
		return nil, fmt.Errorf("%s.%s: %w", value.Type(), f.marshalName, err)
	}
	return data, nil
}

func (f *form) read(data []byte, value reflect.Value) error {
	if err := f.unmarshal(value.Addr().Interface(), data); err != nil {
		return fmt.Errorf("%s.%s: %w", value.Type(), f.unmarshalName, err)
	}
	return nil
}

// A marshaller converts a type that crosses through its own methods.
type marshaller struct {
	// declared is the form that the .proto has. second may be nil, and is sent in a note if the
	// first loses something.
	declared, second *form
	// exact is nil unless one of the two is known to lose nothing.
	exact *form
	// shape waits for its first use, since a message may lead to very many types.
	shape func() *shape
}

// marshallerOf returns nil if a type has no methods for a kind of field.
func marshallerOf(t reflect.Type, kind protoreflect.Kind) *marshaller {
	m := &marshaller{second: ownForms[t], exact: exactForms[t]}
	has := func(f *form) bool { return f != m.declared && reflect.PointerTo(t).Implements(f.implementedBy) }
	switch {
	case kind == protoreflect.StringKind && has(textForm):
		m.declared = textForm
	case kind == protoreflect.BytesKind && has(binaryForm):
		m.declared = binaryForm
	case kind == protoreflect.BytesKind && has(protoForm):
		m.declared, m.exact = protoForm, protoForm
	default:
		return nil
	}
	for _, f := range []*form{protoForm, binaryForm, gobForm} {
		if m.second == nil && has(f) {
			m.second = f
		}
	}
	if m.second == protoForm {
		m.exact = protoForm
	}
	m.shape = sync.OnceValue(func() *shape { return shapeOf(t, m) })
	return m
}

// survives checks that a value comes back from its data as it is.
func (m *marshaller) survives(f *form, data []byte, value reflect.Value) error {
	if f == m.exact {
		return nil
	}
	if m.exact == nil {
		copied := reflect.New(value.Type()).Elem()
		if err := f.read(data, copied); err != nil {
			return err
		}
		if identical(value, copied, map[[2]unsafe.Pointer]bool{}) {
			return nil
		}
	}
	return fmt.Errorf("this %s cannot cross, because %s does not give back the value that %s was called on; "+
		"make the two exact, give the type a MarshalBinary that is, or if it is not yours, pass another type",
		value.Type(), f.unmarshalName, f.marshalName)
}

// secondForm returns the data for a note, which is nil if the declared form is enough.
func (m *marshaller) secondForm(declared []byte, value reflect.Value) ([]byte, error) {
	err := m.survives(m.declared, declared, value)
	if err == nil || m.second == nil {
		return nil, err
	}
	data, err := m.second.write(value)
	if err != nil {
		return nil, err
	}
	return append([]byte{}, data...), m.survives(m.second, data, value)
}

// fingerprint returns bytes that change with the value. A failure shows when the value is sent.
func (m *marshaller) fingerprint(value reflect.Value) []byte {
	var all []byte
	for _, f := range []*form{m.declared, m.second} {
		if f != nil && (m.exact == nil || f == m.exact) {
			data, err := f.write(value)
			all = protowire.AppendBytes(all, data)
			all = protowire.AppendVarint(all, protowire.EncodeBool(err != nil))
		}
	}
	return all
}

func (m *marshaller) coder(t reflect.Type, number protowire.Number, always bool) *coder {
	c := &coder{goType: t, number: number, marshaller: m}
	c.encode = func(e *encoder, value reflect.Value, at place) error {
		isZero := isZeroed(memoryOf(value))
		if isZero && !always {
			return nil
		}
		data, err := m.declared.write(value)
		if err != nil {
			return err
		}
		if m.declared == textForm {
			e.text(number, string(data))
		} else {
			e.bytes(number, data)
		}
		second, err := m.secondForm(data, value)
		switch {
		case e.repeating:
		case err != nil && isZero:
			e.notes = append(e.notes, note{at: at, flags: flagNil})
		case err != nil:
			return err
		case second != nil:
			e.notes = append(e.notes, note{at: at, data: second})
		}
		return m.traceSent(e, value, at)
	}
	c.decode = func(d *decoder, data []byte, value reflect.Value, at place) error {
		payload, found, err := lastBytes(data, number)
		if !found || err != nil {
			return err
		}
		if err := m.decode(d, payload, value, d.notes[at]); err != nil {
			return err
		}
		return m.traceReceived(d, value, at)
	}
	return c
}

// decode takes the value's note, which may be nil.
func (m *marshaller) decode(d *decoder, payload []byte, value reflect.Value, n *note) error {
	f := m.declared
	switch {
	case n != nil && n.flags&flagNil != 0:
		return nil
	case n != nil && n.data != nil && m.second != nil:
		f, payload = m.second, n.data
	case f == textForm:
		payload = []byte(Unescape(string(payload)))
	}
	size := int64(len(payload))
	if f == protoForm && d.call.Budget != nil {
		cost, err := d.call.Budget.Measure(payload, value.Addr().Interface().(proto.Message))
		if err != nil {
			return err
		}
		size = cost.Bytes
	}
	if err := d.charge(int(size), 1); err != nil {
		return err
	}
	return f.read(payload, value)
}
