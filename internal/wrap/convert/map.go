package convert

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// An entry is an addressable key and value, through which a map's entries pass one at a time.
type entry struct {
	key, value reflect.Value
	iterator   reflect.MapIter
}

func newEntry(t reflect.Type) *entry {
	return &entry{key: reflect.New(t.Key()).Elem(), value: reflect.New(t.Elem()).Elem()}
}

type entryPool struct{ sync.Pool }

func newEntryPool(t reflect.Type) *entryPool {
	return &entryPool{sync.Pool{New: func() any { return newEntry(t) }}}
}

func (p *entryPool) put(e *entry) {
	e.key.SetZero()
	e.value.SetZero()
	e.iterator.Reset(reflect.Value{})
	p.Put(e)
}

// next loads the iterator's next entry, and reports whether there is one.
func (e *entry) next() bool {
	if !e.iterator.Next() {
		return false
	}
	e.key.SetIterKey(&e.iterator)
	e.value.SetIterValue(&e.iterator)
	return true
}

// place returns that of the entry's value, which does not depend on the order of the entries.
func (e *entry) place(at place) place {
	switch kind := e.value.Kind(); {
	case kind == reflect.String || kind <= reflect.Complex128:
		return at // No note is about such a value.
	case e.key.Kind() != reflect.String:
		return at.step(keyBits(e.key))
	}
	key := e.key.String()
	for i := range len(key) {
		at = at.step(uint64(key[i]))
	}
	return at.step(1 << 8)
}

func keyBits(key reflect.Value) uint64 {
	switch {
	case key.CanInt():
		return uint64(key.Int())
	case key.CanUint():
		return key.Uint()
	}
	return protowire.EncodeBool(key.Bool())
}

func (c *Compiler) mapField(t reflect.Type, field protoreflect.FieldDescriptor) (*coder, error) {
	isText := func(part protoreflect.FieldDescriptor) bool { return part.Kind() == protoreflect.StringKind }
	if isTextMap(t) && isText(field.MapKey()) && isText(field.MapValue()) {
		return textMapCoder(t, field.Number()), nil
	}
	keys, err := c.element(t.Key(), field.MapKey())
	if err != nil {
		return nil, err
	}
	values, err := c.element(t.Elem(), field.MapValue())
	if err != nil {
		return nil, err
	}
	return mapCoder(t, field.Number(), keys, values), nil
}

func mapCoder(t reflect.Type, number protowire.Number, keys, values *coder) *coder {
	m, pool := &coder{goType: t, number: number}, newEntryPool(t)
	m.encode = func(e *encoder, value reflect.Value, at place) error {
		if value.Len() == 0 {
			return nil
		}
		current := pool.Get().(*entry)
		current.iterator.Reset(value)
		e.depth++
		for current.next() {
			mark := e.size()
			if err := values.encode(e, current.value, current.place(at)); err != nil {
				return err
			}
			if err := keys.encode(e, current.key, at); err != nil {
				return err
			}
			e.enclose(m.number, mark)
			if err := e.check(); err != nil {
				return err
			}
		}
		e.depth--
		pool.put(current)
		return nil
	}
	m.decode = func(d *decoder, data []byte, value reflect.Value, at place) error {
		count, err := countOf(data, m.number)
		if count == 0 || err != nil {
			return err
		}
		if err := d.makeMap(value, count); err != nil {
			return err
		}
		current, s := pool.Get().(*entry), scanner{data: data}
		for s.find(m.number, protowire.BytesType) {
			current.key.SetZero()
			current.value.SetZero()
			if err := keys.decode(d, s.payload(), current.key, at); err != nil {
				return err
			}
			if err := values.decode(d, s.payload(), current.value, current.place(at)); err != nil {
				return err
			}
			value.SetMapIndex(current.key, current.value)
		}
		pool.put(current)
		return nil
	}
	return m
}

func (d *decoder) makeMap(value reflect.Value, count int) error {
	t := value.Type()
	if err := d.chargeMap(count, t.Key().Size()+t.Elem().Size()); err != nil {
		return err
	}
	value.Set(reflect.MakeMapWithSize(t, count))
	return nil
}

// chargeMap allows for a table that has just doubled, and for the eight slots that the smallest
// has.
func (d *decoder) chargeMap(count int, entrySize uintptr) error {
	slots := 2 * count
	if count > 0 && entrySize <= 256 {
		slots = max(slots, 8)
	}
	d.credit -= mapCost
	return d.charge(slots, entrySize+1)
}

// entriesField converts a map whose keys protobuf's own maps cannot have, as a list of keys and
// values.
func (c *Compiler) entriesField(t reflect.Type, field protoreflect.FieldDescriptor) (*coder, error) {
	entryType := reflect.StructOf([]reflect.StructField{{Name: "Key", Type: t.Key()}, {Name: "Value", Type: t.Elem()}})
	list, err := c.listField(reflect.SliceOf(entryType), field)
	if err != nil {
		return nil, err
	}
	m := &coder{goType: t, number: field.Number()}
	m.encode = func(e *encoder, value reflect.Value, at place) error {
		if value.Len() == 0 {
			return nil
		}
		return list.encode(e, e.entriesOf(value, list.goType), at)
	}
	m.decode = func(d *decoder, data []byte, value reflect.Value, at place) error {
		entries := reflect.New(list.goType).Elem()
		if err := list.decode(d, data, entries, at); err != nil || entries.Len() == 0 {
			return err
		}
		if err := d.makeMap(value, entries.Len()); err != nil {
			return err
		}
		for _, both := range entries.Seq2() {
			if !both.Field(0).Comparable() {
				return fmt.Errorf("a key of %s holds a slice or a map", t)
			}
			value.SetMapIndex(both.Field(0), both.Field(1))
		}
		return nil
	}
	return m, nil
}

func (e *encoder) entriesOf(value reflect.Value, listType reflect.Type) reflect.Value {
	if known, ok := e.entries[value.UnsafePointer()]; ok && known.Type() == listType {
		return known
	}
	entries, iterator := reflect.MakeSlice(listType, value.Len(), value.Len()), value.MapRange()
	for i := 0; iterator.Next(); i++ {
		entries.Index(i).Field(0).SetIterKey(iterator)
		entries.Index(i).Field(1).SetIterValue(iterator)
	}
	if e.entries == nil {
		e.entries = map[unsafe.Pointer]reflect.Value{}
	}
	e.entries[value.UnsafePointer()] = entries
	return entries
}
