package generate_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func method(signature string) string { return "type API interface{ " + signature + " }\n" }

func record(fields string) string { return method("Do(R) error") + "type R struct{ " + fields + " }\n" }

const marshaller = `
func (R) MarshalText() ([]byte, error) { return nil, nil }
func (*R) UnmarshalText([]byte) error { return nil }
`

func TestEvolution(t *testing.T) {
	for name, test := range map[string]struct {
		// versions are generated in turn. The last must give a .proto with all of want, or else the error.
		versions []string
		want     []string
		refusal  string
	}{
		"fields are added, moved and removed": {
			versions: []string{record("A, B, C int"), record("D bool; C, A int"), record("E string; A int")},
			want:     []string{"reserved 2, 3, 4;", `reserved "b", "c", "d";`, "string e = 5;", "int64 a = 1;"},
		},
		"a removed name comes back": {
			versions: []string{record("A, B int"), record("A int"), record("A int; B string")},
			want:     []string{"reserved 2;", "string b = 3;"},
		},
		"a type is renamed": {
			versions: []string{record("A, B int"), method("Do(S) error") + "type S struct{ B int }"},
			want:     []string{"message S {\n  reserved 1;", "int64 b = 2;"},
		},
		"a type moves to another method": {
			versions: []string{record("A, B int"), method("Other(R) error") + "type R struct{ B, A int }"},
			want:     []string{"int64 b = 2;", "Removed, and not to be reused: Do."},
		},
		"a parameter is inserted": {
			versions: []string{method("Do(a, b int) error"), method("Do(a int, c bool, b int) error")},
			want:     []string{"int64 a = 1;\n  bool c = 3;\n  int64 b = 2;"},
		},
		"parameters and results get names": {
			versions: []string{method("Do(int, int) (string, error)"), method("Do(x, y int) (text string, ok bool, err error)")},
			want:     []string{"int64 x = 1;\n  int64 y = 2;", "string text = 1;\n  bool ok = 3;", "Error error = 2;"},
		},
		"a callback's parameter gets a name": {
			versions: []string{method("Do(func(int) error) error"), method("Do(each func(int) error) error")},
			want:     []string{"each = 1; // service DoArgFunc", "service DoArgFunc {\n  rpc Call(DoArgFuncRequest) returns (DoArgFuncResponse);"},
		},
		"a new type has the name of a request": {
			versions: []string{method("Do(n int) error"), method("Do(n int, more DoRequest) error") + "type DoRequest struct{ A int }"},
			want:     []string{"rpc Do(DoRequest)", "ApiDoRequest more = 2;"},
		},
		"names that clash are reordered and removed": {
			versions: []string{record("URL, Url int"), record("Url, URL int"), record("Url int")},
			want:     []string{"reserved 1;", `int64 url_2 = 2 [json_name = "Url"];`},
		},
		"a list of values becomes one of pointers": {
			versions: []string{method("Do([]R) error") + "type R struct{ A int }", method("Do([]*R) error") + "type R struct{ A int }"},
			want:     []string{"int64 a = 1;", "bool nil = 2;"},
		},
		"an embedded method is declared again to keep its arguments": {
			versions: []string{"type Base interface{ Do(func()) }\n" + method("Base"), "type Base interface{ Do(func()) }\n" + method("Base\n//goplugin:keep\nDo(func())")},
			want:     []string{"outlast the call"},
		},
		"a parameter replaces another": {
			versions: []string{method("Do(dryRun bool) error"), method("Do(force bool) error")},
			refusal:  "api.go:2:24: API.Do: parameter force is new and dry_run is gone",
		},
		"a parameter with no name is added beside its like": {
			versions: []string{method("Do(bool) error"), method("Do(bool, bool) error")}, refusal: "cannot tell which is which",
		},
		"a field's type changes":      {versions: []string{record("A int"), record("A string")}, refusal: "api.go:3:16: R.A changes field 1 of R from int64 to string"},
		"a number widens":             {versions: []string{record("A int8"), record("A int32")}, refusal: "from int32 (int8) to int32,"},
		"an array grows":              {versions: []string{record("A [2]byte"), record("A [3]byte")}, refusal: "from bytes (length 2) to bytes (length 3)"},
		"a value becomes a pointer":   {versions: []string{record("A int"), record("A *int")}, refusal: "from int64 to optional int64"},
		"a map's key changes":         {versions: []string{record("A map[int]bool"), record("A map[string]bool")}, refusal: "to map<string, bool>"},
		"a nested element changes":    {versions: []string{record("A [][]int"), record("A [][]bool")}, refusal: "from repeated int64 to repeated bool"},
		"a struct gains a marshaller": {versions: []string{record("A int"), record("A int") + marshaller}, refusal: "from R to optional string (api.R as text)"},
		"a struct becomes another": {
			versions: []string{record("A int"), method("Do(S) error") + "type S struct{ B int }"}, refusal: "from R to S",
		},
		"a struct becomes an error": {versions: []string{record("A int"), method("Do(error) error")}, refusal: "from R to Error"},
		"a result changes its name and type": {
			versions: []string{method("Do() (n int)"), method("Do() string")}, refusal: "from int64 to string",
		},
		"a callback's type changes": {
			versions: []string{method("Do(func(int))"), method("Do(func(bool))")}, refusal: "from int64 to bool",
		},
		"a removed method comes back": {
			versions: []string{method("Do(int); Other()"), method("Other()"), method("Other(); More()"), method("Do(bool); Other()")}, refusal: "API.Do was removed",
		},
		"a new name clashes with an old one": {versions: []string{record("URL int"), record("Url, URL int")}, refusal: "could both be field 1"},
		"two types become one": {
			versions: []string{method("Do(R, S)") + "type R struct{ A, B int }; type S struct{ B, A int }", method("Do(R, R)") + "type R struct{ A, B int }"},
			refusal:  "takes the place of both R and S",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := newPackage(t, "")
			var before, contract string
			var err error
			for _, version := range test.versions {
				check(t, err)
				setSource(t, config, version)
				before = contract
				contract, err = run(t, config)
			}
			if test.refusal != "" {
				wantError(t, err, test.refusal)
				if after := read(t, filepath.Join(config.Dir, "apiplugin", "api.proto")); after != before {
					t.Errorf("the .proto changed after an error:\n%s", after)
				}
				return
			}
			check(t, err)
			for _, part := range test.want {
				if !strings.Contains(contract, part) {
					t.Errorf("the .proto lacks %q:\n%s", part, contract)
				}
			}
			if again, err := run(t, config); err != nil || again != contract {
				t.Errorf("another run gave the error %v and:\n%s\nwant the same .proto:\n%s", err, again, contract)
			}
		})
	}
}

func TestNewVersion(t *testing.T) {
	t.Parallel()
	config := newPackage(t, record("A, B int"))
	_, err := run(t, config)
	check(t, err)
	setSource(t, config, record("B string"))
	for _, config.ProtoPackage = range []string{"acme.api.v2", ""} {
		contract, err := run(t, config)
		if err != nil || !strings.Contains(contract, "package acme.api.v2;") || !strings.Contains(contract, "message R {\n  string b = 1;") {
			t.Errorf("with --proto-package %q, the error is %v, and the .proto is not a new acme.api.v2:\n%s", config.ProtoPackage, err, contract)
		}
	}
	if code := read(t, filepath.Join(config.Dir, "apiplugin", "api_goplugin.go")); !strings.Contains(code, "Version:     2,") || !strings.Contains(code, `CookieValue: "acme.api"`) {
		t.Errorf("the handshake is not version 2 of acme.api:\n%s", code)
	}
}

func TestInterfaceIsNotDropped(t *testing.T) {
	t.Parallel()
	config := newPackage(t, simple+"type Other interface{ Do() }")
	_, err := run(t, config)
	check(t, err)
	config.Types = []string{"Other"}
	_, err = run(t, config)
	wantError(t, err, "has service API, which released plugins serve")

	check(t, os.RemoveAll(filepath.Join(config.Dir, "apiplugin")))
	_, err = run(t, config)
	check(t, err)
}

func TestReplacedFieldIsRefusedUntilItIsReserved(t *testing.T) {
	t.Parallel()
	config := newPackage(t, record("Name string; Size int"))
	contract, err := run(t, config)
	check(t, err)
	setSource(t, config, record("Title string; Size int"))
	_, err = run(t, config)
	wantError(t, err, "api.go:3:16: R.Title is new and name is gone")
	wantError(t, err, `rename name to title if they are, and otherwise replace that line with "reserved 1;"`)

	write(t, filepath.Join(config.Dir, "apiplugin", "api.proto"), strings.Replace(contract, "string name = 1;", "reserved 1;", 1))
	if contract, err = run(t, config); err != nil || !strings.Contains(contract, "reserved 1;\n  string title = 3;") {
		t.Errorf("after the advised edit, the error is %v, and title is not field 3:\n%s", err, contract)
	}
}

func TestFieldRenamedInBothFilesKeepsItsNumber(t *testing.T) {
	t.Parallel()
	config := newPackage(t, record("Name string; Size int"))
	contract, err := run(t, config)
	check(t, err)
	write(t, filepath.Join(config.Dir, "apiplugin", "api.proto"), strings.Replace(contract, "string name", "string title", 1))
	setSource(t, config, record("Title string; Size int"))
	if contract, err = run(t, config); err != nil || !strings.Contains(contract, "message R {\n  string title = 1;") {
		t.Errorf("the error is %v, and title is not field 1:\n%s", err, contract)
	}
}

func TestAdviceDoesNotGuessAmongSeveralRenames(t *testing.T) {
	t.Parallel()
	config := newPackage(t, method("Do(from, to string) error"))
	contract, err := run(t, config)
	check(t, err)
	for _, params := range []string{"end", "from, end, more", "end, start"} {
		setSource(t, config, method("Do("+params+" string) error"))
		_, err = run(t, config)
		wantError(t, err, "parameter end is new, and wrap cannot tell which field it was")
		wantError(t, err, "to = 2 at ")
		if strings.Contains(err.Error(), "rename ") {
			t.Errorf("for (%s), the advice pairs two names: %v", params, err)
		}
	}
	wantError(t, err, "from = 1 at ")

	renamed := strings.NewReplacer("string from", "string start", "string to", "string end").Replace(contract)
	write(t, filepath.Join(config.Dir, "apiplugin", "api.proto"), renamed)
	contract, err = run(t, config)
	if err != nil || !strings.Contains(contract, "string end = 2;\n  string start = 1;") {
		t.Errorf("after the advised edit, the error is %v, and the numbers are not kept:\n%s", err, contract)
	}
}
