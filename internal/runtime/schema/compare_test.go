package schema

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/wire"
	"github.com/goplugin/goplugin/internal/tooling/testproto"
)

// parse completes a file in which the message M is the request of a method, unless the text has a service of its own.
func parse(text string) *wire.Schema {
	if !strings.Contains(text, "service") {
		text += " service S { rpc Do(M) returns (M); }"
	}
	syntax := `syntax = "proto3";`
	if strings.Contains(text, "required") || strings.Contains(text, "/*2*/") {
		syntax = `syntax = "proto2";`
	}
	return Describe(testproto.Compile("p.proto", syntax+"package p;"+text).Services().Get(0))
}

func conflicts(left, right *wire.Schema) []string {
	comparison := NewComparison("L", "R")
	comparison.Add(left, right)
	return comparison.Conflicts()
}

func TestCompare(t *testing.T) {
	const empty = "message M {} message N {}"
	for _, test := range []struct{ name, left, right, want string }{
		{"added field", "message M { string a = 1; }", "message M { string a = 1; int32 b = 2; }", ""},
		{"removed field", "message M { string a = 1; int32 b = 2; }", "message M { reserved 2; string a = 1; }", ""},
		{"renamed field", "message M { string a = 1; }", "message M { string b = 1; }", ""},
		{"renamed map", "message M { map<string, int32> a = 1; }", "message M { map<string, int32> b = 1; }", ""},
		{"renamed type", "message M { N a = 1; } message N { bool b = 1; }", "message M { O a = 1; } message O { bool b = 1; }", ""},
		{"wider integer", "message M { int32 a = 1; sint32 b = 2; }", "message M { int64 a = 1; sint64 b = 2; }", ""},
		{"string to bytes", "message M { string a = 1; }", "message M { bytes a = 1; }", ""},
		{"made optional", "message M { bool a = 1; bool b = 2; }", "message M { optional bool a = 1; optional bool b = 2; }", ""},
		{"new oneof", "message M { bool a = 1; }", "message M { oneof o { bool a = 1; bool b = 2; } }", ""},
		{"renamed oneof", "message M { oneof o { bool a = 1; bool b = 2; } }", "message M { oneof p { bool a = 1; bool b = 2; } }", ""},
		{"added value", "message M { E e = 1; } enum E { A = 0; }", "message M { E e = 1; } enum E { B = 0; C = 1; }", ""},
		{"added method", empty, empty + "service S { rpc Do(M) returns (M); rpc More(N) returns (N); }", ""},
		{"unreached message", "message M {} message N { bool a = 1; }", "message M {} message N { bool a = 2; }", ""},

		{"renumbered", "message M { string a = 1; }", "message M { string a = 2; }", "p.M.a: L has `string a = 1`, but R has `string a = 2`"},
		{"wire type", "message M { string a = 1; }", "message M { int32 a = 1; }", "p.M.a: L has `string a = 1`, but R has `int32 a = 1`"},
		{"zigzag", "message M { int32 a = 1; }", "message M { sint32 a = 1; }", "R has `sint32 a = 1`"},
		{"float", "message M { fixed32 a = 1; }", "message M { float a = 1; }", "R has `float a = 1`"},
		{"string to message", "message M { string a = 1; }", "message M { M a = 1; }", "R has `p.M a = 1`"},
		{"repeated", "message M { int32 a = 1; }", "message M { repeated int32 a = 1; }", "R has `repeated int32 a = 1`"},
		{"reused", "message M { int32 size = 1; }", "message M { bool force = 1; }", "L has `int32 size = 1`, but R has `bool force = 1`"},
		{"moved into a place", "message M { bool a = 1; bool b = 2; }", "message M { bool b = 1; }", "p.M.a: L has `bool a = 1`, but R has `bool b = 1`"},
		{"map to string", "message M { map<string, M> a = 1; }", "message M { string a = 1; }", "L has `map<string, p.M> a = 1`"},
		{"map's value", "message M { map<string, bool> a = 1; }", "message M { map<string, double> a = 1; }", "p.M.AEntry.value: L has `bool value = 2`"},
		{"nested", "message M { N n = 1; } message N { M m = 1; bool a = 2; }", "message M { N n = 1; } message N { M m = 1; bool a = 3; }", "p.N.a:"},
		{"enum value", "message M { E e = 1; } enum E { A = 0; B = 1; }", "message M { E e = 1; } enum E { A = 0; B = 2; }", "p.E.B: L has `B = 1`, but R has `B = 2`"},
		{"into a oneof", "message M { bool a = 1; bool b = 2; }", "message M { oneof o { bool a = 1; bool b = 2; } }", "L has a and b apart, but R has a and b in `oneof o`"},
		{"required", "/*2*/ message M {}", "message M { required bool a = 1; }", "p.M.a: L has no such field, but R has `required bool a = 1`"},
		{"group", "/*2*/ message M { optional group A = 1 {} }", "/*2*/ message M { message A {} optional A a = 1; }", "L has `group p.M.A a = 1`"},
		{"streaming", empty, empty + "service S { rpc Do(M) returns (stream M); }", "p.S.Do: L has `rpc Do(p.M) returns (p.M)`, but R has `rpc Do(p.M) returns (stream p.M)`"},
		{"request", empty, empty + "service S { rpc Do(N) returns (M); }", "R has `rpc Do(p.N) returns (p.M)`"},
	} {
		t.Run(test.name, func(t *testing.T) {
			left, right := parse(test.left), parse(test.right)
			forward, backward := conflicts(left, right), conflicts(right, left)
			if got := strings.Join(forward, "\n"); !strings.Contains(got, test.want) || test.want == "" && got != "" {
				t.Errorf("the conflicts are %q, want %q", got, test.want)
			}
			if (len(forward) == 0) != (len(backward) == 0) {
				t.Errorf("the conflicts are %q, but %q with the sides exchanged", forward, backward)
			}
		})
	}
}

func TestOrderOfDeclarationsDoesNotCount(t *testing.T) {
	first := parse("message M { N a = 1; E b = 2; } message N {} enum E { Z = 0; X = 1; Y = 2; } service S { rpc A(M) returns (N); rpc B(N) returns (M); }")
	second := parse("enum E { Z = 0; Y = 2; X = 1; } message N {} message M { E b = 2; N a = 1; } service S { rpc B(N) returns (M); rpc A(M) returns (N); }")
	if !proto.Equal(first, second) {
		t.Errorf("the schemas differ:\n%v\n%v", first, second)
	}
}

func TestReportIsBoundedAndPrintable(t *testing.T) {
	var fields strings.Builder
	for i := range 3 * maxConflicts {
		fmt.Fprintf(&fields, "bool f%d = %[1]d;", i+1)
	}
	left, right := parse("message M {"+fields.String()+"}"), parse("message M {"+fields.String()+"}")
	for _, field := range right.GetMessages()[0].GetFields() {
		field.Type, field.TypeName = 11, "\x1b[2J\n"+strings.Repeat("x", 1<<16)
	}
	got := conflicts(left, right)
	if len(got) != maxConflicts+1 || !strings.Contains(got[maxConflicts], "more places") {
		t.Errorf("got %d conflicts, want %d and a last line that says that there are more", len(got), maxConflicts)
	}
	if slices.ContainsFunc(got, func(text string) bool { return len(text) > 4*maxText || strings.ContainsAny(text, "\x1b\n") }) {
		t.Errorf("a conflict is too long, or has a control character: %.200q", got[0])
	}
}

// remoteWith is a plugin that serves the package "linked", with a digest and with parts from a function.
func remoteWith(digest []byte, part func(*wire.SchemaRequest) []byte) Remote {
	return Remote{
		Hello:    &wire.Hello{Services: []*wire.Service{{Name: "linked.S"}}, Schemas: []*wire.SchemaDigest{{Package: "linked", Sha256: digest}}},
		PartSize: 1 << 20,
		Call: func(_ context.Context, _ string, req, reply proto.Message) error {
			reply.(*wire.SchemaPart).Data = part(req.(*wire.SchemaRequest))
			return nil
		},
	}
}

var _ = testproto.Link("linked.proto", `syntax = "proto3"; package linked; message M { bool a = 1; } service S { rpc Do(M) returns (M); }`)

func TestEqualDigestsNeedNoCall(t *testing.T) {
	for digest, want := range map[string]int{string(Digests([]string{"linked.S"})[0].GetSha256()): 0, "other": 1} {
		calls := 0
		got, err := remoteWith([]byte(digest), func(request *wire.SchemaRequest) []byte { calls++; return Read(request).GetData() }).Compare(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if len(got.Drift()) > 0 || calls != want {
			t.Errorf("%d methods differ after %d calls, want none after %d", len(got.Drift()), calls, want)
		}
	}
}

func TestPluginCannotSendAnEndlessSchema(t *testing.T) {
	emptyMessages := []byte(strings.Repeat("\x12\x00", 1<<19))
	for name, parts := range map[string]uint32{"endless": 1 << 11, "large when decoded": 15} {
		_, err := remoteWith(nil, func(request *wire.SchemaRequest) []byte {
			if request.GetOffset() >= parts<<20 {
				return nil
			}
			return emptyMessages
		}).Compare(t.Context())
		if !errors.Is(err, errTooLarge) {
			t.Errorf("%s: the error is %v, want %v", name, err, errTooLarge)
		}
	}
}
