package convert

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sort"
	"unicode/utf8"
)

const spareFix = "have the method append and return the slice, or have the caller clear that capacity, " +
	"or pass all of the slice, or slices.Clip(s)"

var (
	errDecoy = errors.New("the method used a reference in the spare capacity of a slice, " +
		"where what the caller has is never sent; " + spareFix)
	errUnclear = errors.New("the method wrote to the spare capacity of a slice, where what the caller has is " +
		"never sent, in a way that does not show where the writing ends; " + spareFix)
)

// longRun is a number of bytes that do not all match a filler by chance, and that are more than one
// number.
const longRun = 12

// spare reports the writes to an argument's spare capacity.
func (c *comparison) spare(arg *argument) error {
	arg.covered = union(arg.covered)
	for _, part := range arg.unsent() {
		written := arg.writtenIn(part)
		if arg.isFlat() && arg.isUnclear(part, written) {
			return errUnclear
		}
		for _, run := range written {
			if err := c.spareRun(arg, run); err != nil {
				return err
			}
		}
	}
	return nil
}

// coveredIn returns the covered spans that have any of some elements.
func (a *argument) coveredIn(within span) []span {
	rest := a.covered[sort.Search(len(a.covered), func(i int) bool { return a.covered[i].end > within.start }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].start >= within.end })]
}

// writtenIn returns the elements that have changed, in order. It adds those that may have been
// given the value that they had, if the response has a slice that covers them.
func (a *argument) writtenIn(within span) (written []span) {
	size := int(a.coder.elemSize)
	// A long slice has enough numbers of four bytes for one to match by chance.
	isSure := a.filler != nil && a.filler.isSure() && (!a.isFlat() || size != 4)
	for at := within.start; at < within.end; {
		touched := a.nextTouched(span{at, within.end})
		for _, covered := range a.coveredIn(span{at, touched}) {
			same := span{max(at, covered.start), min(touched, covered.end)}
			isLong := a.filler != nil && a.isFlat() && (same.end-same.start)*size >= longRun
			if same.start < same.end && !isSure && !isLong {
				written = append(written, same)
			}
		}
		at = a.nextUntouched(span{touched, within.end})
		if touched < at {
			written = append(written, span{touched, at})
		}
	}
	return union(written)
}

// isUnclear reports whether the method wrote arbitrary data to narrow numbers, beside one that is
// as it was found. Nothing can tell whether it wrote that one too, unless a slice ends there.
func (a *argument) isUnclear(within span, written []span) bool {
	size := int(a.coder.elemSize)
	if a.filler == nil || size >= 8 || a.elemType().Kind() == reflect.Bool {
		return false
	}
	// These describe runs that are so close as to be one write.
	var length, end int
	var isArbitrary bool
	for _, run := range written {
		for _, open := range a.openEnds(within, run) {
			if (open.start-end)*size >= longRun {
				length, isArbitrary = 0, false
			}
			data := a.memory(open.start, open.end)
			length, end, isArbitrary = length+len(data), open.end, isArbitrary || resemblesFiller(data, size)
			if isArbitrary && length >= longRun {
				return true
			}
		}
	}
	return false
}

// openEnds returns the first and the last part of a run, each up to where a covered span begins or
// ends, if nothing says that the writing stopped there.
func (a *argument) openEnds(within, run span) (open []span) {
	first, last := run, run
	isOpenStart, isOpenEnd := run.start > within.start, run.end < within.end
	for _, covered := range a.coveredIn(run) {
		for _, edge := range []int{covered.start, covered.end} {
			isOpenStart, isOpenEnd = isOpenStart && edge != run.start, isOpenEnd && edge != run.end
			if edge > run.start && edge < run.end {
				first.end, last.start = min(first.end, edge), max(last.start, edge)
			}
		}
	}
	if isOpenStart {
		open = append(open, first)
	}
	if isOpenEnd {
		open = append(open, last)
	}
	return slices.Compact(open)
}

// resemblesFiller reports whether some numbers are of a kind that may include a filler's. Text and
// ordinary numbers are not.
func resemblesFiller(data []byte, size int) bool {
	if size == 1 {
		return !utf8.Valid(data)
	}
	return !all(len(data)/size, func(i int) bool { return data[i*size+size-1] != topByte })
}

func (c *comparison) spareRun(arg *argument, run span) error {
	if arg.isFlat() {
		return c.run(arg, run)
	}
	for i := run.start; i < run.end; i++ {
		w := write{argument: arg, path: []uint64{uint64(i)}, coder: arg.coder.elem, value: arg.elements().Index(i)}
		var sure, unsure bool
		if arg.filler != nil {
			sure, unsure = arg.filler.remains(arg.memory(i, i+1), span{0, arg.filler.size})
		}
		report := c.report
		switch {
		case sure:
			report = func(w write) error { return c.spareParts(w, arg.memory(i, i+1), 0) }
		case unsure && len(arg.coveredIn(span{i, i + 1})) == 0:
			return errUnclear
		}
		if err := report(w); err != nil {
			return err
		}
	}
	return nil
}

// spareParts reports what has changed in a value, which is at an offset in an element that has been
// written only in part.
func (c *comparison) spareParts(w write, element []byte, offset int) error {
	f, part := w.argument.filler, span{offset, offset + int(w.value.Type().Size())}
	if bytes.Equal(element[part.start:part.end], f.memory[part.start:part.end]) {
		return nil
	}
	descend := func(step uint64, form *coder, value reflect.Value) error {
		inner := write{argument: w.argument, path: append(slices.Clip(w.path), step), coder: form, value: value}
		return c.spareParts(inner, element, offset+int(value.UnsafeAddr()-w.value.UnsafeAddr()))
	}
	switch fields, elem := w.coder.fields(), w.coder.unboxed().elem; {
	case fields != nil:
		for _, m := range fields {
			if err := descend(uint64(m.number), m.coder, m.of(w.value)); err != nil {
				return err
			}
		}
		return nil
	case w.value.Kind() == reflect.Array && elem != nil:
		for i := range w.value.Len() {
			if err := descend(uint64(i), elem, w.value.Index(i)); err != nil {
				return err
			}
		}
		return nil
	}
	if sure, unsure := f.remains(element, part); sure || unsure {
		return fmt.Errorf("the method changed only a part of a %s in the spare capacity of a slice, "+
			"where what the caller has is never sent; %s", w.value.Type(), spareFix)
	}
	return c.report(w)
}

// showsFiller reports whether a reference to an argument leads to a filler that is no valid value.
func (a *argument) showsFiller(used span) bool {
	if a.room == nil || a.filler == nil || a.isFlat() {
		return false
	}
	// Only a slice of numbers can have been sent in several parts.
	first := max(used.start, a.length)
	return !all(max(0, used.end-first), func(i int) bool {
		sure, _ := a.filler.remains(a.memory(first+i, first+i+1), span{0, a.filler.size})
		return !sure
	})
}
