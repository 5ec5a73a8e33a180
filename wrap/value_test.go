package wrap_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/big"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	clash "github.com/goplugin/goplugin/wrap/testdata/names"
	clashcontext "github.com/goplugin/goplugin/wrap/testdata/names/context"
	"github.com/goplugin/goplugin/wrap/testdata/names/grpcplugin"
	client "github.com/goplugin/goplugin/wrap/testdata/names/wrap"
	"github.com/goplugin/goplugin/wrap/testdata/values"
	"github.com/goplugin/goplugin/wrap/testdata/values/other"
	"github.com/goplugin/goplugin/wrap/testdata/values/valuesplugin"
)

func TestMirror(t *testing.T) {
	m, _ := goplugintest.Launch(t, valuesplugin.MirrorSpec, goplugintest.Subprocess("mirror"), failOnSilent(t))
	for name, test := range map[string]func(*testing.T, values.Mirror){
		"values": testValues, "times": testTimes,
		"signatures": testSignatures, "errors": testErrors, "refusals": testRefusals,
	} {
		t.Run(name, func(t *testing.T) { test(t, m) })
	}
}

func chain(length int) (v values.Value) {
	for range length {
		v = values.Value{Next: new(v)}
	}
	return v
}

func testValues(t *testing.T, m values.Mirror) {
	when := time.Date(2001, 2, 3, 4, 5, 6, 7, time.UTC)
	full := values.Value{
		Base: values.Base{ID: math.MaxUint64}, Extra: &values.Extra{},
		Text: "caf\xe9 \U0010FEE9 \uFFFD \xf4\x8f", Small: -128, Level: 7, Float: math.Inf(-1), Complex: 1 - 2i,
		Bytes: []byte{0, 255}, Digest: [4]byte{1, 2, 3, 4}, Grid: [2][]string{nil, {"", "\xff"}},
		Number: new(0), Twice: new((*string)(nil)), List: new([]int(nil)),
		Next:    &values.Value{Twice: new(new(""))},
		Nodes:   []*values.Node{nil, {}, {Children: []*values.Node{nil}}},
		Tree:    values.Tree{"\xff": {"\xfe": nil}, "\xfe": nil},
		Headers: map[string][]string{"a": {"b", "c"}, "": nil},
		ByPoint: map[struct{ X, Y int }]*bool{{}: nil, {1, 2}: new(false)},
		When:    when, Times: []*time.Time{nil, {}, new(time.Unix(0, 0).UTC())}, Wait: math.MinInt64,
		Err: io.EOF, Errs: []error{nil, values.ErrMissing},
		Addr: netip.MustParseAddr("fe80::1%eth0"), Big: new(big.Int).Lsh(big.NewInt(-3), 200), URL: *must(url.Parse("https://a:b@example.com/x?y#z"))(t),
		Stamped: values.Stamped{Time: when, Label: "kept"}, Picky: values.NewPicky("\xff"),
	}
	full.Promoted = "promoted"
	shared := &values.Node{}
	deepAndShared := chain(200)
	deepAndShared.Nodes = []*values.Node{shared, shared}
	for name, want := range map[string]values.Value{"zero": {}, "full": full, "shared": {Next: &deepAndShared}} {
		equal(t, name, must(m.Echo(t.Context(), want))(t), want)
	}
	length := 0
	for v := new(must(m.Echo(t.Context(), chain(memory.MaxDepth-2)))(t)); v.Next != nil; v = v.Next {
		length++
	}
	equal(t, "the length of a long chain", length, memory.MaxDepth-2)
	equal(t, "the sign of a negative zero", math.Signbit(must(m.Echo(t.Context(), values.Value{Float: math.Copysign(0, -1)}))(t).Float), true)
	equal(t, "whether NaN stays NaN", math.IsNaN(must(m.Echo(t.Context(), values.Value{Float: math.NaN()}))(t).Float), true)
}

func testTimes(t *testing.T, m values.Mirror) {
	now := time.Now()
	for _, want := range []time.Time{
		now, now.In(must(time.LoadLocation("Europe/Paris"))(t)), now.In(time.FixedZone("", -3601)), now.In(time.FixedZone("Nowhere", 0)),
		time.Time{}.In(time.FixedZone("A", 60)), time.Date(-5000, 1, 1, 0, 0, 0, 1, time.UTC), time.Date(20000, 1, 1, 0, 0, 0, 0, time.UTC),
	} {
		got := must(m.Echo(t.Context(), values.Value{When: want}))(t).When
		equal(t, "a time and its location", fmt.Sprint(got, got.Location()), fmt.Sprint(want.Round(0), want.Location()))
	}
}

func testSignatures(t *testing.T, m values.Mirror) {
	m.Nothing()
	text, count := m.Join("n", 1, 2, 3)
	equal(t, "a variadic call", fmt.Sprint(text, count), "n[1 2 3]3")
	text, _ = m.Join("n")
	equal(t, "a variadic call with no arguments", text, "n[]")
	equal(t, "a method of an embedded generic interface", must(m.Swap("k", []int{1}))(t), other.Pair[string, []int]{Key: "k", Value: []int{1}})

	if _, err := m.Events(1); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a method that is left out failed with %v, want ErrUnsupported", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := m.Fail(1, ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("with a cancelled context in second place, the error is %v, want context.Canceled", err)
	}
}

// With n == 0 the error fails the RPC, and otherwise it is in the response.
func testErrors(t *testing.T, m values.Mirror) {
	for n := range 2 {
		for _, sentinel := range []error{values.ErrMissing, values.ErrConstant, values.ErrWrapper, other.ErrBusy, io.EOF, fs.ErrNotExist, fs.SkipDir, context.Canceled} {
			got, err := m.Fail(n, t.Context(), sentinel)
			if got != n || err != sentinel { //nolint:errorlint // A bare sentinel must arrive as itself.
				t.Errorf("Fail(%d, %v) = %d, %#v; want its arguments", n, sentinel, got, err)
			}
			_, err = m.Fail(n, t.Context(), fmt.Errorf("open caf\xe9: %w", sentinel))
			if !errors.Is(err, sentinel) || errors.Is(err, fs.ErrExist) || err.Error() != "open caf\xe9: "+sentinel.Error() {
				t.Errorf("Fail(%d) returned %q, want the same text, and an error that wraps only %v", n, err, sentinel)
			}
		}
		_, err := m.Fail(n, t.Context(), status.Error(codes.NotFound, "gone"))
		equal(t, "the error's code", status.Code(err), codes.NotFound)
		_, err = m.Fail(n, t.Context(), errors.New(""))
		equal(t, "whether an error with no text is an error", err != nil, true)
	}
	got := must(m.Echo(t.Context(), values.Value{Err: errors.New("caf\xe9")}))(t)
	equal(t, "the text of an error in a field", got.Err.Error(), "caf\xe9")
}

func testRefusals(t *testing.T, m values.Mirror) {
	loop, node, tree := &values.Value{}, &values.Node{}, values.Tree{}
	loop.Next, node.Children, tree["self"] = loop, []*values.Node{node, node}, tree
	for _, test := range []struct {
		value values.Value
		want  string
	}{
		{*loop, "contains itself"},
		{values.Value{Nodes: node.Children}, "contains itself"},
		{values.Value{Tree: tree}, "contains itself"},
		{chain(memory.MaxDepth - 1), "nested more than 10000"},
		{values.Value{Picky: values.NewPicky("unsendable")}, "send v: values.Picky.MarshalText: missing"},
		{values.Value{Picky: values.NewPicky("unreadable")}, "send v: values.Picky.UnmarshalText: missing"},
	} {
		if _, err := m.Echo(t.Context(), test.value); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("the error is %v, want one with %q", err, test.want)
		}
	}
}

type clashing struct{ clash.Clash }

func (clashing) Echo(f clash.Fields, a clashcontext.Context, b client.Context, x, y, z int, s string) (clash.Fields, clashcontext.Context, client.Context, int, int, int, string) {
	return f, a, b, x, y, z, s
}

func (clashing) Get(n int) (int, error)                          { return n + 1, nil }
func (clashing) GET(s string) (string, error)                    { return s + "!", nil }
func (clashing) Größe(g clash.Größe) (clash.Größe, error)        { return g, nil }
func (clashing) Call(s clash.ClashSpec) (clash.ClashSpec, error) { return s, nil }

func TestNamesThatClash(t *testing.T) {
	c, _ := goplugintest.Launch(t, grpcplugin.ClashSpec, goplugintest.InProcess(grpcplugin.BindClash(clashing{})), failOnSilent(t))
	want := clash.Fields{
		URL: "a", Url: "b", U_r_l: "c", Url2: "d", Url_2: "e", X: 1, GetX: 2, Nil: true, Reset: "f", String: "g", ProtoReflect: "h", Größe: 3,
		Log: map[string]clash.LogEntry{"i": {N: 4}}, List: []*clash.Fields{nil, {Nil: true}}, Time: clash.Time{N: 5}, Error: clash.Error{N: 6},
	}
	want.Both.B.N = 7
	got, a, b, x, y, z, s := c.Echo(want, clashcontext.Context{Name: "j"}, client.Context{Number: 8}, 9, 10, 11, "k")
	equal(t, "the struct", got, want)
	equal(t, "the other results", fmt.Sprint(a, b, x, y, z, s), "{j} {8} 9 10 11k")
	equal(t, "Get", must(c.Get(1))(t), 2)
	equal(t, "GET", must(c.GET("a"))(t), "a!")
	equal(t, "Größe", must(c.Größe(clash.Größe{N: 1}))(t).N, 1)
	equal(t, "Call", must(c.Call(clash.ClashSpec{N: 1}))(t).N, 1)
}
