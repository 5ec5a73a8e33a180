package probe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/jhump/protoreflect/v2/grpcreflect"
	"github.com/jhump/protoreflect/v2/protoresolve"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// ErrNoReflection means that a plugin cannot be asked for its schema.
var ErrNoReflection = errors.New("the plugin does not serve gRPC reflection, so its methods are unknown; " +
	"pass --descriptor-set, or register your gRPC library's reflection service in it")

// Schema is a plugin's services and messages.
type Schema struct {
	list     func() ([]protoreflect.FullName, error)
	resolver protoresolve.Resolver
	// Close ends any reflection stream, which closing the plugin would wait for.
	Close func()
}

// Reflect asks the other side for descriptors as they are needed, for as long as ctx
// lasts. It speaks either version of the reflection protocol.
func Reflect(ctx context.Context, conn grpc.ClientConnInterface) Schema {
	client := grpcreflect.NewClientAuto(ctx, conn, grpcreflect.WithAllowMissingFileDescriptors())
	return Schema{list: client.ListServices, resolver: client.AsResolver(), Close: client.Reset}
}

// Schema returns the target's files or, if it has none, reflects on the connection.
func (t Target) Schema(ctx context.Context, conn grpc.ClientConnInterface) Schema {
	if t.Files == nil {
		return Reflect(ctx, conn)
	}
	list := func() (names []protoreflect.FullName, _ error) {
		for file := range t.Files.RangeFiles {
			for i := range file.Services().Len() {
				names = append(names, file.Services().Get(i).FullName())
			}
		}
		return names, nil
	}
	return Schema{list: list, resolver: protoresolve.ResolverFromPool(t.Files), Close: func() {}}
}

// ReadDescriptorSet reads a FileDescriptorSet, or a buf image.
func ReadDescriptorSet(path string) (*protoregistry.Files, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	set := new(descriptorpb.FileDescriptorSet)
	if proto.Unmarshal(data, set) != nil || len(set.GetFile()) == 0 {
		return nil, errors.New("not a FileDescriptorSet")
	}
	return protodesc.NewFiles(set)
}

// Services lists the application's services, without those of gRPC and the plugin protocol.
func (s Schema) Services() ([]string, error) {
	all, err := s.list()
	if err != nil {
		return nil, explain("the list of services", err)
	}
	var names []string
	for _, name := range all {
		switch name {
		case "plugin.GRPCBroker", "plugin.GRPCController", "plugin.GRPCStdio", "grpc.health.v1.Health":
		default:
			if !strings.HasPrefix(string(name), "grpc.reflection.") {
				names = append(names, string(name))
			}
		}
	}
	slices.Sort(names)
	return names, nil
}

// Service returns a service by its full name.
func (s Schema) Service(name string) (protoreflect.ServiceDescriptor, error) {
	descriptor, err := s.resolver.FindDescriptorByName(protoreflect.FullName(name))
	if err != nil {
		return nil, explain(name, err)
	}
	service, ok := descriptor.(protoreflect.ServiceDescriptor)
	if !ok {
		return nil, fmt.Errorf("%s is not a service", name)
	}
	return service, nil
}

func explain(what string, err error) error {
	if status.Code(err) == codes.Unimplemented {
		return ErrNoReflection
	}
	return fmt.Errorf("read %s from the plugin's schema: %w", what, err)
}

// Decode reads a message from protobuf's JSON.
func (s Schema) Decode(descriptor protoreflect.MessageDescriptor, text []byte) (proto.Message, error) {
	message := dynamicpb.NewMessage(descriptor)
	if err := (protojson.UnmarshalOptions{Resolver: s.resolver.AsTypeResolver()}).Unmarshal(text, message); err != nil {
		fields := make([]string, descriptor.Fields().Len())
		for i := range fields {
			fields[i] = descriptor.Fields().Get(i).JSONName()
		}
		return nil, fmt.Errorf("not a %s, whose fields are %v: %w", descriptor.FullName(), fields, err)
	}
	return message, nil
}

// Encode writes a message in protobuf's JSON.
func (s Schema) Encode(message proto.Message) ([]byte, error) {
	return protojson.MarshalOptions{Resolver: s.resolver.AsTypeResolver()}.Marshal(message)
}

// Methods returns a service's methods, in the order of their declaration.
func Methods(service protoreflect.ServiceDescriptor) []protoreflect.MethodDescriptor {
	methods := make([]protoreflect.MethodDescriptor, service.Methods().Len())
	for i := range methods {
		methods[i] = service.Methods().Get(i)
	}
	return methods
}
