package wrap

import (
	"reflect"
	"sync"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/conn"
)

// serviceDeclaration is a [Service] without its type parameter.
type serviceDeclaration struct {
	name, source  string
	goType        reflect.Type
	handlerType   any
	optionalNames []string
	declared      []declaration
	// receiver gives a value the service's type, and reports whether the value can have that type.
	receiver func(value any) (reflect.Value, bool)
	newProxy func(*Client) any
}

// service is an interface or a function type, on both sides.
type service struct {
	serviceDeclaration
	pkg *Package
	// isBorrowed is set for a service that comes from [Package.Streams].
	isBorrowed bool
	methods    map[string]*method
	// closer returns the method Close, or nil unless the type has one that needs only a context.
	closer func() *method
	// optional returns the services of optionalNames. That of a stream's Close, if any, comes last.
	optional func() []*service
	desc     *grpc.ServiceDesc
}

func newService(pkg *Package, d serviceDeclaration) *service {
	s := &service{
		serviceDeclaration: d, pkg: pkg, methods: map[string]*method{},
		desc: &grpc.ServiceDesc{ServiceName: d.name, HandlerType: d.handlerType, Metadata: d.source},
	}
	for _, declared := range d.declared {
		m := newMethod(s, declared)
		s.methods[m.name] = m
		s.desc.Methods = append(s.desc.Methods, grpc.MethodDesc{MethodName: m.name, Handler: m.handle})
	}
	// These wait for their first use, since other services may be registered later.
	s.closer, s.optional = sync.OnceValue(s.findCloser), sync.OnceValue(s.findOptional)
	return s
}

func (s *service) findCloser() *method {
	if s.isStream() && s.goType.Implements(closerType) {
		return s.pkg.streamCloser()
	}
	if m := s.methods["Close"]; m != nil && m.closes() {
		return m
	}
	return nil
}

func (s *service) findOptional() (optional []*service) {
	for _, name := range s.optionalNames {
		optional = append(optional, s.pkg.named(name))
	}
	if s.isStream() && s.closer() != nil {
		optional = append(optional, s.closer().service)
	}
	return optional
}

// optionalFor returns the optional services whose interfaces a value implements.
func (s *service) optionalFor(shared *share) (services []conn.Service) {
	for _, optional := range s.optional() {
		if _, ok := optional.receiver(shared.value); ok {
			services = append(services, conn.Service{Desc: optional.desc, Impl: shared})
		}
	}
	return services
}
