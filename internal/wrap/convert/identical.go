package convert

import (
	"bytes"
	"math"
	"reflect"
	"time"
	"unsafe"
)

// identical is like [reflect.DeepEqual], but ignores what no marshaller is expected to keep:
// whether an empty slice or map is nil, and a time's monotonic reading. A NaN is itself.
func identical(a, b reflect.Value, seen map[[2]unsafe.Pointer]bool) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	if a.Type() == timeType && a.CanAddr() && b.CanAddr() {
		return sameTime(*timeAt(a), *timeAt(b))
	}
	if kind := a.Kind(); kind == reflect.Pointer || kind == reflect.Map {
		both := [2]unsafe.Pointer{a.UnsafePointer(), b.UnsafePointer()}
		if both[0] == both[1] || seen[both] {
			return true
		}
		seen[both] = true
	}
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		return identical(a.Elem(), b.Elem(), seen)
	case reflect.Struct:
		return all(a.NumField(), func(i int) bool { return identical(a.Field(i), b.Field(i), seen) })
	case reflect.Slice, reflect.Array:
		return a.Len() == b.Len() && all(a.Len(), func(i int) bool { return identical(a.Index(i), b.Index(i), seen) })
	case reflect.Map:
		keys := a.MapKeys()
		return a.Len() == b.Len() && all(len(keys), func(i int) bool {
			return identical(a.MapIndex(keys[i]), b.MapIndex(keys[i]), seen)
		})
	case reflect.Func:
		return a.Pointer() == b.Pointer()
	case reflect.Float32, reflect.Float64:
		return a.Float() == b.Float() || math.IsNaN(a.Float()) && math.IsNaN(b.Float())
	default:
		return a.Equal(b)
	}
}

func all(count int, holds func(i int) bool) bool {
	for i := range count {
		if !holds(i) {
			return false
		}
	}
	return true
}

// sameTime takes two fixed zones with one offset for the same, since no arithmetic can tell them
// apart.
func sameTime(a, b time.Time) bool {
	_, offsetA := a.Zone()
	_, offsetB := b.Zone()
	zoneA, zoneB := zoneOf(a.Location()), zoneOf(b.Location())
	return a.Equal(b) && offsetA == offsetB && (zoneA.isFixed && zoneB.isFixed || bytes.Equal(zoneA.rules, zoneB.rules))
}
