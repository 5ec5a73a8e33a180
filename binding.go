package goplugin

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Binding is a service with its implementation. A plugin serves it as a
// [ServeOption], a host through [WithHostServices], and any gRPC server through [Binding.Register].
type Binding struct {
	protocol Protocol
	services []service
}

type service struct {
	desc *grpc.ServiceDesc
	impl any
}

// BindGRPC binds whatever register registers, such as servers written for
// protoc-gen-go-grpc. They are served at every version, unless [Binding.At] gives them one.
func BindGRPC(register func(grpc.ServiceRegistrar)) Binding {
	var b Binding
	register(registrarFunc(func(desc *grpc.ServiceDesc, impl any) {
		b.services = append(b.services, service{desc, impl})
	}))
	return b
}

// At returns the binding under another protocol. Bind twice to serve one implementation at two versions.
func (b Binding) At(protocol Protocol) Binding {
	b.protocol = protocol
	return b
}

// Register adds the binding to an ordinary gRPC server. Errors and panics reach
// a generated client as they do from a plugin; for sentinels, see [Sentinels.Registrar].
func (b Binding) Register(registrar grpc.ServiceRegistrar) {
	for _, s := range b.services {
		Sentinels(nil).Registrar(registrar).RegisterService(s.desc, s.impl)
	}
}

func (b Binding) applyServe(c *serveConfig) { c.bindings = append(c.bindings, b) }

type registrarFunc func(*grpc.ServiceDesc, any)

func (f registrarFunc) RegisterService(desc *grpc.ServiceDesc, impl any) { f(desc, impl) }

// serviceSet is what one server or one handle serves.
type serviceSet struct {
	services map[string]service
	methods  map[string]boundMethod
}

// boundMethod has either a unary handler or a stream.
type boundMethod struct {
	impl   any
	unary  grpc.MethodHandler
	stream *grpc.StreamDesc
}

func newServiceSet(bindings ...Binding) (*serviceSet, error) {
	set := &serviceSet{services: map[string]service{}, methods: map[string]boundMethod{}}
	for _, binding := range bindings {
		for _, s := range binding.services {
			name := s.desc.ServiceName
			if s.impl == nil {
				return nil, fmt.Errorf("%s is bound to nil; pass an implementation", name)
			}
			if _, taken := set.services[name]; taken {
				return nil, fmt.Errorf("%s is bound twice; keep one binding", name)
			}
			set.services[name] = s
			for _, m := range s.desc.Methods {
				set.methods["/"+name+"/"+m.MethodName] = boundMethod{impl: s.impl, unary: m.Handler}
			}
			for i, m := range s.desc.Streams {
				set.methods["/"+name+"/"+m.StreamName] = boundMethod{impl: s.impl, stream: &s.desc.Streams[i]}
			}
		}
	}
	return set, nil
}

func (s *serviceSet) names() []string { return slices.Sorted(maps.Keys(s.services)) }

func (s *serviceSet) describe() []*wire.Service {
	var described []*wire.Service
	for _, name := range s.names() {
		desc, entry := s.services[name].desc, &wire.Service{Name: name}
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

// wrapDesc returns a copy of desc whose handlers the two functions have replaced.
func wrapDesc(desc *grpc.ServiceDesc, unary func(path string, next grpc.MethodHandler) grpc.MethodHandler, stream func(next grpc.StreamHandler) grpc.StreamHandler) *grpc.ServiceDesc {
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
