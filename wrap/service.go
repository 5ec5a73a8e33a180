package wrap

import (
	"reflect"
	"slices"
	"sync"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/conn"
)

// serviceDeclaration is a [Service] without its type parameter.
type serviceDeclaration struct {
	name, source  string
	goType        reflect.Type
	optionalNames []string
	declared      []declaration
	// isServed is set for a service that a plugin or a host can serve, and not only a handle.
	isServed bool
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
	// original is set if such a service has been renamed: see borrow.go.
	original *service
	methods  map[string]*method
	// closer returns the method Close, or nil unless the type has one that needs only a context.
	closer func() *method
	// optional returns the services of optionalNames. That of a stream's Close, if any, comes last.
	optional func() []*service
	// transfers names the methods that are io's Read, ReadAt, Write, WriteAt and WriteString, and
	// bulk returns the service for their large buffers, or nil.
	transfers []string
	bulk      func() *service
	desc      *grpc.ServiceDesc
}

func newService(pkg *Package, d serviceDeclaration) *service {
	s := &service{
		serviceDeclaration: d, pkg: pkg, methods: map[string]*method{},
		// An optional service is bound to a [share], and not to a value of its own type.
		desc: &grpc.ServiceDesc{ServiceName: d.name, HandlerType: (*any)(nil), Metadata: d.source},
	}
	for _, declared := range d.declared {
		m := newMethod(s, declared)
		s.methods[m.name] = m
		if m.transfers {
			s.transfers = append(s.transfers, m.name)
		}
		s.desc.Methods = append(s.desc.Methods, grpc.MethodDesc{MethodName: m.name, Handler: m.handle})
	}
	// These wait for their first use, since other services may be registered later.
	s.closer, s.optional = sync.OnceValue(s.findCloser), sync.OnceValue(s.findOptional)
	s.bulk = sync.OnceValue(s.findBulk)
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
		optional = append(optional, s.related(name))
	}
	if s.isStream() && s.closer() != nil {
		optional = append(optional, s.closer().service)
	}
	return optional
}

func (s *service) findBulk() *service {
	if s.pkg.Streams == nil {
		return nil
	}
	return s.related(bulkName)
}

// optionalFor returns the optional services whose interfaces a value implements.
func (s *service) optionalFor(value any) (found []*service) {
	for _, optional := range s.optional() {
		if _, ok := optional.receiver(value); ok {
			found = append(found, optional)
		}
	}
	return found
}

// extrasFor returns the services that a value has beside this one. If one is for large buffers, it
// returns its implementation too.
func (s *service) extrasFor(shared *share) (services []conn.Service, large *bulk) {
	transfers := slices.Clone(s.transfers)
	for _, optional := range s.optionalFor(shared.value) {
		services = append(services, conn.Service{Desc: optional.desc, Impl: shared})
		transfers = append(transfers, optional.transfers...)
	}
	switch {
	case s.isStream() && s.goType.Implements(readerType):
		transfers = append(transfers, "Read")
	case s.isStream():
		transfers = append(transfers, "Write")
	}
	if len(transfers) == 0 || s.bulk() == nil {
		return services, nil
	}
	large = &bulk{value: shared.value, methods: transfers}
	return append(services, conn.Service{Desc: s.bulk().desc, Impl: large}), large
}
