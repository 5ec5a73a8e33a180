// Package wrap supports the code that "goplugin wrap" generates from a Go interface.
// Only that code should use it. The manual is docs/wrap.md.
package wrap

import (
	"context"
	"reflect"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
)

// Package is what the services of one generated package share.
type Package struct {
	// Sentinels are the errors that cross with no option on either side.
	Sentinels goplugin.Sentinels
	// Omit lists the struct fields that are left out although they have no tag, as in "net/http.Request.Body".
	Omit []string

	// services is complete once the generated package is initialized.
	services map[reflect.Type]*service
}

// Service describes an interface type T, or a function type T, whose one method is named Call.
type Service[T any] struct {
	// Name is the full name on the wire, such as "search.v1.Finder".
	Name string
	// Source is the path under which the .proto file is registered.
	Source   string
	Protocol goplugin.Protocol
	Methods  []Method[T]
	// NewClient is nil for a function type.
	NewClient func(*Client) T
}

// Register lets values of type T cross as handles, and returns the spec with which a plugin can serve one.
func Register[T any](pkg *Package, declared Service[T]) *goplugin.Spec[T] {
	s := &service{
		pkg: pkg, goType: reflect.TypeFor[T](), methods: map[string]*method{},
		desc:      &grpc.ServiceDesc{ServiceName: declared.Name, Metadata: declared.Source},
		newClient: func(c *Client) any { return declared.NewClient(c) },
	}
	s.clients = goplugin.Spec[*goplugin.Client]{Service: declared.Name, NewClient: func(c *goplugin.Client) *goplugin.Client { return c }}
	spec := &goplugin.Spec[T]{Service: declared.Name, Source: declared.Source, Protocol: declared.Protocol}
	spec.NewClient = func(client *goplugin.Client) T {
		return declared.NewClient(&Client{service: s, peer: bridge.PeerOf(client), client: client, ctx: context.Background()})
	}
	for _, declaredMethod := range declared.Methods {
		m := newMethod(s, declaredMethod.declaration)
		s.add(m)
		spec.Methods = append(spec.Methods, declaredMethod.bind(m))
	}
	if pkg.services == nil {
		pkg.services = map[reflect.Type]*service{}
	}
	if pkg.services[s.goType] == nil { // With two aliases of one type, handles use the first, as the .proto says.
		pkg.services[s.goType] = s
	}
	return spec
}

// Method is one method of a [Service].
type Method[T any] struct {
	declaration
	bind func(*method) goplugin.Method[T]
}

// NewMethod describes the RPC of a name, whose messages are Req and Resp. The
// function is a method expression, such as io.Closer.Close, or nil if T is a function type.
func NewMethod[T, Req, Resp any](name string, function any) Method[T] {
	d := declaration{
		name: name, function: reflect.ValueOf(function),
		newRequest: newMessage[Req], newResponse: newMessage[Resp],
		invoke: func(ctx context.Context, client *goplugin.Client, req any) (any, error) {
			return goplugin.CallUnary[Resp](ctx, client, name, req.(*Req))
		},
	}
	return Method[T]{d, func(m *method) goplugin.Method[T] {
		return goplugin.UnaryMethod(name, func(impl T, ctx context.Context, req *Req) (*Resp, error) {
			resp, err := m.serve(ctx, reflect.ValueOf(&impl).Elem(), req)
			if err != nil {
				return nil, err
			}
			return resp.(*Resp), nil
		})
	}}
}

// Keep lets the handles in the method's arguments outlast a call that succeeds.
func (m Method[T]) Keep() Method[T] {
	m.keeps = true
	return m
}

// service is a [Service] without its type parameter.
type service struct {
	pkg     *Package
	goType  reflect.Type
	methods map[string]*method
	// closer is the method Close, if there is one that needs no argument but a context.
	closer *method
	// desc serves a value that is shared as a handle. Its implementation is a *share.
	desc      *grpc.ServiceDesc
	newClient func(*Client) any
	// clients is the service with no typed client in front, for calling a handle.
	clients goplugin.Spec[*goplugin.Client]
}

func (s *service) add(m *method) {
	s.methods[m.name] = m
	s.clients.Methods = append(s.clients.Methods, goplugin.UnaryMethod[*goplugin.Client, struct{}, struct{}](m.name, nil))
	if m.name == "Close" && len(m.params()) == 0 {
		s.closer = m
	}
	handler := func(impl any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		shared, req := impl.(*share), m.newRequest().Interface()
		if err := decode(req); err != nil {
			return nil, err
		}
		serve := func(ctx context.Context, req any) (any, error) {
			if m == s.closer {
				shared.closed.Store(true)
			}
			if l, err := m.layout(); err == nil && l.iterates && !m.function.IsValid() {
				defer shared.iterated.Store(true)
			}
			return m.serve(ctx, shared.value, req)
		}
		if intercept == nil {
			return serve(ctx, req)
		}
		return intercept(ctx, req, &grpc.UnaryServerInfo{Server: shared.value.Interface(), FullMethod: m.path}, serve)
	}
	s.desc.Methods = append(s.desc.Methods, grpc.MethodDesc{MethodName: m.name, Handler: handler})
}
