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
	if err := d.checkCycles(); !errors.Is(err, errCycle) {
		t.Errorf("the error is %v, want %v", err, errCycle)
	}
}

func TestWritesCannotMakeAMessageContainItself(t *testing.T) {
	inner := new(descriptorpb.DescriptorProto)
	outer := &descriptorpb.DescriptorProto{NestedType: []*descriptorpb.DescriptorProto{inner}}
	value, call := reflect.ValueOf(&outer).Elem(), &Call{Side: unlimited{}, MaxSize: 1 << 20, Signature: new(Signature)}
	request := &encoder{call: call}
	if err := heldTracer(value.Type()).encode(request, value, inRequest); err != nil {
		t.Fatal(err)
	}
	list, path := &argument{object: request.objects[1]}, []uint64{0}
	response := &encoder{call: call}
	err := response.write(write{argument: list, path: path, coder: list.coder.elem, value: addressable(reflect.Zero(value.Type()))})
	response.notes = append(response.notes, note{at: placeOf(list.at, path, false), object: inRequest, flags: flagArgument, length: 1, capacity: 1})
	response.writeNotes()

	p, notes := patch{decoder: &decoder{call: call, originals: &originals{objects: request.objects}}}, response.buffer[response.start:]
	if err := errors.Join(err, p.readNotes(notes), p.readWrites(notes)); err != nil {
		t.Fatal(err)
	}
	if err := p.apply(); !errors.Is(err, errCycle) || outer.NestedType[0] != inner {
		t.Errorf("the error is %v, want %v, and the argument as it was", err, errCycle)
	}
}
