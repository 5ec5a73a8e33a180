package convert

import (
	"crypto/elliptic"
	"fmt"
	"io/fs"
	"reflect"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/wrap/failure"
)

var (
	errorType     = reflect.TypeFor[error]()
	errorFormType = reflect.TypeFor[failure.Error]()
	curveType     = reflect.TypeFor[elliptic.Curve]()
)

// interfaceBody returns the conversion of an interface or a function. A message with no field set
// is nil.
func (c *Compiler) interfaceBody(t reflect.Type, field protoreflect.FieldDescriptor) (*body, error) {
	message := field.Message()
	fields := message.Fields()
	switch {
	case isHandle(message) && t != errorType:
		return &body{encode: encodeHandle, decode: decodeHandle}, nil
	case t.Kind() == reflect.Func:
		return nil, mismatch(t, field)
	case t == errorType && fields.ByName("wraps") != nil:
		return c.errorBody(field)
	case t == reflect.TypeFor[fs.FileInfo]() && fields.ByName("mod_time") != nil:
		return c.fileInfoBody(field)
	case t == reflect.TypeFor[fs.DirEntry]() && fields.ByName("info") != nil:
		return c.dirEntryBody(field)
	case fields.ByName("handle") != nil && fields.ByName("value") != nil:
		return c.valueOrHandle(t, fields)
	case fields.ByName(TypeField) != nil && t != errorType:
		return c.choiceOf(t, field).interfaceBody(), nil
	}
	return nil, mismatch(t, field)
}

// A Handle is any of the handle messages. Only a service's declares Services, but a
// reader's or a writer's has that field too, for the optional interfaces of its value.
type Handle struct {
	Owner, ID uint64
	Services  []string
}

// GetOwner and GetId let the runtime take a Handle for a generated message.
func (h Handle) GetOwner() uint64 { return h.Owner }

// GetId is named as in a generated message.
func (h Handle) GetId() uint64 { return h.ID } //nolint:revive // See above.

// The fields of a handle.
const (
	handleOwner protowire.Number = iota + 1
	handleID
	handleServices
)

func isHandle(message protoreflect.MessageDescriptor) bool {
	return message.FullName().Parent() == "goplugin.v1"
}

func encodeHandle(e *encoder, value reflect.Value, _ place) error {
	if value.IsNil() {
		return nil
	}
	handle, err := e.call.Side.Share(value)
	if err != nil {
		return err
	}
	if e.inWrites {
		e.hidden = append(e.hidden, handle)
	}
	e.handle(handle)
	return nil
}

func (e *encoder) handle(handle Handle) {
	for _, name := range slices.Backward(handle.Services) {
		e.text(handleServices, name)
	}
	e.nonzero(handleID, handle.ID)
	e.number(handleOwner, protowire.Fixed64Type, handle.Owner)
}

func (e *encoder) handleField(number protowire.Number, handle Handle) {
	mark := e.size()
	e.handle(handle)
	e.enclose(number, mark)
}

func decodeHandle(d *decoder, data []byte, value reflect.Value, _ place) error {
	if err := d.charge(1, HandleCost); err != nil {
		return err
	}
	handle, err := d.handle(data)
	if err != nil {
		return err
	}
	return d.call.Side.Open(handle, value)
}

func (d *decoder) handle(data []byte) (handle Handle, _ error) {
	s := scanner{data: data}
	for s.next() {
		switch s.number {
		case handleOwner:
			handle.Owner = s.bits
		case handleID:
			handle.ID = s.bits
		case handleServices:
			if err := d.charge(1, uintptr(len(s.payload()))+32); err != nil {
				return handle, err
			}
			handle.Services = append(handle.Services, string(s.payload()))
		}
	}
	return handle, s.err()
}

// valueOrHandle converts an interface that a registered type implements. Any other value crosses as
// a handle.
func (c *Compiler) valueOrHandle(t reflect.Type, fields protoreflect.FieldDescriptors) (*body, error) {
	byHandle, err := c.field(t, fields.ByName("handle"))
	if err != nil {
		return nil, err
	}
	byValue, err := c.field(t, fields.ByName("value"))
	if err != nil {
		return nil, err
	}
	values := c.choiceOf(t, fields.ByName("value"))
	encode := func(e *encoder, value reflect.Value, at place) error {
		if !value.IsNil() && values.isRegistered(value.Elem().Type()) {
			return byValue.encode(e, value, at)
		}
		return byHandle.encode(e, value, at)
	}
	decode := func(d *decoder, data []byte, value reflect.Value, at place) error {
		if err := byValue.decode(d, data, value, at); err != nil || !value.IsNil() {
			return err
		}
		return byHandle.decode(d, data, value, at)
	}
	return &body{encode: encode, decode: decode}, nil
}

// standIn converts an interface I through a struct S, which has what matters of a value.
func standIn[I, S any](
	c *Compiler, field protoreflect.FieldDescriptor, describe func(*Call, I) *S, rebuild func(*Call, *S) I,
) (*body, error) {
	inner, err := c.body(reflect.TypeFor[S](), field)
	if err != nil {
		return nil, err
	}
	encode := func(e *encoder, value reflect.Value, at place) error {
		if value.IsNil() {
			return nil
		}
		return inner.encode(e, reflect.ValueOf(describe(e.call, value.Interface().(I))).Elem(), at)
	}
	decode := func(d *decoder, data []byte, value reflect.Value, at place) error {
		if err := d.charge(2, reflect.TypeFor[S]().Size()); err != nil {
			return err
		}
		described := new(S)
		if err := inner.decode(d, data, reflect.ValueOf(described).Elem(), at); err != nil {
			return err
		}
		value.Set(reflect.ValueOf(rebuild(d.call, described)))
		return nil
	}
	return &body{encode: encode, decode: decode}, nil
}

// curveCoder sends a curve by its name, because package crypto recognizes its curves by their
// addresses.
func curveCoder(number protowire.Number, always bool) *coder {
	curves := []elliptic.Curve{elliptic.P224(), elliptic.P256(), elliptic.P384(), elliptic.P521()}
	c := &coder{goType: curveType, number: number}
	c.encode = func(e *encoder, value reflect.Value, _ place) error {
		curve, ok := value.Interface().(elliptic.Curve)
		switch {
		case ok && !slices.Contains(curves, curve):
			return fmt.Errorf("%T cannot cross, because it is not one of the curves of crypto/elliptic", curve)
		case ok:
			e.text(number, curve.Params().Name)
		case always:
			e.text(number, "")
		}
		return nil
	}
	c.decode = func(_ *decoder, data []byte, value reflect.Value, _ place) error {
		name, _, err := lastBytes(data, number)
		if len(name) == 0 || err != nil {
			return err
		}
		i := slices.IndexFunc(curves, func(curve elliptic.Curve) bool { return curve.Params().Name == string(name) })
		if i < 0 {
			return fmt.Errorf("crypto/elliptic has no curve %.40q", name)
		}
		value.Set(reflect.ValueOf(curves[i]))
		return nil
	}
	return c
}
