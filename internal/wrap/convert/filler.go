package convert

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"sort"
	"strings"
	"time"
	"unsafe"
)

// A filler is what a method finds in spare capacity where its caller has data: see spare.go. It is
// made for one call, of values that no program would write, so that every write shows. Numbers are
// random, a bool is neither true nor false, and a reference is known by its address.
type filler struct {
	// elements is a slice, which repeats throughout the array, and memory has its bytes.
	elements reflect.Value
	memory   []byte
	size     int
	// marks are the parts of an element that have been given a value, in order.
	marks []mark
	// decoys is the memory that the references lead to. In one process it would be the caller's, so
	// a method that uses it fails.
	decoys []decoy
}

type mark struct {
	span
	// isSure is false for a number so narrow that a method may write the same by chance.
	isSure bool
}

type decoy struct {
	start uintptr
	size  uintptr
	// isIntact reports whether the memory is as it was made.
	isIntact func() bool
}

// fillerBytes are in no UTF-8 text, and do not include the common 0xff.
const fillerBytes = "\xc0\xc1\xf5\xf6\xf7\xf8\xf9\xfa\xfb\xfc\xfd\xfe"

// topByte ends each number of several bytes. It makes an integer unusual, and a float finite.
const topByte = 0xf5

// narrowPeriod is how many narrow numbers come before they repeat. A method that writes the same
// one many times then changes most of them.
const narrowPeriod = 64

// newFiller takes the coder of a slice.
func newFiller(c *coder) *filler {
	period := 1
	if c.isFlat && c.elemSize < 8 {
		period = narrowPeriod
	}
	f := &filler{elements: reflect.MakeSlice(c.elemsType, period, period), size: int(c.elemSize)}
	f.memory = unsafe.Slice((*byte)(f.elements.UnsafePointer()), period*f.size)
	for i := period - 1; i >= 0; i-- {
		f.marks = f.marks[:0]
		f.fill(c.elem, f.elements.Index(i), false)
	}
	return f
}

// fill takes a value's coder, which is nil within one that does not cross part by part. Within a
// decoy, references stay nil.
func (f *filler) fill(form *coder, value reflect.Value, inDecoy bool) {
	var elem *coder
	if form != nil {
		form = form.unboxed()
		elem = form.elem
	}
	mark := func(memory []byte, isSure bool) {
		if start := int(uintptr(unsafe.Pointer(&memory[0])) - f.elements.Pointer()); !inDecoy {
			f.marks = append(f.marks, mark{span{start, start + len(memory)}, isSure})
		}
	}
	const word = int(unsafe.Sizeof(uintptr(0)))
	switch t, kind, memory := value.Type(), value.Kind(), memoryOf(value); {
	case len(memory) == 0:
	case kind == reflect.Bool:
		memory[0] = topByte
		mark(memory, true)
	case kind <= reflect.Float64:
		randomize(memory)
		mark(memory, len(memory) >= 4)
	case kind <= reflect.Complex128:
		randomize(memory[:len(memory)/2])
		randomize(memory[len(memory)/2:])
		mark(memory, true)
	case t == timeType:
		*timeAt(value) = time.Unix(rand.Int64N(1<<32), rand.Int64N(1e9)).UTC() //nolint:gosec // It is no secret.
		mark(memory, true)
	case kind == reflect.String:
		value.SetString(strings.Clone(fillerBytes[:2]))
		mark(memory[:word], true)
	case kind == reflect.Array && t.Elem().Size() < 4 && len(memory) >= 8 && t.Elem().Kind() != reflect.Bool &&
		isNumber(t.Elem()):
		for ; len(memory) >= 8; memory = memory[8:] {
			randomize(memory[:8])
			mark(memory[:8], true)
		}
		if len(memory) > 0 {
			randomize(memory)
		}
	case kind == reflect.Array:
		for _, element := range value.Seq2() {
			f.fill(elem, element, inDecoy)
		}
	case kind == reflect.Struct:
		f.fillFields(form, value, inDecoy)
	case inDecoy:
	case kind == reflect.Interface:
		// An interface is nil whenever its first word is, and to write one sets both.
		*(*unsafe.Pointer)(unsafe.Add(addressOf(value), word)) = f.elements.UnsafePointer()
		mark(memory[word:], true)
	case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map || kind == reflect.Func:
		value.Set(f.newDecoy(t, elem).Convert(t))
		mark(memory[:word], true)
	}
}

func randomize(memory []byte) {
	if len(memory) == 1 {
		memory[0] = fillerBytes[rand.IntN(len(fillerBytes))] //nolint:gosec // It is no secret.
		return
	}
	for i := range memory {
		memory[i] = byte(rand.Uint32()) //nolint:gosec // It is no secret.
	}
	memory[len(memory)-1] = topByte
}

// fillFields leaves zero what does not cross, what a lock needs, and what only protobuf uses.
func (f *filler) fillFields(form *coder, value reflect.Value, inDecoy bool) {
	if form != nil && form.fields() != nil {
		for _, m := range form.fields() {
			f.fill(m.coder, m.of(value), inDecoy)
		}
		return
	}
	t := value.Type()
	for field := range t.Fields() {
		if t.PkgPath() != "sync" && (!isGenerated(t) || isProtoField(field)) {
			f.fill(nil, new(memberFor(field, nil)).of(value), inDecoy)
		}
	}
}

// newDecoy returns a reference that is not empty, so that to empty it shows too.
func (f *filler) newDecoy(t reflect.Type, elem *coder) reflect.Value {
	switch t.Kind() {
	case reflect.Func:
		return reflect.MakeFunc(t, func([]reflect.Value) []reflect.Value { panic(errDecoy) })
	case reflect.Map:
		made, key := reflect.MakeMap(t), reflect.New(t.Key()).Elem()
		f.fill(nil, key, true)
		made.SetMapIndex(key, reflect.Zero(t.Elem()))
		isIntact := func() bool {
			return made.Len() == 1 && made.MapIndex(key).IsValid() && made.MapIndex(key).IsZero()
		}
		f.decoys = append(f.decoys, decoy{made.Pointer(), 1, isIntact})
		return made
	}
	made := reflect.New(t.Elem())
	if t.Elem().Size() == 0 { // All such values have one address.
		made = reflect.NewAt(t.Elem(), unsafe.Pointer(new(uint64)))
	}
	f.fill(elem, made.Elem(), true)
	before := addressable(made.Elem())
	isIntact := func() bool { return bytes.Equal(memoryOf(made.Elem()), memoryOf(before)) }
	f.decoys = append(f.decoys, decoy{made.Pointer(), t.Elem().Size(), isIntact})
	if t.Kind() == reflect.Slice {
		return reflect.SliceAt(t.Elem(), made.UnsafePointer(), 1)
	}
	return made
}

// isSure reports whether an element that is as it was found has surely not been written.
func (f *filler) isSure() bool {
	sure, _ := f.remains(f.memory, span{0, f.size})
	return sure
}

// remains reports whether a part of an element still has a mark that is sure, and one that is not.
func (f *filler) remains(element []byte, part span) (sure, unsure bool) {
	first := sort.Search(len(f.marks), func(i int) bool { return f.marks[i].start >= part.start })
	for _, m := range f.marks[first:] {
		if m.start >= part.end || sure {
			break
		}
		if bytes.Equal(element[m.start:m.end], f.memory[m.start:m.end]) {
			sure, unsure = m.isSure, !m.isSure
		}
	}
	return sure, unsure
}

// fillerFor returns the call's one filler for a type of slice.
func (a *arguments) fillerFor(d *decoder, c *coder) (*filler, error) {
	if known := a.fillers[c]; known != nil {
		return known, nil
	}
	if err := d.charge(narrowPeriod, c.elemSize/2+8); err != nil { // This allows for the marks.
		return nil, err
	}
	if a.fillers == nil {
		a.fillers = map[*coder]*filler{}
	}
	f := newFiller(c)
	a.fillers[c], a.decoys = f, append(a.decoys, f.decoys...)
	return f, nil
}

// isDecoy is false for a nil receiver.
func (a *arguments) isDecoy(address uintptr) bool {
	return a != nil && !all(len(a.decoys), func(i int) bool { return address-a.decoys[i].start >= a.decoys[i].size })
}

// fill puts the filler in the spare capacity.
func (a *argument) fill() {
	if a.filler == nil {
		return
	}
	pattern, period := a.filler.elements, a.filler.elements.Len()
	for _, part := range a.unsent() {
		spare := a.elements().Slice(part.start, part.end)
		done := reflect.Copy(spare, pattern.Slice(part.start%period, period))
		done += reflect.Copy(spare.Slice(done, spare.Len()), pattern.Slice(0, part.start%period))
		for done < spare.Len() {
			done += reflect.Copy(spare.Slice(done, spare.Len()), spare.Slice(0, done))
		}
	}
}

// nextTouched returns the first of some spare elements that is not as the method found it, or their
// end.
func (a *argument) nextTouched(within span) int {
	pattern, size := zeros[:], int(a.coder.elemSize)
	if a.filler != nil {
		pattern = a.filler.memory
	}
	memory := a.memory(0, within.end)
	for at := within.start * size; at < len(memory); {
		want := pattern[at%len(pattern):]
		want = want[:min(len(want), len(memory)-at)]
		if !bytes.HasPrefix(memory[at:], want) {
			for ; memory[at] == want[0]; want = want[1:] {
				at++
			}
			return at / size
		}
		at += len(want)
	}
	return within.end
}

// nextUntouched is the opposite of nextTouched.
func (a *argument) nextUntouched(within span) int {
	size, memory := int(a.coder.elemSize), a.memory(0, within.end)
	for i := within.start; i < within.end; i++ {
		switch element := memory[i*size:][:size]; {
		case a.filler == nil:
			if element[0] == 0 && isZeroed(element) {
				return i
			}
		case size == 1 && a.isFlat(): // This is the one that is often long.
			if element[0] == a.filler.memory[i%narrowPeriod] {
				return i
			}
		case bytes.HasPrefix(a.filler.memory[i*size%len(a.filler.memory):], element):
			return i
		}
	}
	return within.end
}
