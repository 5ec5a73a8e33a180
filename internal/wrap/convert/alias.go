package convert

import (
	"fmt"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
)

// A pointer, a slice or a map in a response may refer to memory of the request. A note then has the
// caller refer to its own. If that memory is within an element, as a field is, the note's data is
// the path there, in the form that a write's has.

// note describes a reference whose memory begins within the argument's.
// It also returns the elements that the reference uses.
func (a *argument) note(o *object) (note, span, error) {
	if a.isMap() {
		n := note{at: o.at, object: a.at, flags: flagArgument}
		if !canShare(a.coder.goType, o.coder.goType) {
			return n, span{}, errPart(a, o)
		}
		return n, span{}, nil
	}
	n, used, found := a.find(o)
	if !found {
		return n, used, errPart(a, o)
	}
	n.flags = flagArgument
	if a.room != nil {
		a.covered = append(a.covered, used)
	}
	return n, used, nil
}

func errPart(a *argument, o *object) error {
	return fmt.Errorf("this %s refers to a part of an argument of type %s that the caller cannot find in its own, "+
		"such as a field that is left out; return a copy", o.coder.goType, a.coder.goType)
}

// isViewOf reports whether a type of pointer or slice can refer to elements of another type.
func isViewOf(view, elem reflect.Type) bool {
	return view.Elem() == elem ||
		view.Kind() == reflect.Pointer && reflect.PointerTo(elem).ConvertibleTo(reflect.PointerTo(view.Elem()))
}

// partsOf returns a slice of what a type of reference can refer to: the value itself, or else the
// elements of the array that it is. The slice is invalid if neither fits.
func partsOf(value reflect.Value, view reflect.Type) reflect.Value {
	switch t := value.Type(); {
	case isViewOf(view, t):
		return reflect.SliceAt(t, addressOf(value), 1)
	case t.Kind() == reflect.Array && isViewOf(view, t.Elem()):
		return reflect.SliceAt(t.Elem(), addressOf(value), t.Len())
	}
	return reflect.Value{}
}

// locate extends the note's path from a value that includes the object's start, and reports whether
// it has found the object. It is the inverse of [descend].
func (n *note) locate(form *coder, value reflect.Value, o *object) bool {
	within := o.start() - value.UnsafeAddr()
	if parts := partsOf(value, o.coder.goType); parts.IsValid() {
		n.offset = int(within / o.coder.elemSize)
		return n.offset+o.capacity <= parts.Len()
	}
	if elem := form.unboxed().elem; value.Kind() == reflect.Array && elem != nil {
		i := within / elem.goType.Size()
		n.data = protowire.AppendVarint(n.data, uint64(i))
		return n.locate(elem, value.Index(int(i)), o)
	}
	for _, m := range form.addressableFields() {
		if within >= m.offset && within < m.offset+m.goType.Size() {
			n.data = protowire.AppendVarint(n.data, uint64(m.number))
			return n.locate(m.coder, m.of(value), o)
		}
	}
	return false
}

// resolve makes a reference in the response refer to the caller's own memory.
func (o *originals) resolve(n *note, value reflect.Value) error {
	original, t := o.find(n.object), value.Type()
	switch {
	case original == nil:
		return errMalformed
	case original.isMap() || t.Kind() == reflect.Map:
		if !canShare(original.coder.goType, t) {
			return errMalformed
		}
		value.Set(original.asMap().Convert(t))
		return nil
	}
	return original.refer(n, value)
}

// refer sets a pointer or a slice to the part of an array that a note describes.
func (o *object) refer(n *note, value reflect.Value) error {
	t := value.Type()
	parts, err := o.partsAt(n.data, t)
	switch {
	case err != nil:
		return err
	case !parts.IsValid() || !isViewOf(t, parts.Type().Elem()):
		return errMalformed
	case n.length > n.capacity || n.capacity == 0 || n.offset+n.capacity > parts.Len():
		return errMalformed
	case t.Kind() == reflect.Pointer:
		value.Set(reflect.NewAt(t.Elem(), addressOf(parts.Index(n.offset))))
	default:
		value.Set(parts.Slice3(n.offset, n.offset+n.length, n.offset+n.capacity))
	}
	return nil
}

// partsAt is [partsOf] for the value that an encoded path leads to. With no path, it returns the
// object's own elements.
func (o *object) partsAt(data []byte, view reflect.Type) (reflect.Value, error) {
	if len(data) == 0 {
		return o.elements(), nil
	}
	var path []uint64
	for len(data) > 0 {
		step, size := protowire.ConsumeVarint(data)
		if size < 0 || len(path) > maxDepth {
			return reflect.Value{}, errMalformed
		}
		path, data = append(path, step), data[size:]
	}
	if o.isFlat() || path[0] >= uint64(o.capacity) {
		return reflect.Value{}, errMalformed
	}
	form, target, err := descend(o.coder.elem, o.elements().Index(int(path[0])), path[1:], (*coder).addressableFields)
	switch {
	case err != nil:
		return reflect.Value{}, err
	case form == nil:
		return reflect.Value{}, fmt.Errorf("this %s refers to a field of %s that only the other side has; "+
			"build both sides from one version of the interface", view, target.Type())
	}
	return partsOf(target, view), nil
}
