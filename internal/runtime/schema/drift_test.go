package schema

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/goplugin/goplugin/internal/tooling/testproto"
)

func driftOf(left, right string) map[string]*Drift {
	comparison := NewComparison("L", "R")
	comparison.Add(parse(left), parse(right))
	return comparison.Drift()
}

func TestOnlyMethodsThatReachAConflictFail(t *testing.T) {
	const file = `message M { N n = 1; M again = 2; } message N { map<string, O> o = 1; } message O { bool a = 1; }
		message Apart { bool a = 1; }
		service S { rpc In(M) returns (Apart); rpc Out(Apart) returns (N); rpc Neither(Apart) returns (Apart); }`
	drift := driftOf(file, strings.Replace(file, "O { bool a = 1", "O { bool a = 2", 1))
	if got := slices.Sorted(maps.Keys(drift)); !slices.Equal(got, []string{"/p.S/In", "/p.S/Out"}) {
		t.Fatalf("these methods differ: %q", got)
	}
	if got := drift["/p.S/In"].Conflicts; len(got) != 1 || !strings.HasPrefix(got[0], "p.O.a:") {
		t.Errorf("the conflicts are %q", got)
	}
}

func TestMethodPastTheListedConflictsStillFails(t *testing.T) {
	var fields strings.Builder
	for i := range 2 * maxConflicts {
		fmt.Fprintf(&fields, "bool f%d = %[1]d;", i+1)
	}
	file := "message M {" + fields.String() + `} message N { O o = 1; } message O { bool a = 1; }
		service S { rpc A(M) returns (M); rpc B(N) returns (N); }`
	drift := driftOf(file, strings.ReplaceAll(file, "bool", "double"))
	if a, b := drift["/p.S/A"].Conflicts, drift["/p.S/B"].Conflicts; len(a) != maxReasons || len(b) != 1 {
		t.Errorf("the methods have %d and %d conflicts, want %d and 1", len(a), len(b), maxReasons)
	}
}

func TestMisfits(t *testing.T) {
	const nested = "message M { M m = 1; map<string, N> n = 2; string s = 3; } message N { %s a = 1; }"
	const group = "/*2*/ message M { optional group G = 1 { optional %s a = 1; } optional %[1]s b = 2; }"
	const plain = "message M { %s a = 1; } enum E { Z = 0; }"
	for _, test := range []struct{ file, sender, receiver, fits, misfit string }{
		{plain, "int64", "int32", "a: -2147483648", "a: 5000000000"},
		{plain, "int64", "uint64", "a: 9223372036854775807", "a: -1"},
		{plain, "uint32", "int32", "a: 2147483647", "a: 2147483648"},
		{plain, "int32", "uint32", "a: 7", "a: -1"},
		{plain, "int32", "bool", "a: 1", "a: 2"},
		{plain, "int64", "E", "a: 3", "a: 4294967296"},
		{plain, "sint64", "sint32", "a: -2147483648", "a: -2147483649"},
		{plain, "fixed32", "sfixed32", "a: 2147483647", "a: 2147483648"},
		{plain, "sfixed64", "fixed64", "a: 1", "a: -1"},
		{plain, "bytes", "string", `a: "é"`, `a: "\xff"`},
		{plain, "repeated int64", "repeated int32", "a: [1, -1, 3]", "a: [1, 5000000000, 3]"},
		{"message M { map<%s, bool> a = 1; }", "int64", "int32", "a {key: 1}", "a {key: 5000000000}"},
		{nested, "int64", "int32", `m { n { value { a: 1 } } s: "x" } s: "y"`, `m { m {} } n { value { a: 5000000000 } }`},
		{group, "int64", "int32", "G { a: 1 } b: 2", "G { a: 5000000000 }"},
		{group, "int64", "int32", "G {}", "G { a: 1 } b: 5000000000"},
	} {
		sender, receiver := fmt.Sprintf(test.file, test.sender), fmt.Sprintf(test.file, test.receiver)
		syntax := map[bool]string{true: "proto2", false: "proto3"}[test.file == group]
		descriptor := testproto.Compile("p.proto", `syntax = "`+syntax+`"; package p;`+sender).Messages().ByName("M")
		for _, drift := range []*Drift{driftOf(sender, receiver)["/p.S/Do"], driftOf(receiver, sender)["/p.S/Do"]} {
			for text, want := range map[string]int{test.fits: 0, test.misfit: 1} {
				message := dynamicpb.NewMessage(descriptor)
				if err := prototext.Unmarshal([]byte(text), message); err != nil {
					t.Fatal(err)
				}
				encoded, _ := proto.Marshal(message)
				if got, _ := drift.Request.Check(encoded); len(got) != want || len(drift.Conflicts) > 0 {
					t.Errorf("%s as %s, {%s}: got the misfits %q and the conflicts %q, want %d and none",
						test.sender, test.receiver, text, got, drift.Conflicts, want)
				}
			}
		}
	}
}

func TestMisfitsSurvivesAnyBytes(t *testing.T) {
	const file = "message M { M m = 1; %s a = 2; }"
	limits := driftOf(fmt.Sprintf(file, "int64"), fmt.Sprintf(file, "int32"))["/p.S/Do"].Request
	encoded := protowire.AppendVarint([]byte{0x10}, math.MaxInt64)
	for range 1000 {
		encoded = protowire.AppendBytes([]byte{0x0a}, encoded)
	}
	if got, _ := limits.Check(encoded); got == nil {
		t.Error("a value 1,000 messages deep was not found")
	}
	for size := range len(encoded) {
		if got, _ := limits.Check(encoded[:size]); got != nil {
			t.Fatalf("a message that is cut short at %d has the misfits %q", size, got)
		}
	}
}
