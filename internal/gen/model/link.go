package model

import (
	"fmt"

	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/pluginpb"
)

// Link returns the descriptors of the files that req asks for. Unlike
// protogen, which the Go back end uses, it needs no go_package.
func Link(req *pluginpb.CodeGeneratorRequest) ([]protoreflect.FileDescriptor, error) {
	registry := new(protoregistry.Files)
	// A compiler lists each file after those that it imports.
	for _, source := range req.GetProtoFile() {
		file, err := protodesc.NewFile(source, registry)
		if err == nil {
			err = registry.RegisterFile(file)
		}
		if err != nil {
			return nil, fmt.Errorf("invalid descriptor for %s: %w", source.GetName(), err)
		}
	}
	files := make([]protoreflect.FileDescriptor, len(req.GetFileToGenerate()))
	for i, path := range req.GetFileToGenerate() {
		var err error
		if files[i], err = registry.FindFileByPath(path); err != nil {
			return nil, fmt.Errorf("the request has no descriptor for %s: %w", path, err)
		}
	}
	return files, nil
}
