package golang

import (
	"go/token"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/gen/model"
)

// neighbors is the scope of a Go package, as the other generators fill it.
type neighbors model.Scope

// reserveFile adds what protoc-gen-go and protoc-gen-go-grpc declare for
// f. It covers every API level, and assumes that both run, so that changing
// their configuration renames nothing of ours.
func (s neighbors) reserveFile(plugin *protogen.Plugin, f *protogen.File) {
	s[f.GoDescriptorIdent.GoName] = "protoc-gen-go"
	for _, declared := range withPublicImports(plugin, f) {
		s.reserveTypes(declared.Messages, declared.Enums, declared.Extensions)
	}
	for _, dependency := range f.Proto.GetDependency() {
		for _, imported := range withPublicImports(plugin, plugin.FilesByPath[dependency]) {
			if imported.GoImportPath != f.GoImportPath {
				s.reserveImport(imported)
			}
		}
	}
	for _, service := range f.Services {
		name := service.GoName
		s.reserve(service.Desc,
			name+"Client", "New"+name+"Client", strings.ToLower(name[:1])+name[1:]+"Client",
			name+"Server", "Unimplemented"+name+"Server", "Unsafe"+name+"Server", "Register"+name+"Server",
			name+"_ServiceDesc")
		for _, method := range service.Methods {
			prefix := name + "_" + method.GoName
			s.reserve(method.Desc, prefix+"_FullMethodName", prefix+"Client", prefix+"Server")
		}
	}
}

func (s neighbors) reserve(owner protoreflect.Descriptor, identifiers ...string) {
	model.Scope(s).Reserve(string(owner.FullName()), identifiers...)
}

// reserveImport adds the name under which the other generators import f, if
// this generator could declare it too: Go lets no file import a name that its package declares.
func (s neighbors) reserveImport(f *protogen.File) {
	name := unsafeInPackageName.ReplaceAllString(path.Base(string(f.GoImportPath)), "_")
	if token.IsExported(strings.TrimPrefix(name, clientPrefix)) {
		s[name] = "the package of " + f.Desc.Path()
	}
}

// withPublicImports returns f and the files whose declarations it re-exports.
func withPublicImports(plugin *protogen.Plugin, f *protogen.File) []*protogen.File {
	files := []*protogen.File{f}
	for next := 0; next < len(files); next++ {
		descriptor := files[next].Proto
		for _, i := range descriptor.GetPublicDependency() {
			if imported := plugin.FilesByPath[descriptor.GetDependency()[i]]; !slices.Contains(files, imported) {
				files = append(files, imported)
			}
		}
	}
	return files
}

func (s neighbors) reserveTypes(messages []*protogen.Message, enums []*protogen.Enum, extensions []*protogen.Extension) {
	for _, enum := range enums {
		name := enum.GoIdent.GoName
		s.reserve(enum.Desc, name, name+"_name", name+"_value")
		for _, value := range enum.Values {
			s.reserve(value.Desc, value.GoIdent.GoName)
			if alias := value.PrefixedAlias.GoName; alias != "" {
				s.reserve(value.Desc, alias)
			}
		}
	}
	for _, extension := range extensions {
		s.reserve(extension.Desc, "E_"+extension.GoIdent.GoName)
	}
	for _, message := range messages {
		if message.Desc.IsMapEntry() {
			continue
		}
		name := message.GoIdent.GoName
		s.reserve(message.Desc, name, name+"_builder")
		for _, field := range message.Fields {
			if field.Desc.HasDefault() {
				s.reserve(field.Desc, "Default_"+name+"_"+field.GoName)
			}
			if oneof := field.Oneof; oneof != nil && !oneof.Desc.IsSynthetic() {
				s.reserve(field.Desc, field.GoIdent.GoName, name+"_"+field.GoName+"_case")
				s.reserve(oneof.Desc, name+"_"+oneof.GoName+"_not_set_case")
			}
		}
		s.reserveTypes(message.Messages, message.Enums, message.Extensions)
	}
}
