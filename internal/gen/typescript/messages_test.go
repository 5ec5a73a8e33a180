package typescript

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// declaration matches an export of protoc-gen-es, with the line of its comment that names what it is for.
var declaration = regexp.MustCompile(`(?:Describes the|@generated from) (?:message|enum|service) ([\w.]*\w)\.?\n(?: \*.*\n)+export (type|enum|const) ([\w$]+)`)

func TestNamesAreThoseOfProtocGenES(t *testing.T) {
	req := &pluginpb.CodeGeneratorRequest{Parameter: new("target=ts")}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 60 {
		req.ProtoFile = append(req.ProtoFile, clashingFile(random, i))
	}
	words := &descriptorpb.FileDescriptorProto{Name: new("words.proto")}
	for _, word := range slices.Concat(escapedWords, strings.Fields("Promise any as async await never symbol type undefined unknown")) {
		words.MessageType = append(words.MessageType, &descriptorpb.DescriptorProto{Name: &word})
	}
	req.ProtoFile = append(req.ProtoFile, words)
	for _, file := range req.GetProtoFile() {
		req.FileToGenerate = append(req.FileToGenerate, file.GetName())
	}
	files, err := model.Link(req)
	if err != nil {
		t.Fatal(err)
	}
	written := runProtocGenES(t, req)
	for _, file := range files {
		want := exports{types: make(map[protoreflect.FullName]string), descriptors: make(map[protoreflect.FullName]string)}
		for _, match := range declaration.FindAllStringSubmatch(written[stem(file)+"_pb.ts"], -1) {
			names := want.types
			if match[2] == "const" {
				names = want.descriptors
			}
			names[protoreflect.FullName(match[1])] = match[3]
		}
		if got := exportsOf(file); !maps.Equal(got.types, want.types) || !maps.Equal(got.descriptors, want.descriptors) {
			t.Errorf("for %s we predict\n%v\nbut protoc-gen-es writes\n%v", file.Path(), got, want)
		}
	}
}

func TestWellKnownFilesAreThoseOfProtocGenES(t *testing.T) {
	dir := t.TempDir()
	testtool.TypeScriptProject(t, dir)
	want := strings.Fields(testtool.Run(t, dir, testtool.Node(t), "--print",
		`Object.keys(require("@bufbuild/protobuf/codegenv2").wktPublicImportPaths).sort().join(" ")`))
	var got []string
	for _, name := range wellKnownFiles {
		got = append(got, "google/protobuf/"+name+".proto")
	}
	if !slices.Equal(got, want) {
		t.Errorf("we take these files to be well known:\n%q\nbut @bufbuild/protobuf has\n%q", got, want)
	}
}

// clashingFile draws its names from a small pool, so that they often meet once they are flattened.
func clashingFile(random *rand.Rand, n int) *descriptorpb.FileDescriptorProto {
	file := &descriptorpb.FileDescriptorProto{Name: new(fmt.Sprintf("a-%d.v1.proto", n)), Package: new(fmt.Sprint("p", n))}
	pool := []string{"A", "A_A", "A_A_A", "ASchema", "A_ASchema", "ASchemaSchema", "class", "classSchema", fmt.Sprintf("file_a_%d_v1", n)}
	var fill func(depth int) *descriptorpb.DescriptorProto
	fill = func(depth int) *descriptorpb.DescriptorProto {
		parent := new(descriptorpb.DescriptorProto)
		for _, i := range random.Perm(len(pool))[:len(pool)-3*depth] {
			switch kind := random.IntN(4); {
			case kind == 0:
				value := &descriptorpb.EnumValueDescriptorProto{Name: new(fmt.Sprint("VALUE", i)), Number: new(int32(0))}
				parent.EnumType = append(parent.EnumType, &descriptorpb.EnumDescriptorProto{Name: &pool[i], Value: []*descriptorpb.EnumValueDescriptorProto{value}})
			case kind == 1 && depth == 0:
				file.Service = append(file.Service, &descriptorpb.ServiceDescriptorProto{Name: &pool[i]})
			case kind == 2:
				message := fill(depth + 1)
				message.Name = &pool[i]
				parent.NestedType = append(parent.NestedType, message)
			}
		}
		return parent
	}
	top := fill(0)
	file.MessageType, file.EnumType = top.GetNestedType(), top.GetEnumType()
	return file
}

func runProtocGenES(t *testing.T, req *pluginpb.CodeGeneratorRequest) map[string]string {
	t.Helper()
	in, err := proto.Marshal(req)
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(testtool.ProtocGenES(t))
	cmd.Stdin, cmd.Stderr = bytes.NewReader(in), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("protoc-gen-es: %v", err)
	}
	resp := new(pluginpb.CodeGeneratorResponse)
	if err := proto.Unmarshal(out, resp); err != nil || resp.Error != nil {
		t.Fatalf("protoc-gen-es: %v %s", err, resp.GetError())
	}
	written := make(map[string]string)
	for _, file := range resp.GetFile() {
		written[file.GetName()] = file.GetContent()
	}
	return written
}
