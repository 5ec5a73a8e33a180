// Package gen turns a CodeGeneratorRequest into plugin code.
//
// It parses the parameters, and hands the request to the back end of one
// language. Each back end takes its services from package model, decides the
// names in its language, and renders them with the templates.
package gen

import (
	"io/fs"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen/python"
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

// Warnings returns what will go wrong if the output for req is used, though it can be generated.
// workDir is the directory in which the compiler runs.
func Warnings(req *pluginpb.CodeGeneratorRequest, workDir fs.FS) []string {
	params, err := parseParams(req)
	if err != nil || params.lang != langPython {
		return nil
	}
	var protos []string
	for _, file := range req.GetProtoFile() {
		protos = append(protos, file.GetName())
	}
	return python.Clashes(protos, workDir)
}

func generate(req *pluginpb.CodeGeneratorRequest) ([]*pluginpb.CodeGeneratorResponse_File, error) {
	params, err := parseParams(req)
	if err != nil {
		return nil, err
	}
	req = &pluginpb.CodeGeneratorRequest{
		Parameter:             &params.text,
		FileToGenerate:        req.GetFileToGenerate(),
		ProtoFile:             req.GetProtoFile(),
		SourceFileDescriptors: req.GetSourceFileDescriptors(),
		CompilerVersion:       req.GetCompilerVersion(),
	}
	return params.runBackEnd(req)
}
