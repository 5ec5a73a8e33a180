package generate

import (
	"slices"
	"sync"

	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"
)

// omitVersions keeps protobuf's version out of the output, where it would make fresh files look
// stale after an upgrade.
var omitVersions = sync.OnceFunc(func() { gengo.GenerateVersionMarkers = false })

// syntaxPath leads to FileDescriptorProto.syntax.
var syntaxPath = []int32{12}

// generateMessages runs protoc-gen-go. It also returns the Go name of each message.
func generateMessages(file protoreflect.FileDescriptor) (content []byte, goNames map[string]string, err error) {
	omitVersions()
	req := &pluginpb.CodeGeneratorRequest{FileToGenerate: []string{file.Path()}}
	for _, imported := range slices.Concat(listed(file.Imports()), []protoreflect.FileImport{{FileDescriptor: file}}) {
		req.ProtoFile = append(req.ProtoFile, protodesc.ToFileDescriptorProto(imported.FileDescriptor))
	}
	// protoc-gen-go would copy the comment above the syntax line, which is about the .proto alone.
	info := req.ProtoFile[len(req.ProtoFile)-1].GetSourceCodeInfo()
	info.Location = slices.DeleteFunc(info.Location,
		func(l *descriptorpb.SourceCodeInfo_Location) bool { return slices.Equal(l.GetPath(), syntaxPath) })
	plugin, err := protogen.Options{}.New(req)
	if err != nil {
		return nil, nil, err
	}
	generated := plugin.FilesByPath[file.Path()]
	goNames = map[string]string{}
	for _, m := range generated.Messages {
		goNames[string(m.Desc.Name())] = m.GoIdent.GoName
	}
	content, err = gengo.GenerateFile(plugin, generated).Content()
	return content, goNames, err
}
