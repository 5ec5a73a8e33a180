package conn

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Service is a service with its implementation.
type Service struct {
	Desc *grpc.ServiceDesc
	Impl any
}

// RegistrarFunc is a function that serves as a [grpc.ServiceRegistrar].
type RegistrarFunc func(*grpc.ServiceDesc, any)

// RegisterService calls the function.
func (f RegistrarFunc) RegisterService(desc *grpc.ServiceDesc, impl any) { f(desc, impl) }

// Services is what one server or one handle serves.
type Services struct {
	services map[string]Service
	methods  map[string]boundMethod
	// impls is in the order of binding, which is the order of closing.
	impls []any
}

// boundMethod has either a unary handler or a stream.
type boundMethod struct {
	impl   any
	unary  grpc.MethodHandler
	stream *grpc.StreamDesc
}

// NewServices checks that each service is bound once, and to something.
func NewServices(services ...Service) (*Services, error) {
	set := &Services{services: map[string]Service{}, methods: map[string]boundMethod{}}
	for _, s := range services {
		if s.Desc == nil {
			return nil, errors.New("a service has no description; register it with its generated Register function")
		}
		name := s.Desc.ServiceName
		if s.Impl == nil {
			return nil, fmt.Errorf("%s is bound to nil; pass an implementation", name)
		}
		if _, taken := set.services[name]; taken {
			return nil, fmt.Errorf("%s is bound twice; keep one binding", name)
		}
		set.services[name] = s
		set.impls = append(set.impls, s.Impl)
		for _, m := range s.Desc.Methods {
			set.methods["/"+name+"/"+m.MethodName] = boundMethod{impl: s.Impl, unary: m.Handler}
		}
		for i, m := range s.Desc.Streams {
			set.methods["/"+name+"/"+m.StreamName] = boundMethod{impl: s.Impl, stream: &s.Desc.Streams[i]}
		}
	}
	return set, nil
}

// Names returns the full names of the services, sorted.
func (s *Services) Names() []string { return slices.Sorted(maps.Keys(s.services)) }

func (s *Services) describe() []*wire.Service {
	var described []*wire.Service
	for _, name := range s.Names() {
		desc, entry := s.services[name].Desc, &wire.Service{Name: name}
		for _, m := range desc.Methods {
			entry.Methods = append(entry.Methods, m.MethodName)
		}
		for _, m := range desc.Streams {
			entry.Methods = append(entry.Methods, m.StreamName)
		}
		slices.Sort(entry.Methods)
		described = append(described, entry)
	}
	return described
}

// WrapDesc returns a copy of desc whose handlers the two functions have replaced.
func WrapDesc(
	desc *grpc.ServiceDesc,
	unary func(path string, next grpc.MethodHandler) grpc.MethodHandler,
	stream func(next grpc.StreamHandler) grpc.StreamHandler,
) *grpc.ServiceDesc {
	wrapped := *desc
	wrapped.Methods, wrapped.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	for i, m := range desc.Methods {
		wrapped.Methods[i].Handler = unary("/"+desc.ServiceName+"/"+m.MethodName, m.Handler)
	}
	for i, m := range desc.Streams {
		wrapped.Streams[i].Handler = stream(m.Handler)
	}
	return &wrapped
}

// Impl returns the implementation of a service, or nil.
func (s *Services) Impl(name string) any { return s.services[name].Impl }

// Impls returns the implementations, in the order of binding.
func (s *Services) Impls() []any { return s.impls }

// Has reports whether a service is among these.
func (s *Services) Has(name string) bool { return s.services[name].Desc != nil }

// GetServiceInfo lists the application's services for reflection, which reads only the names.
func (s *Services) GetServiceInfo() map[string]grpc.ServiceInfo {
	info := map[string]grpc.ServiceInfo{}
	for name := range s.services {
		info[name] = grpc.ServiceInfo{}
	}
	return info
}
