package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jhump/protoreflect/v2/grpcreflect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// ErrNoReflection means that a plugin cannot be asked for its schema.
var ErrNoReflection = errors.New("the plugin does not serve gRPC reflection, so its methods are unknown; register your gRPC library's reflection service in it")

// Schema is a plugin's services and messages, fetched as they are needed.
type Schema struct{ client *grpcreflect.Client }

// NewSchema speaks either version of the reflection protocol, for as long as ctx lasts.
func NewSchema(ctx context.Context, conn grpc.ClientConnInterface) Schema {
	return Schema{grpcreflect.NewClientAuto(ctx, conn, grpcreflect.WithAllowMissingFileDescriptors())}
}

// Close ends the reflection stream, which closing the plugin would wait for.
func (s Schema) Close() { s.client.Reset() }

// Services lists the application's services, without those of gRPC and the plugin protocol.
func (s Schema) Services() ([]string, error) {
	all, err := s.client.ListServices()
	if err != nil {
		return nil, explainReflection("the list of services", err)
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
	file, err := s.client.FileContainingSymbol(protoreflect.FullName(name))
	if err != nil {
		return nil, explainReflection(name, err)
	}
	service := file.Services().ByName(protoreflect.FullName(name).Name())
	if service == nil {
		return nil, fmt.Errorf("%s is not a service in %s", name, file.Path())
	}
	return service, nil
}

func explainReflection(what string, err error) error {
	if status.Code(err) == codes.Unimplemented {
		return ErrNoReflection
	}
	return fmt.Errorf("ask the plugin for %s by gRPC reflection: %w", what, err)
}

// Decode reads a message from protobuf's JSON.
func (s Schema) Decode(descriptor protoreflect.MessageDescriptor, text []byte) (proto.Message, error) {
	message := dynamicpb.NewMessage(descriptor)
	if err := (protojson.UnmarshalOptions{Resolver: s.client.AsResolver().AsTypeResolver()}).Unmarshal(text, message); err != nil {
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
	return protojson.MarshalOptions{Resolver: s.client.AsResolver().AsTypeResolver()}.Marshal(message)
}

// Methods returns a service's methods, in the order of their declaration.
func Methods(service protoreflect.ServiceDescriptor) []protoreflect.MethodDescriptor {
	methods := make([]protoreflect.MethodDescriptor, service.Methods().Len())
	for i := range methods {
		methods[i] = service.Methods().Get(i)
	}
	return methods
}
