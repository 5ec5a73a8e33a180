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

// ReadDescriptorSet reads a FileDescriptorSet, or a buf image.
func ReadDescriptorSet(path string) (*Schema, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	set := new(descriptorpb.FileDescriptorSet)
	if proto.Unmarshal(data, set) != nil || len(set.GetFile()) == 0 {
		return nil, errors.New("not a FileDescriptorSet")
	}
	l := newLinker(nil)
	l.add(set.GetFile()...)
	var services []string
	for _, file := range set.GetFile() {
		if err := l.link(file.GetName()); err != nil {
			return nil, err
		}
		for _, service := range file.GetService() {
			services = append(services, string(protoreflect.FullName(file.GetPackage()).Append(protoreflect.Name(service.GetName()))))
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
	return slices.Compact(slices.DeleteFunc(slices.Sorted(slices.Values(all)), isProtocolService)), nil
}

func isProtocolService(name string) bool {
	switch name {
	case "plugin.GRPCBroker", "plugin.GRPCController", "plugin.GRPCStdio", "grpc.health.v1.Health":
		return true
	}
	return strings.HasPrefix(name, "grpc.reflection.")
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
