package wrap

import (
	"strings"
	"sync"

	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// related returns a service that a value may have beside this one. A process serves each name once,
// so a service that it can serve has its own name for one that is borrowed, such as
// goplugin.io.v1.search.v1.Finder.Reader.
func (s *service) related(name string) *service {
	found := s.pkg.named(name)
	if !found.isBorrowed || !s.isServed {
		return found
	}
	d := found.serviceDeclaration
	d.name = convert.StreamsPackage + "." + s.name + strings.TrimPrefix(name, convert.StreamsPackage)
	d.source = strings.ReplaceAll(d.name, ".", "/") + ".proto"
	renamed := newService(s.pkg, d)
	renamed.isBorrowed, renamed.original = true, found
	return renamed
}

var describing sync.Mutex

// describe lets reflection find a service that has been renamed, as "goplugin inspect" must.
func (s *service) describe() {
	if s.original == nil {
		return
	}
	describing.Lock()
	defer describing.Unlock()
	files, name := protoregistry.GlobalFiles, protoreflect.FullName(s.name)
	if _, err := files.FindDescriptorByName(name); err == nil {
		return
	}
	original, err := files.FindDescriptorByName(protoreflect.FullName(s.original.name))
	if err != nil {
		panic(err) // The generated code has registered it.
	}
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new(s.source), Package: new(string(name.Parent())), Syntax: new("proto3"),
		Dependency: []string{original.ParentFile().Path()},
		Service: []*descriptorpb.ServiceDescriptorProto{
			protodesc.ToServiceDescriptorProto(original.(protoreflect.ServiceDescriptor)),
		},
	}, files)
	if err == nil {
		_ = files.RegisterFile(file) // Without it, the service is still served.
	}
}
