package convert

import (
	"reflect"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// Labels and their like are in most records, and reflection takes three times as long over a small
// map as ordinary code does. So map[string]string has the few loops that concern it written out.

// The fields of a map's entry.
const entryKey, entryValue protowire.Number = 1, 2

var textMapType = reflect.TypeFor[map[string]string]()

func isTextMap(t reflect.Type) bool { return canShare(t, textMapType) }

// textsAt takes the address of a map, as [reflect.Value.UnsafePointer] gives it.
func textsAt(address unsafe.Pointer) map[string]string {
	return *(*map[string]string)(unsafe.Pointer(&address))
}

func textMapCoder(t reflect.Type, number protowire.Number) *coder {
	c := &coder{goType: t, number: number}
	c.encode = func(e *encoder, value reflect.Value, _ place) error {
		for key, text := range textsAt(value.UnsafePointer()) {
			mark := e.size()
			e.text(entryValue, text)
			e.text(entryKey, key)
			e.enclose(number, mark)
			if err := e.check(); err != nil {
				return err
			}
		}
		return nil
	}
	c.decode = func(d *decoder, data []byte, value reflect.Value, _ place) error {
		count, err := countOf(data, number)
		if count == 0 || err != nil {
			return err
		}
		if err := d.chargeMap(count, 2*unsafe.Sizeof("")); err != nil {
			return err
		}
		texts := make(map[string]string, count)
		*(*map[string]string)(addressOf(value)) = texts
		s := scanner{data: data}
		for s.find(number, protowire.BytesType) {
			key, text, err := d.textEntry(s.payload())
			if err != nil {
				return err
			}
			texts[key] = text
		}
		return nil
	}
	return c
}

func (d *decoder) textEntry(data []byte) (key, value string, err error) {
	s := scanner{data: data}
	for err == nil && s.next() {
		switch s.number {
		case entryKey:
			key, err = d.text(s.payload())
		case entryValue:
			value, err = d.text(s.payload())
		}
	}
	if err != nil {
		return "", "", err
	}
	return key, value, s.err()
}

func (a *argument) mapLength() int {
	if a.coder.isTextMap {
		return len(textsAt(a.base))
	}
	return a.asMap().Len()
}

func (a *argument) textsBefore() (keys, values []string) {
	end := a.first + a.length
	return unsafe.Slice((*string)(a.pile.keys.UnsafePointer()), end)[a.first:],
		unsafe.Slice((*string)(a.pile.elements.UnsafePointer()), end)[a.first:]
}

func (a *argument) copyTexts() {
	keys, values := a.textsBefore()
	i := 0
	for key, value := range textsAt(a.base) {
		keys[i], values[i] = key, value
		i++
	}
}

func (a *argument) hasSameTexts() bool {
	now := textsAt(a.base)
	keys, values := a.textsBefore()
	for i, key := range keys {
		if value, ok := now[key]; !ok || value != values[i] {
			return false
		}
	}
	return len(now) == len(keys)
}
