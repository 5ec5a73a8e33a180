package generator

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/descriptorpb"
)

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
			var got []string
			for _, s := range mustModel(t, newRequest(c.parameter, file))[0].services {
				got = append(got, s.Name)
				if renamed := strings.HasSuffix(s.Name, "_") && s.Name != s.proto.GoName; renamed != strings.Contains(s.Notes, "is taken by") {
					t.Errorf("%s has the note %q, want a note about the clash if and only if it was renamed", s.Name, s.Notes)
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
		for i, m := range mustModel(t, newRequest("", file))[0].services[0].Methods {
			if m.WireName != order[i] || m.Name != want[order[i]] {
				t.Errorf("%s is %s on the wire and %s in Go, want %s", order[i], m.WireName, m.Name, want[order[i]])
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
	got := mustModel(t, req)
	if len(got) != 1 || got[0].services[0].Name != "LaunchFoo_" {
		t.Errorf("got %d files and the service %s, want 1 and LaunchFoo_", len(got), got[0].services[0].Name)
	}
}

func TestServiceYieldsToAnImportOfProtocGenGo(t *testing.T) {
	got := mustModel(t, newRequest("package_suffix=",
		protoFile(t, "a.proto", "a", "example.com/Store", ""),
		protoFile(t, "b.proto", "b", "example.com/b", `dependency: "a.proto"`+serviceText("Store")),
	))
	if name := got[0].services[0].Name; name != "Store_" {
		t.Errorf("got %s, want Store_", name)
	}
}
