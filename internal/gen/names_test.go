package gen

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/descriptorpb"
)

const goInterface = `(?m)^type (\w+) interface`

func TestServiceNames(t *testing.T) {
	for _, c := range []struct {
		name, parameter, rest string
		services, want        []string
	}{
		{name: "case", services: []string{"mail_room", "type", "_x"}, want: []string{"MailRoom", "Type", "XX"}},
		{name: "no clash, no rename", services: []string{"LaunchPad", "OpenAPISpec"}, want: []string{"LaunchPad", "OpenAPISpec"}},
		{name: "shorter wins", services: []string{"BindFoo", "FooSpec", "Foo"}, want: []string{"BindFoo_", "FooSpec_", "Foo"}},
		{name: "as written wins", services: []string{"foo", "Foo", "Foo_"}, want: []string{"Foo__", "Foo", "Foo_"}},
		{name: "derived names", services: []string{"FooSpec", "ServeFoo"}, want: []string{"FooSpec", "ServeFoo_"}},
		{name: "message elsewhere", rest: `message_type { name: "FooSpec" }`, services: []string{"Foo"}, want: []string{"Foo"}},
		{
			name: "message alongside", parameter: "package_suffix=", rest: `message_type { name: "FooSpec" }`,
			services: []string{"Foo"}, want: []string{"Foo_"},
		},
		{name: "gRPC alongside", parameter: "package_suffix=", services: []string{"Foo", "FooServer"}, want: []string{"Foo", "FooServer_"}},
		{
			name: "go_name wins", rest: `service { name: "Long" options { [goplugin.v1.service] { go_name: "FooSpec" } } }`,
			services: []string{"Foo"}, want: []string{"Foo_", "FooSpec"},
		},
		{
			name: "skipped takes nothing", rest: `service { name: "Foo" options { [goplugin.v1.service] { skip: true } } }`,
			services: []string{"FooSpec"}, want: []string{"FooSpec"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			var text strings.Builder
			for _, name := range c.services {
				text.WriteString(serviceText(name))
			}
			file := protoFile(t, "a.proto", "a", "example.com/a", text.String()+c.rest)
			content := onlyFile(t, newRequest(c.parameter, file))
			got := submatches(goInterface, content)
			for i, name := range got {
				renamed := strings.HasSuffix(name, "_") && name != c.services[i]
				if noted := strings.Contains(content, "It is named "+name+" because"); noted != renamed {
					t.Errorf("%s has a note about a clash: %t, want %t", name, noted, renamed)
				}
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestMethodNamesDoNotDependOnOrder(t *testing.T) {
	want := map[string]string{"GetItem": "GetItem", "getItem": "GetItem_", "get_item": "GetItem__", "ReadByte": "ReadByte_", "Close": "Close"}
	for _, order := range [][]string{
		{"get_item", "getItem", "GetItem", "ReadByte", "Close"},
		{"Close", "ReadByte", "GetItem", "getItem", "get_item"},
	} {
		file := protoFile(t, "a.proto", "a", "example.com/a", serviceText("S", order...))
		content := onlyFile(t, newRequest("", file))
		for _, rpc := range order {
			if got := submatches(`UnaryMethod\("`+rpc+`", S\.(\w+)`, content); !slices.Equal(got, []string{want[rpc]}) {
				t.Errorf("%s is %q in Go, want %s", rpc, got, want[rpc])
			}
		}
	}
}

func TestImportedFileOfTheSamePackageKeepsItsNames(t *testing.T) {
	files := []*descriptorpb.FileDescriptorProto{
		protoFile(t, "a.proto", "a", "example.com/p", serviceText("Foo")),
		protoFile(t, "b.proto", "b", "example.com/p", `dependency: "a.proto"`+serviceText("LaunchFoo")),
	}
	req := newRequest("", files...)
	req.FileToGenerate = []string{"b.proto"}
	if got := submatches(goInterface, onlyFile(t, req)); !slices.Equal(got, []string{"LaunchFoo_"}) {
		t.Errorf("got the services %q, want LaunchFoo_", got)
	}
}

func TestServiceYieldsToAnImportOfProtocGenGo(t *testing.T) {
	content := onlyFile(t, newRequest("package_suffix=",
		protoFile(t, "a.proto", "a", "example.com/Store", ""),
		protoFile(t, "b.proto", "b", "example.com/b", `dependency: "a.proto"`+serviceText("Store")),
	))
	if got := submatches(goInterface, content); !slices.Equal(got, []string{"Store_"}) {
		t.Errorf("got the services %q, want Store_", got)
	}
}
