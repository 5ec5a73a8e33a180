package convert

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sort"

	"google.golang.org/protobuf/encoding/protowire"
)

var errOverlap = errors.New("the method wrote to memory that the arguments reach in two ways, such as a struct and " +
	"a pointer to its field, and it had a separate copy for each; pass only one of them")

// A patch holds the changes to the caller's arguments until the whole response has been read,
// so that a call which fails changes nothing.
type patch struct {
	*decoder
	changes []func()
	// swaps are the changes that can lead to other memory. To run one again undoes it.
	swaps []func()
	// twice lists the memory that more than one object includes, in order. It is nil until it is
	// needed.
	twice [][2]uintptr
}

func (p *patch) add(change func()) error {
	p.changes = append(p.changes, change)
	return p.charge(1, recordCost)
}

func (p *patch) addSwap(swap func()) error {
	p.swaps = append(p.swaps, swap)
	return p.charge(1, recordCost)
}

func (p *patch) apply() error {
	for _, swap := range p.swaps {
		swap()
	}
	if err := p.checkCycles(); err != nil {
		for _, swap := range slices.Backward(p.swaps) {
			swap()
		}
		return err
	}
	for _, change := range p.changes {
		change()
	}
	return nil
}

// readWrite is the inverse of [encoder.write].
func (p *patch) readWrite(data []byte) error {
	var at place
	var path []uint64
	var payload []byte
	deletes, s := false, scanner{data: data}
	for s.next() {
		switch s.number {
		case writeObject:
			at = place(s.bits)
		case writePath:
			path = append(path, s.bits)
		case writeValue:
			payload = s.payload()
		case writeDeletes:
			deletes = s.bits != 0
		}
		if len(path) > maxDepth {
			return errDepth
		}
	}
	o := p.originals.find(at)
	if s.err() != nil || o == nil || !o.isMap() && (len(path) == 0 || path[0] >= uint64(o.capacity)) {
		return errMalformed
	}
	at = placeOf(at, path, deletes)
	switch {
	case o.isMap():
		return p.readEntries(o, payload, at, deletes)
	case o.isFlat():
		return p.readRun(o, int(path[0]), payload, at)
	}
	form, target, err := descend(o.coder.elem, o.elements().Index(int(path[0])), path[1:], (*coder).fields)
	if form == nil {
		return err
	}
	value, err := p.readValue(form, payload, at)
	if err != nil {
		return err
	}
	if p.isReachedTwice(target.UnsafeAddr(), target.Type().Size()) {
		return errOverlap
	}
	return p.addSwap(func() {
		before := addressable(target)
		target.Set(value)
		value = before
	})
}

// descend follows a path within a value. It returns a nil coder and no error for a field that only
// a newer peer has.
func descend(
	form *coder, value reflect.Value, path []uint64, fieldsOf func(*coder) []member,
) (*coder, reflect.Value, error) {
	for _, step := range path {
		switch fields, inner := fieldsOf(form), form.unboxed(); {
		case value.Kind() == reflect.Struct:
			i := slices.IndexFunc(fields, func(m member) bool { return uint64(m.number) == step })
			if i < 0 {
				return nil, value, nil
			}
			form, value = fields[i].coder, fields[i].of(value)
		case value.Kind() == reflect.Array && inner.elem != nil && step < uint64(value.Len()):
			form, value = inner.elem, value.Index(int(step))
		default:
			return nil, value, errMalformed
		}
	}
	return form, value, nil
}

func (p *patch) readValue(form *coder, payload []byte, at place) (reflect.Value, error) {
	for s := (scanner{data: payload}); s.next(); {
		if s.number != form.number && s.number != EmptyNumber {
			return reflect.Value{}, errMalformed
		}
	}
	if err := p.charge(1, form.goType.Size()); err != nil {
		return reflect.Value{}, err
	}
	value := reflect.New(form.goType).Elem()
	return value, boxOf(form).decode(p.decoder, payload, value, at)
}

func (p *patch) readRun(o *object, start int, payload []byte, at place) error {
	elements := o.elements()
	run, err := p.readValue(runCoder(elements.Type()), payload, at)
	switch {
	case err != nil:
		return err
	case start+run.Len() > o.capacity:
		return errMalformed
	case p.isReachedTwice(o.address(start), o.address(run.Len())-o.start()):
		return errOverlap
	}
	return p.add(func() { reflect.Copy(elements.Slice(start, o.capacity), run) })
}

func (p *patch) readEntries(o *object, payload []byte, at place, deletes bool) error {
	entries, err := p.readValue(o.coder.entries, payload, at)
	if err != nil {
		return err
	}
	target := o.asMap()
	var keys, values []reflect.Value
	for key, value := range entries.Seq2() {
		if deletes && !target.MapIndex(key).IsValid() {
			return fmt.Errorf("the method deleted a key of %s that is not == to the caller's own", target.Type())
		}
		if deletes {
			value = reflect.Value{}
		}
		keys, values = append(keys, key), append(values, value)
	}
	if err := p.charge(len(keys), recordCost); err != nil {
		return err
	}
	return p.addSwap(func() {
		for i, key := range keys {
			before := target.MapIndex(key)
			target.SetMapIndex(key, values[i])
			values[i] = before
		}
	})
}

// isReachedTwice reports whether the method had two copies of some memory, and so may have read a
// stale one.
func (p *patch) isReachedTwice(start, size uintptr) bool {
	if p.twice == nil {
		p.twice = overlaps(p.originals.objects)
	}
	i := sort.Search(len(p.twice), func(i int) bool { return p.twice[i][1] > start })
	return i < len(p.twice) && p.twice[i][0] < start+size
}

func overlaps(objects []object) [][2]uintptr {
	var extents [][2]uintptr
	for i := range objects {
		if o := &objects[i]; !o.isMap() && !o.isAlias && o.length > 0 {
			extents = append(extents, [2]uintptr{o.start(), o.address(o.length)})
		}
	}
	slices.SortFunc(extents, func(a, b [2]uintptr) int { return cmp.Compare(a[0], b[0]) })
	twice, reached := [][2]uintptr{}, uintptr(0)
	for _, extent := range extents {
		end := min(extent[1], reached)
		if extent[0] < end && (len(twice) == 0 || end > twice[len(twice)-1][1]) {
			twice = append(twice, [2]uintptr{extent[0], end})
		}
		reached = max(reached, extent[1])
	}
	return twice
}

// replace takes what another language says that an argument has become.
func (p *patch) replace(form *coder, argument, after reflect.Value) error {
	switch {
	case after.IsNil():
		return nil
	case argument.IsNil():
		return fmt.Errorf("a nil %s cannot be written to", argument.Type())
	case argument.Kind() == reflect.Pointer:
		return p.add(func() { assign(form.elem, argument.Elem(), after.Elem()) })
	case argument.Kind() == reflect.Map:
		return p.add(func() {
			argument.Clear()
			for key, value := range after.Seq2() {
				argument.SetMapIndex(key, value)
			}
		})
	case after.Len() != argument.Len():
		return fmt.Errorf("%d elements cannot be written to a slice of %d", after.Len(), argument.Len())
	case form.elem == nil:
		return p.add(func() { reflect.Copy(argument, after) })
	}
	return p.add(func() {
		for i := range after.Len() {
			assign(form.elem, argument.Index(i), after.Index(i))
		}
	})
}

// assign keeps the fields that did not cross.
func assign(form *coder, target, value reflect.Value) {
	fields := form.fields()
	if fields == nil {
		target.Set(value)
	}
	for i := range fields {
		assign(fields[i].coder, fields[i].of(target), fields[i].of(value))
	}
}

func (p *patch) readWrites(notes []byte) error {
	s := scanner{data: notes}
	for s.find(notesWrites, protowire.BytesType) {
		if err := p.readWrite(s.payload()); err != nil {
			return fmt.Errorf("receive a write to the arguments: %w", err)
		}
	}
	return s.err()
}
