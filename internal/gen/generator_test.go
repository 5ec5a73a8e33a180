package gen

import (
	"fmt"
	"go/format"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func checkError(t *testing.T, req *pluginpb.CodeGeneratorRequest, wants ...string) {
	t.Helper()
	resp := Generate(req)
	for _, want := range wants {
		if !strings.Contains(resp.GetError(), want) {
			t.Errorf("the error lacks %q:\n%s", want, resp.GetError())
		}
	}
	if len(resp.GetFile()) > 0 || resp.GetMaximumEdition() == 0 {
		t.Errorf("an error must come with the supported features and no file, got %v", resp)
	}
}

func TestParameterErrors(t *testing.T) {
	for parameter, want := range map[string]string{
		"pakage_suffix=x":                      `unknown parameter "pakage_suffix"; the valid ones are:` + "\n  lang=",
		"=x":                                   `unknown parameter ""`,
		"paths=relative":                       `use "import" or "source_relative"`,
		"paths=source_relative,module=x.io":    "cannot use module= with paths=source_relative",
		"default_api_level=open":               `want "API_OPEN"`,
		"hashicorp_adapter=yes":                `parameter hashicorp_adapter="yes": use "true", "false" or no value`,
		"package_suffix=a/b":                   "only ASCII letters, digits and underscores",
		"out_package=./out":                    "use a full Go import path",
		"out_package=x.io/out;func":            "put a Go package name after the semicolon",
		"out_package=x.io/out,package_suffix=": "both name the output package",
		"cookie_key=":                          "it names an environment variable",
		"cookie_key=PLUGIN_CLIENT_CERT":        "already uses that variable",
		"cookie_value=":                        "not empty",
		"protocol_version=-1":                  "from 0 to 2147483647",
		"protocol_version=v2":                  "from 0 to 2147483647",
		"preset=tofu":                          `use "pulumi" or "terraform"`,
		"preset=terraform":                     `a.proto: service S: preset=terraform takes the version from a package named like tfplugin6, not "a": set protocol_version`,
		"preset=pulumi,cookie_key=K":           "parameter cookie_key: the protocol of preset=pulumi has no cookie",
		"preset=pulumi,hashicorp_adapter":      "cannot speak the protocol of preset=pulumi",
		"module=y.io":                          "is outside module=y.io: set out_package",
	} {
		t.Run(parameter, func(t *testing.T) {
			checkError(t, newRequest(parameter, protoFile(t, "a.proto", "a", "x.io/a", serviceText("S", "Get"))), want)
		})
	}
}

func TestInputErrors(t *testing.T) {
	service := serviceText("S", "Get")
	for _, c := range []struct {
		name, parameter, pkg, goPackage, rest string
		wants                                 []string
	}{
		{name: "no go_package", wants: []string{"unable to determine Go import path", "go_package"}},
		{name: "relative", goPackage: "./;pb", wants: []string{"not a full Go import path", "Ma.proto=", "empty package_suffix"}},
		{name: "main", goPackage: "x.io/a;main", wants: []string{"package main", "empty package_suffix"}},
		{
			name: "internal", parameter: "out_package=y.io/out", goPackage: "x.io/internal/a",
			wants: []string{"may not import the internal package", "set out_package to a package under x.io/"},
		},
		{name: "huge version", pkg: "a.v99999999999", goPackage: "x.io/a", wants: []string{"too large", "set protocol_version"}},
		{
			name: "option under pulumi", parameter: "preset=pulumi", goPackage: "x.io/a", rest: `options { [goplugin.v1.file] { protocol_version: 2 } }`,
			wants: []string{"a.proto: option (goplugin.v1.file).protocol_version = 2: the protocol of preset=pulumi has no cookie and no version"},
		},
		{
			name: "unknown type", goPackage: "x.io/a", rest: `service { name: "T" method { name: "Get" input_type: "N" output_type: "N" } }`,
			wants: []string{"a.proto", "not found"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			checkError(t, newRequest(c.parameter, protoFile(t, "a.proto", c.pkg, c.goPackage, service+c.rest)), c.wants...)
		})
	}
}

func TestImportCycle(t *testing.T) {
	files := []*descriptorpb.FileDescriptorProto{
		protoFile(t, "c.proto", "c", "x.io/a/aplugin", ""),
		protoFile(t, "b.proto", "b", "x.io/b", `dependency: "c.proto"`),
		protoFile(t, "a.proto", "a", "x.io/a", `dependency: "b.proto"`+serviceText("S", "Get")),
	}
	checkError(t, newRequest("", files...), "(x.io/a/aplugin imports x.io/a imports x.io/b imports x.io/a/aplugin)", "package_suffix")
	checkError(t, newRequest("out_package=x.io/b", files...), "(x.io/b imports x.io/a imports x.io/b)", "out_package")
	mustGenerate(t, newRequest("package_suffix=rpc", files...))
}

func TestOptionFromANewerVersion(t *testing.T) {
	options := new(gopluginpb.FileOptions)
	options.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	file := protoFile(t, "a.proto", "a", "x.io/a", serviceText("S"))
	proto.SetExtension(file.GetOptions(), gopluginpb.E_File, options)
	checkError(t, newRequest("", file), "option (goplugin.v1.file) sets a field that this protoc-gen-goplugin does not know: upgrade it")
}

func TestAnnotateCode(t *testing.T) {
	const name = "a/aplugin/a_goplugin.pb.go"
	file := protoFile(t, "a.proto", "a", "x.io/a", serviceText("Store", "get"))
	files := mustGenerate(t, newRequest("annotate_code,module=x.io", file))
	if files[name] != mustGenerate(t, newRequest("module=x.io", file))[name] {
		t.Error("annotate_code changed the Go file")
	}
	info := new(descriptorpb.GeneratedCodeInfo)
	if err := prototext.Unmarshal([]byte(files[name+".meta"]), info); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, a := range info.GetAnnotation() {
		got = append(got, fmt.Sprint(files[name][a.GetBegin():a.GetEnd()], a.GetPath()))
	}
	want := []string{
		"Store[6 0]", "Get[6 0 2 0]", "StoreSpec[6 0]", "ServeStore[6 0]", "LaunchStore[6 0]",
		"BindStore[6 0]", "DispenseStore[6 0]", "UnimplementedStore[6 0]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestRunsOfBackquotesAreGofmtClean(t *testing.T) {
	file := protoFile(t, "a.proto", "a", "x.io/a", serviceText("S"))
	file.SourceCodeInfo = new(descriptorpb.SourceCodeInfo)
	addComment(file, " A "+strings.Repeat("`", 30)+"\n", 6, 0)
	content := mustGenerate(t, newRequest("", file))["x.io/a/aplugin/a_goplugin.pb.go"]
	if formatted, err := format.Source([]byte(content)); content == "" || err != nil || string(formatted) != content {
		t.Errorf("gofmt would change (%v)\n%s", err, content)
	}
}

func TestManualCoversEveryParameterAndOption(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(testtool.Root(t), "docs", "reference", "generator.md"))
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, p := range parameters {
		names = append(names, p.name)
	}
	for i, messages := 0, gopluginpb.File_goplugin_v1_options_proto.Messages(); i < messages.Len(); i++ {
		for j, fields := 0, messages.Get(i).Fields(); j < fields.Len(); j++ {
			names = append(names, string(fields.Get(j).Name()))
		}
	}
	for _, name := range names {
		if !strings.Contains(string(manual), "\n| `"+name) {
			t.Errorf("docs/reference/generator.md has no table row for %s", name)
		}
	}
}
