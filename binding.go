package goplugin

import (
	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/serve"
)

// Binding is a service with its implementation. A plugin serves it as a
// [ServeOption], a host through [WithHostServices], and any gRPC server through [Binding.Register].
type Binding struct {
	protocol Protocol
	services []conn.Service
	silent   bridge.SilentMethods
}

// BindGRPC binds whatever register registers, such as servers written for
// protoc-gen-go-grpc. They are served at every version, unless [Binding.At] gives them one.
func BindGRPC(register func(grpc.ServiceRegistrar)) Binding {
	var b Binding
	if register == nil {
		return b // The launch refuses a binding with no service.
	}
	register(conn.RegistrarFunc(func(desc *grpc.ServiceDesc, impl any) {
		b.services = append(b.services, conn.Service{Desc: desc, Impl: impl})
	}))
	return b
}

// At returns the binding under another protocol. Bind twice to serve one implementation at two versions.
func (b Binding) At(protocol Protocol) Binding {
	b.protocol = protocol
	return b
}

// Register adds the binding to an ordinary gRPC server. Errors reach a generated client as they do
// from a plugin; for sentinels, see [Sentinels.Registrar]. A panic fails its call and is logged. The
// client is shown the panic only if the server is that of a hashicorp/go-plugin plugin.
func (b Binding) Register(registrar grpc.ServiceRegistrar) {
	for _, s := range b.services {
		Sentinels(nil).Registrar(registrar).RegisterService(s.Desc, s.Impl)
	}
}

func (b Binding) check(c *bridge.Common) {
	if len(b.services) == 0 {
		c.Invalid("a binding has no service; make it with a generated Bind function, or register a service in BindGRPC")
	}
}

func (b Binding) applyServe(c *serveConfig) {
	b.check(&c.Common)
	c.plugin.Bindings = append(c.plugin.Bindings, serve.Binding{Protocol: b.protocol.internal(), Services: b.services})
}

func servicesOf(bindings ...Binding) (*conn.Services, error) {
	var services []conn.Service
	for _, binding := range bindings {
		services = append(services, binding.services...)
	}
	return conn.NewServices(services...)
}
