package convert

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sort"
	"unicode/utf8"
)

const spareFix = "have the caller pass slices.Clip(s), or all of the slice, or clear that capacity"

var (
	errDecoy = errors.New("the method used a reference in the spare capacity of a slice, " +
		"where what the caller has is never sent; " + spareFix)
	errUnclear = errors.New("the method wrote to the spare capacity of a slice, where what the caller has is " +
		"never sent, in a way that does not show where the writing ends; " + spareFix)
)

// These are lengths, in bytes, of a run of numbers that are as the method found them.
const (
	// longRun does not match a filler by chance even within arbitrary data, and is more than one
	// number.
	longRun = 12
	// shortRun does not match one elsewhere.
	shortRun = 3
)

// spare reports the writes to an argument's spare capacity.
func (c *comparison) spare(arg *argument) error {
	arg.covered = union(arg.covered)
	for _, part := range arg.unsent() {
		changed := arg.changedIn(part)
		written := union(append(arg.coveredMatches(part, changed), changed...))
		if arg.isFlat() && !c.mayAppendTo(arg) && arg.isUnclear(part, written) {
			return errUnclear
		}
		for _, run := range union(append(written, arg.joined(part, changed)...)) {
			if err := c.spareRun(arg, run); err != nil {
				return err
			}
		}
	}
	return nil
}

// mayAppendTo reports whether the method returns a slice like the argument. Such a method leaves
// scraps in the capacity whenever it outgrows that, or returns less than it wrote, and must not
// fail for them.
func (c *comparison) mayAppendTo(arg *argument) bool {
	for result := range c.results.Fields() {
		if result.Type.Kind() == reflect.Slice && result.Type.Elem() == arg.elemType() {
			return true
		}
	}
	return false
}

// coveredIn returns the covered spans that have any of some elements.
func (a *argument) coveredIn(within span) []span {
	rest := a.covered[sort.Search(len(a.covered), func(i int) bool { return a.covered[i].end > within.start }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].start >= within.end })]
}

// changedIn returns the runs of elements that have changed, in order.
func (a *argument) changedIn(within span) (changed []span) {
	for at := a.nextTouched(within); at < within.end; {
		end := a.nextUntouched(span{at, within.end})
		changed = append(changed, span{at, end})
		at = a.nextTouched(span{end, within.end})
	}
	return changed
}

// canMatch reports whether the method may have given an element the very value that it found there.
func (a *argument) canMatch() bool {
	// A long slice has enough numbers of four bytes for one to match by chance.
	return a.filler == nil || !a.filler.isSure() || a.isFlat() && a.coder.elemSize == 4
}

// coveredMatches returns the elements that have not changed, but that a slice in the response
// covers and that may have been written.
func (a *argument) coveredMatches(within span, changed []span) (matches []span) {
	if !a.canMatch() {
		return nil
	}
	size := int(a.coder.elemSize)
	for i := range len(changed) + 1 {
		gap := within
		if i > 0 {
			gap.start = changed[i-1].end
		}
		if i < len(changed) {
			gap.end = changed[i].start
		}
		neighbours := changed[max(i-1, 0):min(i+1, len(changed))]
		covering := a.coveredIn(gap)
		if len(covering) == 0 {
			continue
		}
		longest := a.longestMatch(neighbours)
		for _, covered := range covering {
			same := span{max(gap.start, covered.start), min(gap.end, covered.end)}
			if length := (same.end - same.start) * size; length > 0 && length <= longest {
				matches = append(matches, same)
			}
		}
	}
	return matches
}

// longestMatch returns the most bytes that a method may have written, beside some runs that have
// changed, and yet have left as they were.
func (a *argument) longestMatch(neighbours []span) int {
	switch {
	case a.filler == nil || !a.isFlat():
		return math.MaxInt
	case a.hasArbitrary(neighbours):
		return longRun - 1
	case len(neighbours) > 0:
		return 4 // That is one of the widest numbers that can match.
	}
	return shortRun - 1
}

// joined returns each stretch of arbitrary data whole, with the few numbers in it that have matched
// the filler by chance.
func (a *argument) joined(within span, changed []span) (stretches []span) {
	if a.filler == nil || !a.isFlat() || !a.canMatch() {
		return nil
	}
	size := int(a.coder.elemSize)
	for len(changed) > 0 {
		runs, count := 1, changed[0].end-changed[0].start
		for ; runs < len(changed) && (changed[runs].start-changed[runs-1].end)*size < longRun; runs++ {
			count += changed[runs].end - changed[runs].start
		}
		stretch := span{changed[0].start, changed[runs-1].end}
		if (stretch.start-within.start)*size < shortRun && count*size >= longRun {
			stretch.start = within.start // That is where an append begins.
		}
		if matches := stretch.end - stretch.start - count; 4*matches <= count && a.hasArbitrary(changed[:runs]) {
			stretches = append(stretches, stretch)
		}
		changed = changed[runs:]
	}
	return stretches
}

func (a *argument) hasArbitrary(runs []span) bool {
	return slices.ContainsFunc(runs, func(run span) bool {
		return resemblesFiller(a.memory(run.start, run.end), int(a.coder.elemSize))
	})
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
