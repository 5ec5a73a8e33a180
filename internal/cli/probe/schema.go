package probe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// ErrNoReflection means that a plugin cannot be asked for its schema.
var ErrNoReflection = errors.New("the plugin does not serve gRPC reflection, so its methods are unknown; " +
	"pass --descriptor-set, or register your gRPC library's reflection service in it")

// Schema is a plugin's services and messages. It is safe for concurrent use.
type Schema struct {
	list func() ([]string, error)

	mu     sync.Mutex
	linker *linker
}

// Reflect asks the other side for descriptors as they are needed, for as long as ctx
// lasts. It speaks either version of the reflection protocol.
func Reflect(ctx context.Context, conn grpc.ClientConnInterface) *Schema {
	remote := &reflector{ctx, conn}
	return &Schema{list: remote.services, linker: newLinker(remote)}
}

// ReadDescriptorSets merges files that are each a FileDescriptorSet, or a buf image.
// Where two sets have the same .proto file or declare the same name, the later set wins.
func ReadDescriptorSets(paths ...string) (*Schema, error) {
	l := newLinker(nil)
	superseded := func(file *descriptorpb.FileDescriptorProto) bool {
		return l.files[file.GetName()] != nil ||
			slices.ContainsFunc(namesIn(file).declared, func(name protoreflect.FullName) bool { return l.homes[name] != "" })
	}
	kept := make([][]*descriptorpb.FileDescriptorProto, len(paths))
	for i, path := range slices.Backward(paths) {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		set := new(descriptorpb.FileDescriptorSet)
		if proto.Unmarshal(data, set) != nil || len(set.GetFile()) == 0 {
			return nil, fmt.Errorf("%s: not a FileDescriptorSet", path)
		}
		kept[i] = slices.DeleteFunc(set.GetFile(), superseded)
		l.add(kept[i]...)
	}
	var services []string
	for i, files := range kept {
		for _, file := range files {
			if err := l.link(file.GetName()); err != nil {
				return nil, fmt.Errorf("%s: %w", paths[i], err)
			}
			for _, service := range file.GetService() {
				services = append(services, string(protoreflect.FullName(file.GetPackage()).Append(protoreflect.Name(service.GetName()))))
			}
		}
	}
	return &Schema{list: func() ([]string, error) { return services, nil }, linker: l}, nil
}

// Schema returns the target's descriptor set or, if it has none, reflects on the connection.
func (t Target) Schema(ctx context.Context, conn grpc.ClientConnInterface) *Schema {
	if t.DescriptorSet != nil {
		return t.DescriptorSet
	}
	return Reflect(ctx, conn)
}

// Services lists the application's services, without those of gRPC and the plugin protocol.
func (s *Schema) Services() ([]string, error) {
	all, err := s.list()
	if err != nil {
		return nil, explain("the list of services", err)
	}
	return slices.Compact(slices.DeleteFunc(slices.Sorted(slices.Values(all)), IsProtocolService)), nil
}

// IsProtocolService reports whether a service belongs to gRPC or the plugin protocol, and not to
// the application.
func IsProtocolService(name string) bool {
	switch name {
	case "plugin.GRPCBroker", "plugin.GRPCController", "plugin.GRPCStdio", "grpc.health.v1.Health":
		return true
	}
	return strings.HasPrefix(name, "grpc.reflection.") || strings.HasPrefix(name, "goplugin.wire.")
}

// Service returns a service by its full name.
func (s *Schema) Service(name string) (protoreflect.ServiceDescriptor, error) {
	descriptor, err := s.find(protoreflect.FullName(name))
	if err != nil {
		return nil, explain(name, err)
	}
	service, ok := descriptor.(protoreflect.ServiceDescriptor)
	if !ok {
		return nil, fmt.Errorf("%s is not a service", name)
	}
	return service, nil
}

func (s *Schema) find(name protoreflect.FullName) (protoreflect.Descriptor, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.linker.find(name)
}

func explain(what string, err error) error {
	switch {
	case errors.Is(err, ErrNoReflection):
		return ErrNoReflection
	case errors.Is(err, protoregistry.NotFound):
		return fmt.Errorf("the schema does not describe %s; pass a --descriptor-set that has the .proto file which declares it", what)
	}
	return fmt.Errorf("read %s from the plugin's schema: %w", what, err)
}

// Methods returns a service's methods, in the order of their declaration.
func Methods(service protoreflect.ServiceDescriptor) []protoreflect.MethodDescriptor {
	methods := make([]protoreflect.MethodDescriptor, service.Methods().Len())
	for i := range methods {
		methods[i] = service.Methods().Get(i)
	}
	return methods
}
