package gen

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen/model"
)

// protoFile returns a proto3 file that has a message M, and whatever the text
// format in rest adds.
func protoFile(t testing.TB, name, pkg, goPackage, rest string) *descriptorpb.FileDescriptorProto {
	t.Helper()
	file := new(descriptorpb.FileDescriptorProto)
	if err := prototext.Unmarshal([]byte(rest), file); err != nil {
		t.Fatal(err)
	}
	proto.Merge(file, &descriptorpb.FileDescriptorProto{
		Name:    &name,
		Package: &pkg,
		Syntax:  new("proto3"),
		Options: &descriptorpb.FileOptions{GoPackage: &goPackage},
	})
	if len(file.GetMessageType()) == 0 {
		file.MessageType = []*descriptorpb.DescriptorProto{{Name: new("M")}}
	}
	return file
}

// serviceText returns the text format of a service whose RPCs take and return M.
func serviceText(name string, rpcs ...string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "service { name: %q", name)
	for _, rpc := range rpcs {
		fmt.Fprintf(&text, ` method { name: %q input_type: "M" output_type: "M" }`, rpc)
	}
	return text.String() + " } "
}

// newRequest asks for all of files.
func newRequest(parameter string, files ...*descriptorpb.FileDescriptorProto) *pluginpb.CodeGeneratorRequest {
	req := &pluginpb.CodeGeneratorRequest{Parameter: &parameter, ProtoFile: files}
	for _, file := range files {
		req.FileToGenerate = append(req.FileToGenerate, file.GetName())
	}
	return req
}

// mustGenerate returns the contents of the output by name.
func mustGenerate(t *testing.T, req *pluginpb.CodeGeneratorRequest) map[string]string {
	t.Helper()
	resp := Generate(req)
	if resp.Error != nil {
		t.Fatal(resp.GetError())
	}
	files := make(map[string]string)
	for _, file := range resp.GetFile() {
		files[file.GetName()] = file.GetContent()
	}
	return files
}

// mustModel returns the model of the first service that req asks for.
func mustModel(t *testing.T, req *pluginpb.CodeGeneratorRequest) *model.Service {
	t.Helper()
	params, err := parseParams(req)
	if err != nil {
		t.Fatal(err)
	}
	files, err := model.Link(req)
	if err != nil {
		t.Fatal(err)
	}
	var reporter model.Reporter
	services := model.Services(&reporter, files[0], params.defaults)
	if err := reporter.Err(); err != nil {
		t.Fatal(err)
	}
	return services[0]
}

// onlyFile returns the contents of the one file that req generates.
func onlyFile(t *testing.T, req *pluginpb.CodeGeneratorRequest) string {
	t.Helper()
	contents := slices.Collect(maps.Values(mustGenerate(t, req)))
	if len(contents) != 1 {
		t.Fatalf("got %d files, want 1", len(contents))
	}
	return contents[0]
}

// submatches returns what the first group of pattern matches, each time that it does.
func submatches(pattern, text string) []string {
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}
