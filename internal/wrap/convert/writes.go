package convert

import (
	"bytes"
	"errors"
	"reflect"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// A response lists what the method has written to its arguments. Each write is as small as it can
// be, so that the caller's memory changes only where the method's did, and keeps what did not
// cross.
//
//	message Write {
//	  fixed64 object = 1;        // The object's place in the request.
//	  repeated uint64 path = 2;  // An element's index, then field numbers and the indexes of arrays.
//	  bytes value = 3;           // A message with the one field that the path leads to.
//	  bool deletes = 4;
//	}
//
// For a slice of numbers, the value is a run of elements that starts at the index. For a map there
// is no path, and the value is a map of the entries that were set, or else of those that were
// deleted.
const (
	writeObject protowire.Number = iota + 1
	writePath
	writeValue
	writeDeletes
)

var errNaNKey = errors.New("the method changed an entry of a map whose key is NaN, which cannot be found again")

type write struct {
	argument *argument
	path     []uint64
	coder    *coder
	value    reflect.Value
	deletes  bool
}

// A comparison finds the writes to the arguments.
type comparison struct {
	*arguments
	// results is the struct of the method's results.
	results reflect.Type
	report  func(write) error
	// scratch holds an entry for each type of map.
	scratch map[reflect.Type]*entry
}

// eachWrite calls report for each change. The spare capacity comes last, since writes can cover it.
func (c *Call) eachWrite(report func(write) error) error {
	a := &c.arguments
	if !all(len(a.decoys), func(i int) bool { return a.decoys[i].isIntact() }) {
		return errDecoy
	}
	compare := comparison{arguments: a, results: c.Results.Type(), report: report}
	for i := range a.list {
		if err := compare.contents(&a.list[i]); err != nil {
			return err
		}
	}
	for i := range a.list {
		if arg := &a.list[i]; arg.room != nil {
			if err := compare.spare(arg); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *comparison) contents(arg *argument) error {
	if arg.isMap() {
		return c.entries(arg)
	}
	now, before := arg.memory(0, arg.length), arg.memoryBefore()
	if (len(c.marshalled) == 0 || arg.isFlat()) && bytes.Equal(now, before) {
		return nil
	}
	if arg.isFlat() {
		size := int(arg.coder.elemSize)
		changed := func(i int) bool { return !bytes.Equal(now[i*size:][:size], before[i*size:][:size]) }
		for _, part := range arg.sent() {
			if err := c.runs(arg, part, changed); err != nil {
				return err
			}
		}
		return nil
	}
	elements, path := arg.elements(), make([]uint64, 1, 8)
	for i := range arg.length {
		path[0] = uint64(i)
		if err := c.value(arg, path, arg.coder.elem, elements.Index(i), arg.elementBefore(i)); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) value(arg *argument, path []uint64, form *coder, now, before reflect.Value) error {
	same, inner := isSame(now, before), form.unboxed()
	if same && len(c.marshalled) == 0 {
		return nil
	}
	switch fields := form.fields(); {
	case fields != nil:
		for i := range fields {
			m := &fields[i]
			if err := c.value(arg, append(path, uint64(m.number)), m.coder, m.of(now), m.of(before)); err != nil {
				return err
			}
		}
		return nil
	case now.Kind() == reflect.Array && inner.elem != nil:
		for i := range now.Len() {
			if err := c.value(arg, append(path, uint64(i)), inner.elem, now.Index(i), before.Index(i)); err != nil {
				return err
			}
		}
		return nil
	case inner.marshaller != nil:
		switch old, known := c.marshalled[addressOf(now)]; {
		case known:
			same = inner.marshaller.shape().isSame(now, before) && bytes.Equal(old, inner.marshaller.fingerprint(now))
		case !same && inner.marshaller.shape().isGenerated:
			same = inner.marshaller.shape().isSame(now, before)
		}
	}
	if same {
		return nil
	}
	return c.report(write{argument: arg, path: path, coder: form, value: now})
}

// knownGap is how many unchanged bytes a run of numbers goes on over. The caller has the same, so
// this only saves space.
const knownGap = 32

// runs reports the elements of a slice of numbers that have changed.
func (c *comparison) runs(arg *argument, within span, changed func(int) bool) error {
	gap := knownGap / int(arg.coder.elemSize)
	for start := within.start; start < within.end; start++ {
		if !changed(start) {
			continue
		}
		end := start + 1
		for i := end; i < within.end && i <= end+gap; i++ {
			if changed(i) {
				end = i + 1
			}
		}
		if err := c.run(arg, span{start, end}); err != nil {
			return err
		}
		start = end - 1
	}
	return nil
}

func (c *comparison) run(arg *argument, within span) error {
	run := arg.elements().Slice(within.start, within.end)
	return c.report(write{argument: arg, path: []uint64{uint64(within.start)}, coder: runCoder(run.Type()), value: run})
}

func runCoder(t reflect.Type) *coder {
	if t.Elem().Kind() == reflect.Uint8 {
		return bytesCoder(t, 1, false)
	}
	return packedCoder(t, 1, wireTypeOf(numberKinds[t.Elem().Kind()]))
}

func (c *comparison) entries(arg *argument) error {
	if arg.coder.isTextMap && arg.hasSameTexts() {
		return nil
	}
	now, t := arg.asMap(), arg.coder.goType
	if c.scratch[t] == nil {
		if c.scratch == nil {
			c.scratch = map[reflect.Type]*entry{}
		}
		c.scratch[t] = newEntry(t)
	}
	current := c.scratch[t]
	if now.Len() == arg.length && arg.length <= 8 && arg.hasSameEntries(current) {
		return nil
	}
	indexes, unfound := reflect.MakeMapWithSize(reflect.MapOf(t.Key(), reflect.TypeFor[int]()), arg.length), 0
	set, deleted := reflect.MakeMap(t), reflect.MakeMap(t)
	for i := range arg.length {
		switch key := arg.keyBefore(i); {
		case isNaN(key):
			unfound++
		case now.MapIndex(key).IsValid():
			indexes.SetMapIndex(key, reflect.ValueOf(i))
		default:
			deleted.SetMapIndex(key, reflect.Zero(t.Elem()))
		}
	}
	for current.iterator.Reset(now); current.next(); {
		switch i := indexes.MapIndex(current.key); {
		case isNaN(current.key):
			unfound--
		case !i.IsValid() || !isSame(current.value, arg.elementBefore(int(i.Int()))):
			set.SetMapIndex(current.key, current.value)
		}
	}
	if unfound != 0 {
		return errNaNKey
	}
	for _, w := range []write{{value: set}, {value: deleted, deletes: true}} {
		if w.value.Len() > 0 {
			w.argument, w.coder = arg, arg.coder.entries
			if err := c.report(w); err != nil {
				return err
			}
		}
	}
	return nil
}

// isNaN reports whether a key is or holds a NaN, which is not equal to itself.
func isNaN(key reflect.Value) bool { return !key.Equal(key) } //nolint:gocritic // See above.

// hasSameEntries is a quick way to find that a small map, which has kept its length, is unchanged.
func (a *argument) hasSameEntries(current *entry) bool {
	for current.iterator.Reset(a.asMap()); current.next(); {
		found := false
		for i := 0; i < a.length && !found; i++ {
			found = isSame(current.key, a.keyBefore(i)) && isSame(current.value, a.elementBefore(i))
		}
		if !found {
			return false
		}
	}
	return true
}

// placeOf returns the place of a write's value.
func placeOf(object place, path []uint64, deletes bool) place {
	at := inWrites.step(uint64(object)).step(protowire.EncodeBool(deletes))
	for _, step := range path {
		at = at.step(step)
	}
	return at
}

func (e *encoder) write(w write) error {
	mark := e.size()
	if err := boxOf(w.coder).encode(e, w.value, placeOf(w.argument.at, w.path, w.deletes)); err != nil {
		return err
	}
	e.enclose(writeValue, mark)
	e.nonzero(writeDeletes, protowire.EncodeBool(w.deletes))
	for _, step := range slices.Backward(w.path) {
		e.number(writePath, protowire.VarintType, step)
	}
	e.number(writeObject, protowire.Fixed64Type, uint64(w.argument.at))
	e.enclose(notesWrites, mark)
	return e.check()
}
