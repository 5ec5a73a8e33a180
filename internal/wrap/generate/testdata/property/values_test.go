package api_test

import (
	"flag"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"example.com/api"
	"example.com/api/apiplugin"
	"github.com/goplugin/goplugin/goplugintest"
)

var seed = flag.Uint64("seed", 1, "")

func TestValuesArriveEqual(t *testing.T) {
	client, _ := goplugintest.Launch(t, apiplugin.APISpec, goplugintest.InProcess(apiplugin.BindAPI(api.Echo{})))
	r, remote := rand.New(rand.NewPCG(*seed, 1)), reflect.ValueOf(&client).Elem()
	for method, function := range remote.Methods() {
		call := function.Call
		if function.Type().IsVariadic() {
			call = function.CallSlice
		}
		for range 25 {
			var args []reflect.Value
			for param := range function.Type().Ins() {
				args = append(args, reflect.New(param).Elem())
				fill(r, args[len(args)-1], 5)
			}
			results := call(args)
			if err := results[len(args)].Interface(); err != nil {
				t.Fatalf("%s %s: %v", method.Name, method.Type, err)
			}
			for i, arg := range args {
				if !reflect.DeepEqual(results[i].Interface(), arg.Interface()) {
					t.Fatalf("%s, argument %d:\n got %#v\nwant %#v", method.Name, i, results[i], arg)
				}
			}
		}
	}
	t.Logf("called %d methods", remote.NumMethod())
}

func text(r *rand.Rand) (s string) {
	pieces := []string{"a", "é", "\x00", "\xff", "\xc3", "\xf4\x8f", "\uFFFD", "\U0010FE80", "\U0010FEFF", "\U0010FE7F"}
	for range r.IntN(5) {
		s += pieces[r.IntN(len(pieces))]
	}
	return s
}

// fill makes a random value. It makes no NaN, and no slice or map that is empty but not nil, which would not compare equal.
func fill(r *rand.Rand, v reflect.Value, depth int) {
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
	case *error:
		*p = []error{io.EOF, fs.ErrNotExist}[r.IntN(2)]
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
		for i := range v.NumField() {
			fill(r, v.Field(i), depth)
		}
	case kind == reflect.Array:
		for i := range v.Len() {
			fill(r, v.Index(i), depth)
		}
	case depth == 0:
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(r, v.Elem(), depth-1)
	case kind == reflect.Slice:
		for i := range 1 + r.IntN(2) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			fill(r, v.Index(i), depth-1)
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range 1 + r.IntN(2) {
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			fill(r, key, depth-1)
			fill(r, value, depth-1)
			v.SetMapIndex(key, value)
		}
	}
}
