// Package model describes protobuf services as plugin interfaces, in no
// particular language. It reads and checks the options, and decides the
// handshake. It also has what every back end does alike: settling clashes of
// names, and reporting mistakes at their lines.
package model

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
)

// Defaults are what the generator's parameters set for every service.
type Defaults struct {
	// Traits are those of the preset, or else of the default protocol.
	Traits    dialect.Traits
	Handshake Handshake
}

// A Service is one plugin interface.
type Service struct {
	Desc     protoreflect.ServiceDescriptor
	Protocol Protocol
	Methods  []*Method
	Doc
}

// A Method is one RPC.
type Method struct {
	Desc protoreflect.MethodDescriptor
	Kind Kind
	// Timeout limits a call that has no deadline. Zero is no limit.
	Timeout time.Duration
	// Idempotency is a sentence that says why a call is safe to repeat, or empty.
	Idempotency string
	Doc
}

// A Kind says which sides of an RPC are streams.
type Kind string

// The four kinds of RPC.
const (
	Unary        Kind = "Unary"
	ServerStream Kind = "ServerStream"
	ClientStream Kind = "ClientStream"
	BidiStream   Kind = "BidiStream"
)

// Wanted returns the services of file that are not marked with the skip option.
func Wanted(file protoreflect.FileDescriptor) []protoreflect.ServiceDescriptor {
	var wanted []protoreflect.ServiceDescriptor
	for i := range file.Services().Len() {
		service := file.Services().Get(i)
		if !proto.GetExtension(service.Options(), gopluginpb.E_Service).(*gopluginpb.ServiceOptions).GetSkip() {
			wanted = append(wanted, service)
		}
	}
	return wanted
}

// Services returns the model of each service that [Wanted] lists, in the same
// order, and reports the mistakes in their options.
func Services(r *Reporter, file protoreflect.FileDescriptor, defaults Defaults) []*Service {
	wanted := Wanted(file)
	if len(wanted) == 0 {
		return nil
	}
	options := optionsOf(file)
	options.checkKnown(r)
	defaults.Handshake = options.handshake(r, defaults.Traits).or(defaults.Handshake)
	services := make([]*Service, len(wanted))
	for i, desc := range wanted {
		services[i] = newService(r, desc, defaults)
	}
	return services
}

func newService(r *Reporter, desc protoreflect.ServiceDescriptor, defaults Defaults) *Service {
	options := optionsOf(desc)
	options.checkKnown(r)
	protocol, err := newProtocol(desc.FullName(), defaults.Traits, options.handshake(r, defaults.Traits).or(defaults.Handshake))
	if err != nil {
		r.Addf(desc, "service %s: %v", desc.Name(), err)
	}
	s := &Service{Desc: desc, Protocol: protocol, Doc: newDoc(desc, IsDeprecated(desc))}
	for i := range desc.Methods().Len() {
		s.Methods = append(s.Methods, newMethod(r, desc.Methods().Get(i)))
	}
	return s
}

func newMethod(r *Reporter, desc protoreflect.MethodDescriptor) *Method {
	options := optionsOf(desc)
	options.checkKnown(r)
	m := &Method{Desc: desc, Kind: kindOf(desc), Timeout: options.timeout(r), Doc: newDoc(desc, isMarkedDeprecated(desc))}
	switch desc.Options().(*descriptorpb.MethodOptions).GetIdempotencyLevel() {
	case descriptorpb.MethodOptions_NO_SIDE_EFFECTS:
		m.Idempotency = "It has no side effects, so a call is safe to repeat."
	case descriptorpb.MethodOptions_IDEMPOTENT:
		m.Idempotency = "It is idempotent, so a call is safe to repeat."
	}
	return m
}

func kindOf(desc protoreflect.MethodDescriptor) Kind {
	switch {
	case desc.IsStreamingClient() && desc.IsStreamingServer():
		return BidiStream
	case desc.IsStreamingClient():
		return ClientStream
	case desc.IsStreamingServer():
		return ServerStream
	default:
		return Unary
	}
}

// IsDeprecated reports whether desc or its whole file is marked as deprecated.
func IsDeprecated(desc protoreflect.Descriptor) bool {
	return isMarkedDeprecated(desc) || isMarkedDeprecated(desc.ParentFile())
}

func isMarkedDeprecated(desc protoreflect.Descriptor) bool {
	options, ok := desc.Options().(interface{ GetDeprecated() bool })
	return ok && options.GetDeprecated()
}
