// Package wrap supports the code that "goplugin wrap" generates from a Go interface.
// Only that code should use it. The manual is docs/wrap.md.
package wrap

import (
	"context"
	"reflect"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// Package is what the services of one generated package share.
type Package struct {
	// Format is the version of the conventions that the generated code follows.
	Format int
	// Streams has the services of io's interfaces.
	Streams *Package
	// Types are those that an interface can hold by value, and Errors those that an error keeps.
	// Each is listed under the name of its field.
	Types, Errors map[string]reflect.Type
	// Sentinels are the errors that cross with no option on either side.
	Sentinels goplugin.Sentinels
	// Omit lists the struct fields that are left out although they have no tag, as in
	// "net/http.Request.Body". It may also have "io/fs.FileInfo.Sys" and "context.Context.Value".
	Omit []string

	// These are complete once the generated package is initialized.
	compiler *convert.Compiler
	services []*service
	byType   map[reflect.Type]*service
}

// Service describes an interface type T, or a function type T, whose one method is named Call.
type Service[T any] struct {
	// Name is the full name on the wire, such as "search.v1.Finder".
	Name string
	// Source is the path under which the .proto file is registered.
	Source   string
	Protocol goplugin.Protocol
	// ClientNeedsHandler and ServerNeedsHandler name the methods with no error result that a host
	// can come to call, as the service's client and as its server.
	ClientNeedsHandler, ServerNeedsHandler []string
	// Optional names the services that a value has only if it implements their interfaces.
	Optional []string
	Methods  []Method[T]
	// NewClient is nil for a function type, and for an optional interface.
	NewClient func(*Client) T
}

// Register lets values of type T cross as handles, and returns the spec with which a plugin can
// serve one. It panics if the generated code is from a release with other conventions.
func Register[T any](pkg *Package, declared Service[T]) *goplugin.Spec[T] {
	if pkg.Format != convert.Format {
		panic(convert.Stale("%s comes from another release of goplugin", declared.Name))
	}
	d := serviceDeclaration{
		name: declared.Name, source: declared.Source, goType: reflect.TypeFor[T](),
		optionalNames: declared.Optional, isServed: declared.Protocol.Family != "",
		receiver: func(value any) (reflect.Value, bool) {
			receiver, ok := value.(T)
			return reflect.ValueOf(&receiver).Elem(), ok
		},
	}
	if declared.NewClient != nil {
		d.newProxy = func(c *Client) any { return declared.NewClient(c) }
	}
	spec := &goplugin.Spec[T]{Service: declared.Name, Source: declared.Source, Protocol: declared.Protocol}
	for _, m := range declared.Methods {
		d.declared = append(d.declared, m.declaration)
		spec.Methods = append(spec.Methods, goplugin.UnaryMethod[T, struct{}, struct{}](m.name, nil))
	}
	s := pkg.add(d)
	*bridge.WrappedOf(spec) = bridge.Wrapped{
		Services: s.bind, NewClient: s.dispense,
		AsClient: declared.ClientNeedsHandler, AsServer: declared.ServerNeedsHandler,
	}
	return spec
}

func (p *Package) add(d serviceDeclaration) *service {
	if p.compiler == nil {
		p.init()
	}
	s := newService(p, d)
	p.services = append(p.services, s)
	// With two aliases of one type, handles use the first, as the .proto says.
	if p.byType[s.goType] == nil && (s.newProxy != nil || s.goType.Kind() == reflect.Func) {
		p.byType[s.goType] = s
	}
	return s
}

// init gives the package its own copy of io's services, so that their errors keep its types.
func (p *Package) init() {
	p.compiler = &convert.Compiler{Omit: p.Omit, Types: p.Types, Errors: p.Errors}
	p.byType = map[reflect.Type]*service{}
	if p.Streams == nil {
		return
	}
	for _, s := range p.Streams.services {
		p.add(s.serviceDeclaration).isBorrowed = true
	}
}

// named returns a service that the generated code is known to have.
func (p *Package) named(name string) *service {
	return p.services[slices.IndexFunc(p.services, func(s *service) bool { return s.name == name })]
}

// errorField returns any field that holds the package's own message for an error, or nil.
func (p *Package) errorField() protoreflect.FieldDescriptor {
	for _, s := range p.services {
		for _, m := range s.methods {
			if !s.isBorrowed && m.returnsError() {
				return m.response().Descriptor().Fields().Get(len(m.out) - 1)
			}
		}
	}
	return nil
}

// Method is one method of a [Service].
type Method[T any] struct{ declaration }

// NewMethod describes the RPC of a name, whose messages are Req and Resp. The function is a method
// expression, such as io.Closer.Close, or nil if T is a function type.
func NewMethod[T, Req, Resp any](name string, function any) Method[T] {
	return Method[T]{declaration{
		name: name, function: reflect.ValueOf(function),
		requestType: any((*Req)(nil)).(proto.Message), responseType: any((*Resp)(nil)).(proto.Message),
	}}
}

// Keep lets the handles in the method's arguments outlast a call that succeeds.
func (m Method[T]) Keep() Method[T] {
	m.keeps = true
	return m
}

// bind returns the services of a value that a plugin or a host serves.
func (s *service) bind(impl any) []conn.Service {
	extras, large := s.extrasFor(&share{value: impl})
	for _, optional := range s.optionalFor(impl) {
		optional.describe()
	}
	if large != nil {
		s.bulk().describe()
	}
	// Only the first has the value itself, so that the end of a handle closes the value once.
	return append([]conn.Service{{Desc: s.desc, Impl: impl}}, extras...)
}

// dispense returns the client of a service that the other side serves.
func (s *service) dispense(connection grpc.ClientConnInterface, peer *conn.Peer) any {
	c := &Client{service: s, connection: connection, peer: peer, ctx: context.Background()}
	if peer == nil {
		c.offered = s.probeOptional(connection)
	} else {
		for _, served := range peer.Latest().Hello().GetServices() {
			c.offered = append(c.offered, served.GetName())
		}
	}
	proxy := s.newProxy(c)
	c.defect = c.checkOptional(proxy)
	return proxy
}
