package api_test

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/api"
	"example.com/api/apiplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"google.golang.org/protobuf/types/known/structpb"
)

var seed = flag.Uint64("seed", 1, "")

// TestCallsMatchThoseInProcess makes each call twice, with arguments from one seed. The method then
// makes the same random changes to both sets of arguments.
func TestCallsMatchThoseInProcess(t *testing.T) {
	var round atomic.Uint64
	var local api.API = api.Echo{Change: func(arguments ...any) {
		m := newMaker(round.Load(), 2)
		for _, argument := range arguments {
			m.change(reflect.ValueOf(argument).Elem(), 6)
		}
	}}
	client, _ := goplugintest.Launch(t, apiplugin.APISpec, goplugintest.InProcess(apiplugin.BindAPI(local)))
	remote := reflect.ValueOf(&client).Elem()
	for method := range remote.Methods() {
		for range 25 {
			number := round.Add(1)
			want := outcome(reflect.ValueOf(&local).Elem().Method(method.Index), number)
			if got := outcome(remote.Method(method.Index), number); got != want {
				same := 0
				for same < min(len(got), len(want)) && got[same] == want[same] {
					same++
				}
				from := max(0, same-200)
				t.Errorf("round %d, %s, from byte %d:\n got %.400s\nwant %.400s", number, method.Name, from, got[from:], want[from:])
			}
		}
	}
	t.Logf("called %d methods", remote.NumMethod())
}

// outcome makes a call, and describes its arguments afterwards and its results.
func outcome(function reflect.Value, round uint64) string {
	m, call := newMaker(round, 1), function.Call
	m.spare = spare
	if function.Type().IsVariadic() {
		call = function.CallSlice
	}
	var args []reflect.Value
	for param := range function.Type().Ins() {
		args = append(args, reflect.New(param).Elem())
		m.fill(args[len(args)-1], 5)
	}
	results := call(args)
	d := describer{seen: map[any]int{}}
	for _, arg := range args {
		d.describe(arg, true)
	}
	d.WriteString("\n=> ")
	for _, result := range results {
		d.describe(result, false)
	}
	return d.String()
}

// A describer writes out a value with the types of its parts, and shows which of them are one.
type describer struct {
	strings.Builder
	seen map[any]int
}

func (d *describer) describe(v reflect.Value, withSpare bool) {
	defer d.WriteString(" ")
	if v.CanAddr() && v.Type().Size() > 0 {
		key := [2]any{v.Type(), v.Addr().UnsafePointer()}
		if _, ok := d.seen[key]; ok {
			fmt.Fprint(d, "@", d.seen[key], " ")
		} else {
			d.seen[key] = len(d.seen)
		}
	}
	switch known := v.Interface().(type) {
	case time.Time, netip.Addr, api.Secret, error:
		fmt.Fprintf(d, "%T(%q)", known, known)
		return
	}
	switch kind := v.Kind(); {
	case kind == reflect.String || kind <= reflect.Complex128:
		fmt.Fprintf(d, "%#v", v)
	case kind == reflect.Struct:
		for field, part := range v.Fields() {
			if field.IsExported() {
				d.describe(part, withSpare)
			}
		}
	case kind != reflect.Array && v.IsNil():
		d.WriteString("nil")
	case kind == reflect.Interface:
		fmt.Fprint(d, v.Elem().Type(), ":")
		d.describe(v.Elem(), withSpare)
	case kind == reflect.Array || kind == reflect.Slice:
		fmt.Fprint(d, "[", v.Len(), ": ")
		if kind == reflect.Slice && withSpare && v.Cap() == v.Len()+spare && v.Type().Elem().Size() > 0 {
			v = v.Slice(0, v.Cap())
		}
		for _, element := range v.Seq2() {
			d.describe(element, withSpare)
		}
		d.WriteString("]")
	case d.isRepeat(v):
	case kind == reflect.Pointer:
		d.describe(v.Elem(), withSpare)
	default:
		for _, key := range sortedKeys(v) {
			d.describe(key, false)
			d.describe(v.MapIndex(key), withSpare)
		}
		d.WriteString("}")
	}
}

func (d *describer) isRepeat(v reflect.Value) bool {
	key := [2]any{v.Kind().String() + v.Type().Elem().String(), v.UnsafePointer()}
	if number, ok := d.seen[key]; ok && v.Type().Elem().Size() > 0 {
		fmt.Fprint(d, "#", number)
		return true
	}
	d.seen[key] = len(d.seen)
	d.WriteString("&")
	return false
}

func sortedKeys(v reflect.Value) []reflect.Value {
	return slices.SortedFunc(v.Seq(), func(a, b reflect.Value) int {
		return strings.Compare(fmt.Sprintf("%#v", a), fmt.Sprintf("%#v", b))
	})
}

// spare is the spare capacity of some of the caller's slices. Neither append nor a copy happens to leave that much.
const spare = 37

type maker struct {
	*rand.Rand
	// made has the latest pointer, slice or map of each type, for another value to share.
	// A method's maker also has references to the parts of what it has made.
	made  map[reflect.Type]reflect.Value
	spare int
}

func newMaker(round, stream uint64) *maker {
	return &maker{Rand: rand.New(rand.NewPCG(*seed<<32+round, stream)), made: map[reflect.Type]reflect.Value{}}
}

// change writes to random parts of a value.
func (m *maker) change(v reflect.Value, depth int) {
	_, isError := v.Interface().(error)
	switch kind, choice := v.Kind(), m.IntN(8); {
	case depth == 0 || choice == 0:
	case choice == 1 && v.CanSet() && (kind != reflect.Interface || v.NumMethod() == 0 || v.Type().Name() == "error"):
		v.SetZero()
		clear(m.made) // A value that it has made may now be within v, and must not come to contain itself.
		m.fill(v, 3)
	case isError || v.IsZero() && kind != reflect.Struct && kind != reflect.Array:
	case kind == reflect.Pointer || kind == reflect.Interface:
		m.change(v.Elem(), depth-1)
	case kind == reflect.Struct:
		for field, part := range v.Fields() {
			if field.IsExported() {
				m.change(part, depth)
			}
		}
	case kind == reflect.Slice && choice == 2 && v.CanSet():
		clear(m.made)
		added := reflect.New(v.Type().Elem()).Elem()
		m.fill(added, 1)
		v.Set(reflect.Append(v, added))
	case kind == reflect.Slice && choice == 3 && v.CanSet() && v.Len() > 0:
		v.Set(v.Slice(1, v.Len()))
	case kind == reflect.Slice && choice == 4 && v.Cap() == v.Len()+spare && v.Type().Elem().Size() > 0:
		v.Slice(v.Len(), v.Len()+1+m.IntN(spare)).Clear()
	case kind == reflect.Slice || kind == reflect.Array:
		for _, element := range v.Seq2() {
			m.change(element, depth-1)
		}
	case kind == reflect.Map && choice == 2:
		clear(m.made)
		m.addEntry(v, 2)
	case kind == reflect.Map && choice == 3 && v.Len() > 0:
		v.SetMapIndex(sortedKeys(v)[0], reflect.Value{})
	case kind == reflect.Map:
		for _, key := range sortedKeys(v) {
			m.change(v.MapIndex(key), depth-1)
		}
	}
}

func (m *maker) addEntry(v reflect.Value, depth int) {
	key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	m.fill(key, depth-1)
	m.fill(value, depth-1)
	v.SetMapIndex(key, value)
}

var heldTypes = []any{
	false, 0, int8(0), uint16(0), uint64(0), float32(0), 0.0, complex64(0), "", []byte{}, time.Time{}, time.Second,
	[]any{}, []string{}, [][]int32{}, map[string]any{}, map[int][]byte{}, api.Name(""), api.Point{}, &api.Point{}, []api.Point{},
}

func text(r *rand.Rand) (s string) {
	pieces := []string{"a", "é", "\x00", "\xff", "\xc3", "\xf4\x8f", "\uFFFD", "\U0010FE80", "\U0010FEFF", "\U0010FE7F"}
	for range r.IntN(5) {
		s += pieces[r.IntN(len(pieces))]
	}
	return s
}

// offerParts lets later values point to one that is complete, or overlap its elements.
func (m *maker) offerParts(v reflect.Value) {
	m.made[v.Addr().Type()] = v.Addr()
	if kind := v.Kind(); (kind == reflect.Array || kind == reflect.Slice) && v.Len() > 0 {
		m.made[reflect.SliceOf(v.Type().Elem())] = v.Slice(m.IntN(v.Len()), v.Len()).Convert(reflect.SliceOf(v.Type().Elem()))
	}
}

// fill makes a random value.
func (m *maker) fill(v reflect.Value, depth int) {
	r := m.Rand
	if earlier, ok := m.made[v.Type()]; ok && r.IntN(3) == 0 {
		v.Set(earlier)
		return
	}
	if m.spare == 0 && r.IntN(2) == 0 {
		defer m.offerParts(v)
	}
	if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
		defer func() { m.made[v.Type()] = reflect.ValueOf(v.Interface()) }()
	}
	if r.IntN(6) == 0 {
		return
	}
	bits := []uint64{r.Uint64(), r.Uint64N(3), math.MaxUint64, math.MaxInt64, 1 << 63}[r.IntN(5)]
	switch p := v.Addr().Interface().(type) {
	case *time.Time:
		*p = time.Unix(r.Int64N(1<<40)-1<<39, r.Int64N(1e9)).In([]*time.Location{time.UTC, time.FixedZone("Z", r.IntN(9999)-5000)}[r.IntN(2)])
		return
	case *netip.Addr:
		*p = netip.AddrFrom4([4]byte{10, 0, 0, byte(bits)})
		return
	case *api.Secret:
		*p = api.NewSecret(text(r))
		return
	case *structpb.Value:
		switch list := new(structpb.Value_ListValue); r.IntN(3) {
		case 0:
			p.Kind = &structpb.Value_NumberValue{NumberValue: float64(bits)}
		case 1:
			m.fill(reflect.ValueOf(&list.ListValue).Elem(), depth)
			list.ListValue = cmp.Or(list.ListValue, new(structpb.ListValue))
			p.Kind = list
		}
		return
	case *error:
		*p = []error{io.EOF, fs.ErrNotExist, &fs.PathError{Op: "open", Path: text(r), Err: io.EOF}}[r.IntN(3)]
		return
	}
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(int64(bits))
	case v.CanUint():
		v.SetUint(bits)
	case v.CanFloat():
		v.SetFloat(r.NormFloat64() * float64(bits))
	case v.CanComplex():
		v.SetComplex(complex(r.NormFloat64(), float64(bits)))
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.String:
		v.SetString(text(r))
	case kind == reflect.Struct:
		for field, part := range v.Fields() {
			if field.IsExported() {
				m.fill(part, depth)
			}
		}
	case kind == reflect.Array:
		for i := range v.Len() {
			m.fill(v.Index(i), depth)
		}
	case depth == 0:
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		m.fill(v.Elem(), depth-1)
	case kind == reflect.Interface:
		held := reflect.New(reflect.TypeOf(heldTypes[r.IntN(len(heldTypes))])).Elem()
		m.fill(held, depth-1)
		v.Set(held)
	case kind == reflect.Slice:
		length := r.IntN(3)
		v.Set(reflect.MakeSlice(v.Type(), length, length+m.spare*r.IntN(2)))
		used := length
		if v.Cap() > length {
			used += r.IntN(3)
		}
		for i := range used {
			if i < length {
				m.fill(v.Index(i), depth-1)
			} else { // No argument can share this, since it is not sent.
				newMaker(r.Uint64N(1<<30), 3).fill(v.Slice(0, used).Index(i), 1)
			}
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range r.IntN(3) {
			m.addEntry(v, depth)
		}
	}
}
