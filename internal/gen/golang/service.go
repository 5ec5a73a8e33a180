package golang

import (
	"path"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"

	"github.com/goplugin/goplugin/internal/gen/model"
)

// A file is one output file. Here and in service and method, the exported
// fields and methods are those that the templates use.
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

// ImportGroups returns the standard library's imports and then the others, as goimports has them.
// That package cannot be used: linking it makes every start of a program create a directory.
func (f *file) ImportGroups() (groups [2][]importSpec) {
	for _, spec := range f.Imports() {
		if root, _, _ := strings.Cut(spec.Path, "/"); strings.Contains(root, ".") {
			groups[1] = append(groups[1], spec)
		} else {
			groups[0] = append(groups[0], spec)
		}
	}
	return groups
}

// SourceComment returns a comment that names the .proto.
func (f *file) SourceComment() string { return comment("Source: " + f.proto.Desc.Path()) }

// A service is one service's declarations.
type service struct {
	proto *protogen.Service
	claim *model.Claim

	declarations
	FullName, Source string
	Protocol         model.Protocol
	Preset           string // the runtime's constant, such as PresetTerraform, or empty
	Methods          []*method
	HashicorpAdapter bool

	Comment     string // from the .proto
	Notes       string // ours, for the interface
	Deprecation string // a last paragraph for the other declarations
}

// A builder translates the model of a request into Go.
type builder struct {
	reporter model.Reporter
	plugin   *protogen.Plugin
	defaults model.Defaults
	params   Params
}

// build returns the files to write, or every mistake that it finds.
func (b *builder) build() ([]*file, error) {
	checkOwnProtos(&b.reporter, b.plugin.Files)
	layout := newLayout(b.plugin, b.params)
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
	return files, b.reporter.Err()
}

// nameServices comes before any file is built, because an import must not be
// named like a declaration anywhere in the package.
func (b *builder) nameServices(pkg *goPackage) {
	var claims []*model.Claim
	for _, f := range pkg.files {
		for _, s := range f.services {
			s.claim = goName.Claim(&b.reporter, s.proto.Desc, s.proto.GoName)
			claims = append(claims, s.claim)
		}
	}
	pkg.scope.Assign(&b.reporter, claims, serviceIdentifiers)
}

func (b *builder) buildFile(f *file) {
	f.imports.use(contextPackage)
	f.imports.use(grpcPackage)
	f.imports.use(runtimePackage)
	if b.params.HashicorpAdapter {
		f.imports.use(hashicorpPackage)
	}
	for i, source := range model.Services(&b.reporter, f.proto.Desc, b.defaults) {
		b.buildService(f, f.services[i], source)
	}
	// The runtime looks services up in the protobuf registry. If Go leaves out
	// the file that registers them, there may be no package to import.
	if alwaysBuilt(path.Base(f.proto.GeneratedFilenamePrefix) + ".pb.go") {
		f.imports.link(f.proto.GoImportPath)
	}
}

func (b *builder) buildService(f *file, s *service, source *model.Service) {
	s.declarations = declarationsFor(s.claim.Name)
	s.FullName, s.Source = string(source.Desc.FullName()), f.proto.Desc.Path()
	s.HashicorpAdapter = b.params.HashicorpAdapter
	s.Protocol = source.Protocol
	if name := source.Protocol.Preset; name != "" {
		s.Preset = "Preset" + strings.ToUpper(name[:1]) + name[1:]
	}

	s.Comment = comment(source.Comment...)
	s.Notes = comment(s.claim.Note(), deprecation(source.Doc))
	if source.Deprecation != "" {
		s.Deprecation = "//\n" + comment(deprecation(source.Doc))
	}

	claims := make([]*model.Claim, len(s.proto.Methods))
	for i, m := range s.proto.Methods {
		claims[i] = goName.Claim(&b.reporter, m.Desc, m.GoName)
	}
	newMethodScope().Assign(&b.reporter, claims, model.Itself)
	for i, m := range s.proto.Methods {
		s.Methods = append(s.Methods, b.buildMethod(f, m, source.Methods[i], claims[i]))
	}
}

// messageType returns the Go type of message as f must spell it.
func (b *builder) messageType(f *file, message *protogen.Message) string {
	if model.IsDeprecated(message.Desc) {
		f.UsesDeprecated = true
	}
	source := b.plugin.FilesByPath[message.Desc.ParentFile().Path()]
	return f.imports.qualify(message.GoIdent, source.GoPackageName)
}
