package gen

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/descriptorpb"
)

func TestLanguageErrors(t *testing.T) {
	for parameter, want := range map[string]string{
		"lang=ts":                              `parameter lang="ts": use "go", "typescript" or "python"`,
		"lang":                                 `use "go", "typescript" or "python"`,
		"lang=go,lang=python":                  "run the generator once for each language",
		"paths=source_relative,lang=python":    "parameter paths is for lang=go, not lang=python: remove it; the output lies beside the messages",
		"lang=typescript,Ma.proto=x.io/a":      "parameter Ma.proto is for lang=go, not lang=typescript: remove it",
		"lang=python,hashicorp_adapter":        "parameter hashicorp_adapter is for lang=go",
		"lang=python,import_extension=js":      "parameter import_extension is for lang=typescript, not lang=python",
		"import_extension=js":                  "parameter import_extension is for lang=typescript, not lang=go",
		"lang=typescript,import_extension=mjs": `use "js", "ts" or "none"`,
		"lang=typescript,preset=pulumi":        "lang=typescript cannot speak that launch protocol: remove the preset, or write the plugin in Go",
		"lang=python,preset=pulumi":            "lang=python cannot speak that launch protocol",
		"lang=python,preset=terraform":         "a.proto: service S: preset=terraform takes the version from a package named like tfplugin6",
	} {
		t.Run(parameter, func(t *testing.T) {
			checkError(t, newRequest(parameter, protoFile(t, "a.proto", "a", "", serviceText("S", "Get"))), want)
		})
	}
}

func TestGoIsTheDefaultLanguage(t *testing.T) {
	file := protoFile(t, "a.proto", "a", "x.io/a", serviceText("S", "Get"))
	if got, want := mustGenerate(t, newRequest("lang=go", file)), mustGenerate(t, newRequest("", file)); !maps.Equal(got, want) {
		t.Errorf("lang=go generates\n%v\nbut no parameter generates\n%v", got, want)
	}
}

func TestBadNameOptions(t *testing.T) {
	service := func(option string) string {
		return `service { name: "S" options { [goplugin.v1.service] { ` + option + ` } } }`
	}
	method := func(option string) string {
		return `service { name: "S" method { name: "Get" input_type: "M" output_type: "M" options { [goplugin.v1.method] { ` + option + ` } } } }`
	}
	for _, c := range []struct{ lang, rest, want string }{
		{"typescript", service(`typescript_name: "store"`), `typescript_name = "store": use a TypeScript type name`},
		{"typescript", service(`typescript_name: "Promise"`), "Promise is taken by TypeScript: choose another name"},
		{"typescript", method(`typescript_name: "a-b"`), "use a TypeScript method name"},
		{"typescript", method(`typescript_name: "then"`), "then is taken by TypeScript"},
		{"python", service(`python_name: ""`), "use a Python class name"},
		{"python", method(`python_name: "_client"`), "use a public Python method name"},
		{"python", method(`python_name: "import"`), "import is taken by Python"},
		{"python", method(`timeout: "5"`), "use a positive duration"},
	} {
		t.Run(c.want, func(t *testing.T) {
			checkError(t, newRequest("lang="+c.lang, protoFile(t, "a.proto", "a", "", c.rest)), c.want)
		})
	}
}

func TestPathsInOtherLanguages(t *testing.T) {
	for proto, want := range map[string][2]string{
		"a.proto":            {"a_goplugin.ts", "a_goplugin.py"},
		"a-b/c-d.v1.proto":   {"a-b/c-d.v1_goplugin.ts", "a_b/c_d/v1_goplugin.py"},
		"a.protodevel":       {"a.protodevel_goplugin.ts", "a_goplugin.py"},
		"3d/my file.proto":   {"3d/my file_goplugin.ts", "3d/my file_goplugin.py"},
		"a.proto/b.proto.in": {"a.proto/b.proto.in_goplugin.ts", "a/proto/b/proto/in_goplugin.py"},
	} {
		for i, lang := range []string{"typescript", "python"} {
			skipped := protoFile(t, "b.proto", "b", "", `service { name: "S" options { [goplugin.v1.service] { skip: true } } }`)
			files := mustGenerate(t, newRequest("lang="+lang, protoFile(t, proto, "a", "", serviceText("S", "Get")), skipped))
			if got := slices.Collect(maps.Keys(files)); !slices.Equal(got, want[i:i+1]) {
				t.Errorf("%s gives %q in %s, want only %s", proto, got, lang, want[i])
			}
		}
	}
	checkError(t, newRequest("lang=python", protoFile(t, "a-b.proto", "a", "", serviceText("S")), protoFile(t, "a_b.proto", "b", "", serviceText("S"))),
		"a_b.proto: its output a_b_goplugin.py is also that of a-b.proto")
}

func TestTypeScriptImports(t *testing.T) {
	const empty = "google/protobuf/empty.proto"
	for _, c := range []struct {
		importer, imported, parameter string
		requested                     bool
		want                          string
	}{
		{importer: "a.proto", imported: "b.proto", want: "./b_pb.js"},
		{importer: "a.proto", imported: "x/b.proto", parameter: "import_extension=ts", want: "./x/b_pb.ts"},
		{importer: "x/y/a.proto", imported: "b.proto", parameter: "import_extension=none", want: "../../b_pb"},
		{importer: "x/y/a.proto", imported: "x/yz/b.proto", parameter: "import_extension=.js", want: "../yz/b_pb.js"},
		{importer: "x/a.proto", imported: empty, want: "@bufbuild/protobuf/wkt"},
		{importer: "x/a.proto", imported: empty, requested: true, want: "../google/protobuf/empty_pb.js"},
		{importer: "x/a.proto", imported: "google/protobuf/other.proto", want: "../google/protobuf/other_pb.js"},
	} {
		files := []*descriptorpb.FileDescriptorProto{
			protoFile(t, c.imported, "b", "", `message_type { name: "N" }`),
			protoFile(t, c.importer, "a", "", `dependency: "`+c.imported+`" `+strings.ReplaceAll(serviceText("S", "Get"), `"M"`, `".b.N"`)),
		}
		req := newRequest("lang=typescript,"+c.parameter, files...)
		if !c.requested {
			req.FileToGenerate = []string{c.importer}
		}
		if got := submatches(`import type \{ N, NSchema \} from "(.*)";`, onlyFile(t, req)); !slices.Equal(got, []string{c.want}) {
			t.Errorf("%+v: the message is imported from %q", c, got)
		}
	}
}
