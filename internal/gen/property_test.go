package gen

import (
	"flag"
	"fmt"
	"go/ast"
	"go/build"
	"go/build/constraint"
	"go/format"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"
	"pgregory.net/rapid"

	"github.com/goplugin/goplugin/gopluginpb"
)

// The pools are small, so that names meet often.
var (
	hostileNames = []string{
		"Foo", "foo", "Foo_", "_foo", "XFoo", "foo_bar", "FooBar", "FooSpec", "foo_spec", "Foo_Spec", "ServeFoo", "LaunchFoo",
		"BindFoo", "DispenseFoo", "UnimplementedFoo", "FooClient", "FooServer", "RemoteFoo", "remoteFoo", "FooGRPCPlugin",
		"FooHandshakeConfig", "Foo_builder", "Foo_name", "Foo_Foo", "Spec", "Serve", "type", "func", "error", "Error", "string",
		"any", "nil", "init", "main", "_", "client", "Close", "Impl", "ReadByte", "context", "goplugin",
	}
	hostilePackages = []string{
		"context", "time", "grpc", "goplugin", "plugin", "errors", "c", "ctx", "req", "recv", "send", "client", "impl", "opts",
		"path", "conn", "server", "p", "error", "string", "any", "nil", "type", "init", "types", "types2", "Foo", "remoteFoo", "a-b", "3d",
	}
	hostileFiles = []string{"a", "A", "a.b", "a_b", "a b", "a_goplugin", "a_test", "a\n+build x", `a"b`, "é"}
	hostileText  = []string{
		"\n", "\n", "\n\n", " ", "   ", "\t", "\r", "go:build x", "go:generate x", "+build x", "line a.go:1", "export F", "//", "/*", "*/", "* ",
		"- item", "1. item", "# Heading", "Heading", "[link]: https://example.com", "``", `"`, `\`, "{", "}", "{{.}}", "%s",
		"\x00", "\xff", "\uFEFF", "\u00a0", "\u2028", "Deprecated: ", "Some text.",
	}
)

// TestAnyInputTypeChecks is seeded. To search further, pass -rapid.seed=N and
// -rapid.checks=N.
func TestAnyInputTypeChecks(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	checker := newTypeChecker(t)
	rapid.Check(t, func(t *rapid.T) {
		req := drawRequest(t)
		messages := generateMessages(t, req)
		if _, err := checker.check(messages); err != nil {
			t.Skip("protoc-gen-go cannot handle these names either")
		}
		resp := Generate(req)
		if resp.Error != nil {
			t.Fatal(resp.GetError())
		}
		syntax, err := checker.check(slices.Concat(messages, resp.GetFile()))
		if err != nil {
			t.Fatalf("%v\n%s", err, resp)
		}
		for _, file := range resp.GetFile() {
			checkSource(t, file, syntax[file.GetName()])
		}

		slices.Reverse(req.FileToGenerate)
		if again := Generate(req); !proto.Equal(again, resp) {
			t.Fatalf("the order of the files changed the output:\n%s\n%s", resp, again)
		}
	})
}

var directivePattern = regexp.MustCompile(`^//(\S|\s*go:[a-z])`)

func checkSource(t *rapid.T, file *pluginpb.CodeGeneratorResponse_File, syntax *ast.File) {
	// With no operating system, any constraint in the file's name or text leaves it out.
	nowhere := build.Context{OpenFile: func(string) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(file.GetContent())), nil
	}}
	if built, err := nowhere.MatchFile("", path.Base(file.GetName())); err != nil || !built || !ast.IsGenerated(syntax) {
		t.Fatalf("Go would leave out %s, or not see that it is generated", file.GetName())
	}
	if formatted, err := format.Source([]byte(file.GetContent())); err != nil || string(formatted) != file.GetContent() {
		t.Fatalf("gofmt would change (%v)\n%s\nto\n%s", err, file.GetContent(), formatted)
	}
	for _, group := range syntax.Comments {
		for _, c := range group.List {
			if directivePattern.MatchString(c.Text) || constraint.IsPlusBuild(c.Text) {
				t.Fatalf("%q is a directive", c.Text)
			}
		}
	}
}

// generateMessages runs protoc-gen-go.
func generateMessages(t *rapid.T, req *pluginpb.CodeGeneratorRequest) []*pluginpb.CodeGeneratorResponse_File {
	req = proto.CloneOf(req)
	for _, file := range req.GetProtoFile() {
		file.SourceCodeInfo = nil // It would copy the hostile comments.
	}
	plugin, err := protogen.Options{}.New(req)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range plugin.Files {
		gengo.GenerateFile(plugin, file)
	}
	resp := plugin.Response()
	if resp.Error != nil {
		t.Skip("protoc-gen-go cannot handle these names either")
	}
	return resp.GetFile()
}

func drawRequest(t *rapid.T) *pluginpb.CodeGeneratorRequest {
	var (
		files     []*descriptorpb.FileDescriptorProto
		messages  []string
		goPackage string
	)
	stems := rapid.SliceOfNDistinct(rapid.SampledFrom(hostileFiles), 1, 4, rapid.ID).Draw(t, "files")
	for i, stem := range stems {
		// Files of one Go package are adjacent, or the packages would be a cycle.
		if i == 0 || rapid.Bool().Draw(t, "new package") {
			goPackage = fmt.Sprintf("example.com/p%d/%s", i, rapid.SampledFrom(hostilePackages).Draw(t, "package"))
		}
		file := &descriptorpb.FileDescriptorProto{
			Name:           new(stem + ".proto"),
			Package:        new(fmt.Sprint("p", i)),
			Syntax:         new("proto3"),
			Options:        &descriptorpb.FileOptions{GoPackage: new(goPackage)},
			SourceCodeInfo: new(descriptorpb.SourceCodeInfo),
		}
		for j, earlier := range files {
			file.Dependency = append(file.Dependency, earlier.GetName())
			if rapid.IntRange(0, 4).Draw(t, "public") == 4 {
				file.PublicDependency = append(file.PublicDependency, int32(j))
			}
		}
		names := drawNames(t, 2, 6)
		split := rapid.IntRange(1, min(2, len(names)-1)).Draw(t, "messages")
		for _, name := range names[:split] {
			file.MessageType = append(file.MessageType, drawMessage(t, name))
			messages = append(messages, "."+file.GetPackage()+"."+name)
		}
		for _, name := range names[split:] {
			drawService(t, file, name, messages)
		}
		files = append(files, file)
	}
	return newRequest(strings.Join([]string{
		rapid.SampledFrom([]string{"", "package_suffix=", "package_suffix=2", "out_package=example.com/out/context"}).Draw(t, "layout"),
		rapid.SampledFrom([]string{"", "hashicorp_adapter", "preset=terraform,protocol_version=6"}).Draw(t, "extra"),
		rapid.SampledFrom([]string{"", "default_api_level=API_OPAQUE"}).Draw(t, "API"),
	}, ","), files...)
}

func drawMessage(t *rapid.T, name string) *descriptorpb.DescriptorProto {
	message := &descriptorpb.DescriptorProto{Name: &name}
	switch rapid.IntRange(0, 3).Draw(t, "member") {
	case 1:
		message.NestedType = []*descriptorpb.DescriptorProto{{Name: new("Foo")}}
	case 2:
		message.EnumType = []*descriptorpb.EnumDescriptorProto{{
			Name: new("Kind"), Value: []*descriptorpb.EnumValueDescriptorProto{{Name: new("Spec"), Number: new(int32(0))}},
		}}
	case 3:
		message.OneofDecl = []*descriptorpb.OneofDescriptorProto{{Name: new("kind")}}
		message.Field = []*descriptorpb.FieldDescriptorProto{{
			Name: new("spec"), Number: new(int32(1)), OneofIndex: new(int32(0)),
			Label: descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL.Enum(), Type: descriptorpb.FieldDescriptorProto_TYPE_BOOL.Enum(),
		}}
	}
	return message
}

func drawService(t *rapid.T, file *descriptorpb.FileDescriptorProto, name string, messages []string) {
	index := int32(len(file.GetService()))
	service := &descriptorpb.ServiceDescriptorProto{
		Name: &name, Options: &descriptorpb.ServiceOptions{Deprecated: new(rapid.Bool().Draw(t, "deprecated"))},
	}
	printable := strings.FieldsFunc(strings.ToValidUTF8(drawText(t), ""), func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' })
	if cookie := "<" + strings.Join(printable, "") + ">"; len(printable) > 0 {
		proto.SetExtension(service.GetOptions(), gopluginpb.E_Service, &gopluginpb.ServiceOptions{CookieValue: &cookie})
	}
	addComment(file, drawText(t), 6, index)
	for i, name := range drawNames(t, 0, 4) {
		rpc := &descriptorpb.MethodDescriptorProto{
			Name:            &name,
			InputType:       new(rapid.SampledFrom(messages).Draw(t, "input")),
			OutputType:      new(rapid.SampledFrom(messages).Draw(t, "output")),
			ClientStreaming: new(rapid.Bool().Draw(t, "client stream")),
			ServerStreaming: new(rapid.Bool().Draw(t, "server stream")),
			Options:         new(descriptorpb.MethodOptions),
		}
		if rapid.Bool().Draw(t, "timeout") {
			proto.SetExtension(rpc.GetOptions(), gopluginpb.E_Method, &gopluginpb.MethodOptions{Timeout: new("1.5s")})
		}
		addComment(file, drawText(t), 6, index, 2, int32(i))
		service.Method = append(service.Method, rpc)
	}
	file.Service = append(file.Service, service)
}

func drawNames(t *rapid.T, least, most int) []string {
	return rapid.SliceOfNDistinct(rapid.SampledFrom(hostileNames), least, most, rapid.ID).Draw(t, "names")
}

func drawText(t *rapid.T) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(hostileText), 0, 16).Draw(t, "text"), "")
}
