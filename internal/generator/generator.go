// Package generator turns a CodeGeneratorRequest into plugin code.
//
// It works in stages: it parses the parameters, places each output file in a
// Go package, builds a model in which every name and default is decided, and
// renders the model with the templates. It never imports package goplugin.
package generator

import (
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"
)

// Generate answers req. The response holds either every file or an error.
func Generate(req *pluginpb.CodeGeneratorRequest) *pluginpb.CodeGeneratorResponse {
	// A response with an error needs the features too. Without them, protoc complains of their absence and hides the error.
	resp := &pluginpb.CodeGeneratorResponse{
		SupportedFeatures: proto.Uint64(uint64(
			pluginpb.CodeGeneratorResponse_FEATURE_PROTO3_OPTIONAL |
				pluginpb.CodeGeneratorResponse_FEATURE_SUPPORTS_EDITIONS)),
		MinimumEdition: proto.Int32(int32(descriptorpb.Edition_EDITION_PROTO2)),
		MaximumEdition: proto.Int32(int32(descriptorpb.Edition_EDITION_2024)),
	}
	files, err := generate(req)
	if err != nil {
		resp.Error = proto.String(err.Error())
		return resp
	}
	resp.File = files
	return resp
}

func generate(req *pluginpb.CodeGeneratorRequest) ([]*pluginpb.CodeGeneratorResponse_File, error) {
	params, err := parseParams(req.GetParameter())
	if err != nil {
		return nil, err
	}
	plugin, err := protogen.Options{}.New(&pluginpb.CodeGeneratorRequest{
		Parameter:             &params.text,
		FileToGenerate:        req.GetFileToGenerate(),
		ProtoFile:             req.GetProtoFile(),
		SourceFileDescriptors: req.GetSourceFileDescriptors(),
		CompilerVersion:       req.GetCompilerVersion(),
	})
	if err != nil {
		return nil, err
	}
	files, err := buildModel(plugin, params)
	if err != nil {
		return nil, err
	}
	contents, err := render(files)
	if err != nil {
		return nil, err
	}
	if params.annotateCode {
		return annotate(plugin, files, contents)
	}
	// The response is built here, because protogen would parse and print each file once more, to no effect.
	out := make([]*pluginpb.CodeGeneratorResponse_File, len(files))
	for i, f := range files {
		name, _ := params.trimModule(f.path)
		out[i] = &pluginpb.CodeGeneratorResponse_File{Name: &name, Content: proto.String(string(contents[i]))}
	}
	return out, nil
}
