package generator

import (
	"path"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/gopluginpb"
)

// A file is the model of one output file. In the model, the exported fields
// and methods are those that the templates use.
type file struct {
	proto    *protogen.File
	pkg      *goPackage
	path     string // before the module parameter is applied
	imports  *importTable
	services []*service

	UsesDeprecated bool // an RPC has a deprecated message
}

// Package returns the name in the package clause.
func (f *file) Package() string { return f.pkg.name }

// Imports returns the import block, unsorted.
func (f *file) Imports() []importSpec { return f.imports.specs }

// SourceComment returns a comment that names the .proto.
func (f *file) SourceComment() string { return comment("Source: " + f.proto.Desc.Path()) }

// A service is the model of one service's declarations.
type service struct {
	proto *protogen.Service
	claim *claim

	declarations
	FullName, Source string
	Protocol         protocol
	Methods          []*method
	HashicorpAdapter bool

	Comment     string // from the .proto
	Notes       string // ours, for the interface
	Deprecation string // a last paragraph for the other declarations
}

// A builder makes the model of a request.
type builder struct {
	reporter
	plugin *protogen.Plugin
	params *params
}

// buildModel returns the files to write, or every mistake that it finds.
func buildModel(plugin *protogen.Plugin, params *params) ([]*file, error) {
	b := &builder{plugin: plugin, params: params}
	checkOwnProtos(&b.reporter, plugin.Files)
	layout := newLayout(plugin, params)
	var files []*file
	for _, pkg := range layout.packages() {
		b.nameServices(pkg)
		for _, f := range pkg.files {
			if f.proto.Generate {
				b.buildFile(f)
				files = append(files, f)
			}
		}
	}
	layout.check(&b.reporter, files)
	return files, b.err()
}

// nameServices comes before any file is built, because an import must not be
// named like a declaration anywhere in the package.
func (b *builder) nameServices(pkg *goPackage) {
	var claims []*claim
	for _, f := range pkg.files {
		for _, s := range f.services {
			s.claim = newClaim(&b.reporter, optionsOf(s.proto.Desc, gopluginpb.E_Service), s.proto.GoName)
			claims = append(claims, s.claim)
		}
	}
	pkg.scope.assign(&b.reporter, claims, serviceIdentifiers)
}

func (b *builder) buildFile(f *file) {
	f.imports.use(contextPackage)
	f.imports.use(grpcPackage)
	f.imports.use(runtimePackage)
	if b.params.hashicorpAdapter {
		f.imports.use(hashicorpPackage)
	}
	options := optionsOf(f.proto.Desc, gopluginpb.E_File)
	options.checkKnown(&b.reporter)
	inherited := options.handshake(&b.reporter, b.params.traits).or(b.params.handshake)
	for _, s := range f.services {
		b.buildService(f, s, inherited)
	}
	// The runtime looks services up in the protobuf registry. If Go leaves out
	// the file that registers them, there may be no package to import.
	if alwaysBuilt(path.Base(f.proto.GeneratedFilenamePrefix) + ".pb.go") {
		f.imports.link(f.proto.GoImportPath)
	}
}

func (b *builder) buildService(f *file, s *service, inherited handshake) {
	desc, options := s.proto.Desc, s.claim.options
	options.checkKnown(&b.reporter)
	s.declarations = declarationsFor(s.claim.name)
	s.FullName, s.Source = string(desc.FullName()), f.proto.Desc.Path()
	s.HashicorpAdapter = b.params.hashicorpAdapter

	var err error
	s.Protocol, err = newProtocol(desc.FullName(), b.params.traits, options.handshake(&b.reporter, b.params.traits).or(inherited))
	if err != nil {
		b.addf(desc, "service %s: %v", desc.Name(), err)
	}

	var deprecation string
	if isDeprecated(desc) || isDeprecated(f.proto.Desc) {
		deprecation = deprecationNote(desc)
		s.Deprecation = "//\n" + comment(deprecation)
	}
	s.Comment = comment(protoComment(s.proto.Comments)...)
	s.Notes = comment(s.claim.note(), deprecation)

	claims := make([]*claim, len(s.proto.Methods))
	for i, m := range s.proto.Methods {
		claims[i] = newClaim(&b.reporter, optionsOf(m.Desc, gopluginpb.E_Method), m.GoName)
	}
	newMethodScope().assign(&b.reporter, claims, methodIdentifiers)
	for i, m := range s.proto.Methods {
		s.Methods = append(s.Methods, b.buildMethod(f, m, claims[i]))
	}
}

// messageType returns the Go type of message as f must spell it.
func (b *builder) messageType(f *file, message *protogen.Message) string {
	source := b.plugin.FilesByPath[message.Desc.ParentFile().Path()]
	if isDeprecated(message.Desc) || isDeprecated(source.Desc) {
		f.UsesDeprecated = true
	}
	return f.imports.qualify(message.GoIdent, source.GoPackageName)
}

func isDeprecated(desc protoreflect.Descriptor) bool {
	options, ok := desc.Options().(interface{ GetDeprecated() bool })
	return ok && options.GetDeprecated()
}

func deprecationNote(desc protoreflect.Descriptor) string {
	return "Deprecated: " + string(desc.Name()) + " is marked as deprecated in " + desc.ParentFile().Path() + "."
}
