package convert

import (
	"errors"
	"reflect"
	"testing"

	"google.golang.org/protobuf/types/descriptorpb"
)

type unlimited struct{ Side }

func (unlimited) Reserve(int64) error { return nil }

func TestNotesCannotMakeAMessageContainItself(t *testing.T) {
	outer := &descriptorpb.DescriptorProto{NestedType: []*descriptorpb.DescriptorProto{{}}}
	value := reflect.ValueOf(&outer).Elem()
	tracer, e := heldTracer(value.Type()), &encoder{call: &Call{Side: unlimited{}}}
	if err := tracer.encode(e, value, inResponse); err != nil {
		t.Fatal(err)
	}
	for _, o := range e.objects {
		if o.coder.goType == value.Type() {
			e.notes = append(e.notes, note{at: o.at, object: inResponse, flags: flagNested, length: 1, capacity: 1, size: 1})
		}
	}
	e.writeNotes()
	d := &decoder{call: e.call}
	if err := d.readNotes(e.buffer[e.start:]); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		outer = &descriptorpb.DescriptorProto{NestedType: []*descriptorpb.DescriptorProto{{}}}
		if err := d.visit(tracer, value, inResponse); err != nil {
			t.Fatal(err)
		}
	}
	if err := d.checkNests(); !errors.Is(err, errCycle) {
		t.Errorf("the error is %v, want %v", err, errCycle)
	}
}
