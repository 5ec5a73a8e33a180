package goplugin

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/host"
)

// SupportsGeneratedCodeV1 lets generated code assert that the runtime is new
// enough. If it is undefined, upgrade this module or regenerate with its generator.
const SupportsGeneratedCodeV1 = true

// Spec describes a service whose Go interface is T. Generated code declares one
// for each service, with a function for each of its methods. Do not change one.
type Spec[T any] struct {
	// Service is the full name on the wire, such as "acme.store.v2.Store".
	Service string
	// Source is the path of the .proto file.
	Source    string
	Protocol  Protocol
	Methods   []Method[T]
	NewClient func(*Client) T

	wrapping //nolint:unused // Package bridge reaches it through its methods.
}

type wrapping = bridge.Wrapping //nolint:unused // As above.

// Serve is [Serve] with this service bound to impl.
func (s *Spec[T]) Serve(impl T, opts ...ServeOption) {
	Serve(slices.Concat([]ServeOption{s.Bind(impl)}, opts)...)
}

// LaunchService is [Launch] with one service accepted and dispensed.
func LaunchService[T any](ctx context.Context, spec *Spec[T], path string, opts ...LaunchOption) (T, *Plugin, error) {
	// If this were a method of Spec, the linker would keep the host's code in every plugin.
	return Adapters[T]{Adapt(spec, func(client T, _ *Plugin) T { return client })}.Launch(ctx, path, opts...)
}

// Bind pairs the service with an implementation.
func (s *Spec[T]) Bind(impl T) Binding {
	if wrapped := bridge.WrappedOf(s); wrapped.Services != nil {
		return Binding{protocol: s.Protocol, services: wrapped.Services(impl), silent: wrapped.AsServer}
	}
	desc := &grpc.ServiceDesc{ServiceName: s.Service, HandlerType: (*T)(nil), Metadata: s.Source}
	for _, method := range s.Methods {
		method.describe(desc)
	}
	return Binding{protocol: s.Protocol, services: []conn.Service{{Desc: desc, Impl: impl}}}
}

// Dispense returns a client that calls the service over conn. For a [Peer], it
// fails with a *[VersionError] if another version was negotiated, and with
// [errors.ErrUnsupported] if the other side is known to lack the service.
func (s *Spec[T]) Dispense(conn grpc.ClientConnInterface) (T, error) {
	var none T
	if conn == nil {
		return none, fmt.Errorf("dispense %s: the connection is nil", s.Service)
	}
	if peer, ok := conn.(Peer); ok {
		link := bridge.PeerOf(peer).Latest()
		if err := link.Check(s.Protocol.internal(), s.Service); err != nil {
			return none, err
		}
		if err := bridge.WrappedOf(s).AsClient.Check(link.Endpoint().Config()); err != nil && !link.Other().Host {
			return none, fmt.Errorf("dispense %s: %w", s.Service, err)
		}
	}
	return s.client(conn), nil
}

func (s *Spec[T]) client(conn grpc.ClientConnInterface) T {
	client := &Client{conn: conn, methods: make(map[string]clientMethod, len(s.Methods))}
	if peer, ok := conn.(Peer); ok {
		client.connection = bridge.Connect(bridge.PeerOf(peer))
	}
	if newClient := bridge.WrappedOf(s).NewClient; newClient != nil {
		return newClient(conn, bridge.PeerOf(client)).(T)
	}
	for _, method := range s.Methods {
		client.methods[method.name] = clientMethod{path: "/" + s.Service + "/" + method.name, timeout: method.timeout}
	}
	return s.NewClient(client)
}

func (s *Spec[T]) accepted() host.Accepted {
	a := host.Accepted{Protocol: s.Protocol.internal(), Service: s.Service, Silent: bridge.WrappedOf(s).AsClient}
	for _, method := range s.Methods {
		a.Methods = append(a.Methods, method.name)
	}
	return a
}

// Unimplemented returns the error of a method that an implementation leaves out.
// On both sides it is [errors.ErrUnsupported].
func Unimplemented(method string) error {
	return fault.Unsupported("%s is not implemented", method)
}

// Protocol is what a host and a plugin must agree on before any call: a family,
// known by its cookie, and a version. Generated code has one in each [Spec].
// Write one by hand only to reach a peer without generated code.
type Protocol struct {
	// Family names the protocol in messages. Protocols with the same cookie and
	// preset are versions of one family, whatever they are called.
	Family  string
	Version int
	// The host sets the variable CookieKey to CookieValue. The cookie keeps a
	// plugin from serving the wrong program by mistake; it is not a secret.
	CookieKey, CookieValue string
	Preset                 Preset
}

// Preset adapts the launch to an existing plugin system.
type Preset string

const (
	// PresetTerraform attaches through TF_REATTACH_PROVIDERS.
	PresetTerraform Preset = dialect.Terraform
	// PresetPulumi launches as Pulumi does: no cookie, no negotiation and no TLS,
	// the engine's address as an argument, a port on stdout, and SIGINT to stop.
	PresetPulumi Preset = dialect.Pulumi
)

// Acceptable is a *[Spec] or a [Protocol].
type Acceptable interface {
	accepted() host.Accepted
}

func (p Protocol) accepted() host.Accepted { return host.Accepted{Protocol: p.internal()} }

func (p Protocol) internal() dialect.Protocol {
	return dialect.Protocol{Family: p.Family, Version: p.Version, CookieKey: p.CookieKey, CookieValue: p.CookieValue, Preset: string(p.Preset)}
}
