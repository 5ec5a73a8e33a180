package convert

import (
	"reflect"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/goplugin/goplugin/internal/wrap/failure"
)

func (c *Compiler) errorBody(field protoreflect.FieldDescriptor) (*body, error) {
	declared := map[reflect.Type]bool{}
	if field.Message().Fields().ByName("value") != nil {
		for _, t := range c.Errors {
			declared[t], declared[reflect.PointerTo(t)] = true, true
		}
	}
	describe := func(call *Call, err error) *failure.Error {
		codec := call.Side.Errors()
		codec.Declared = declared
		return codec.Describe(err)
	}
	rebuild := func(call *Call, described *failure.Error) error { return call.Side.Errors().Rebuild(described) }
	return standIn(c, field, describe, rebuild)
}

// HasError reports whether a response has the method's error.
func (s *Signature) HasError(response []byte) bool {
	if s.failure == nil {
		return false
	}
	payload, _, _ := lastBytes(response, s.failure.number) // Reading the response reports any error.
	return len(payload) > 0
}

// PeekError returns the error in a response that has one, and reads nothing else. If that error
// cannot be read it returns the reason, with which reading the whole response will fail too.
func (c *Call) PeekError(response []byte) error {
	d, _, err := c.newDecoder(response)
	if err != nil {
		return err
	}
	d.originals, d.size = &c.originals, 2*len(response) // The error must not keep any of the bytes.
	var own error
	m := c.Signature.failure
	if err := m.decode(d, response, reflect.ValueOf(&own).Elem(), m.place(inResponse)); err != nil {
		return err
	}
	return own
}

// OnlyError returns the method's error as a detail for a status, or nil if a response has more.
func (s *Signature) OnlyError(response []byte) *anypb.Any {
	fields := scanner{data: response}
	if s.failure == nil || !fields.next() || fields.number != s.failure.number || fields.more() {
		return nil
	}
	return &anypb.Any{TypeUrl: "type.googleapis.com/" + string(s.errorMessage.FullName()), Value: fields.payload()}
}

// IsError recognizes a detail from [Signature.OnlyError]. It goes by the package, since a message's
// name may differ between the two sides.
func (s *Signature) IsError(detail *anypb.Any) bool {
	return s.failure != nil && detail.MessageName().Parent() == s.errorMessage.FullName().Parent()
}

// ResponseOf is the inverse of [Signature.OnlyError]. A detail that has no text or code of its own
// takes those of its status.
func (s *Signature) ResponseOf(detail *anypb.Any, from *status.Status) []byte {
	fields := s.errorMessage.Fields()
	var w writer
	copy(w.reserve(len(detail.GetValue())), detail.GetValue())
	if typed, _, _ := lastBytes(detail.GetValue(), fields.ByName("type").Number()); len(typed) == 0 {
		w.text(fields.ByName("message").Number(), from.Message())
		w.number(fields.ByName("code").Number(), protowire.VarintType, uint64(from.Code()))
	}
	w.enclose(s.failure.number, 0)
	return w.buffer[w.start:]
}
