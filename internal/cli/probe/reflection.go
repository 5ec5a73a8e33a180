package probe

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// reflectionMethods are the versions of gRPC reflection, whose messages are the same on the wire.
var reflectionMethods = []string{
	reflectionv1.ServerReflection_ServerReflectionInfo_FullMethodName,
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
}

// reflector asks a plugin about its schema. Each question has a stream of its own,
// because closing the plugin would wait for a stream that was left open.
type reflector struct {
	ctx  context.Context
	conn grpc.ClientConnInterface
}

func (r reflector) services() ([]string, error) {
	response, err := r.ask(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_ListServices{ListServices: "*"}})
	var names []string
	for _, service := range response.GetListServicesResponse().GetService() {
		names = append(names, service.GetName())
	}
	return names, err
}

func (r reflector) filesAt(path string) ([]*descriptorpb.FileDescriptorProto, error) {
	return r.files(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_FileByFilename{FileByFilename: path}})
}

func (r reflector) filesDeclaring(name protoreflect.FullName) ([]*descriptorpb.FileDescriptorProto, error) {
	return r.files(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: string(name)}})
}

func (r reflector) filesExtending(message protoreflect.FullName, field protoreflect.FieldNumber) ([]*descriptorpb.FileDescriptorProto, error) {
	return r.files(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_FileContainingExtension{
		FileContainingExtension: &reflectionv1.ExtensionRequest{ContainingType: string(message), ExtensionNumber: int32(field)},
	}})
}

// files returns the file that was asked for, and any of its imports. If the plugin
// does not have the file, it returns none and no error.
func (r reflector) files(request *reflectionv1.ServerReflectionRequest) ([]*descriptorpb.FileDescriptorProto, error) {
	response, err := r.ask(request)
	if err != nil && status.Code(err) != codes.NotFound {
		return nil, err
	}
	var files []*descriptorpb.FileDescriptorProto
	for _, data := range response.GetFileDescriptorResponse().GetFileDescriptorProto() {
		file := new(descriptorpb.FileDescriptorProto)
		if err := proto.Unmarshal(data, file); err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

func (r reflector) ask(request *reflectionv1.ServerReflectionRequest) (*reflectionv1.ServerReflectionResponse, error) {
	for _, method := range reflectionMethods {
		response, err := r.askAt(method, request)
		if status.Code(err) == codes.Unimplemented {
			continue
		}
		if failure := response.GetErrorResponse(); failure != nil {
			return nil, status.Error(max(codes.Code(failure.GetErrorCode()), codes.Unknown), failure.GetErrorMessage())
		}
		return response, err
	}
	return nil, ErrNoReflection
}

func (r reflector) askAt(method string, request *reflectionv1.ServerReflectionRequest) (*reflectionv1.ServerReflectionResponse, error) {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	stream, err := r.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return nil, err
	}
	// After io.EOF, RecvMsg has the reason.
	if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	_ = stream.CloseSend() // It never fails.
	response := new(reflectionv1.ServerReflectionResponse)
	return response, stream.RecvMsg(response)
}
