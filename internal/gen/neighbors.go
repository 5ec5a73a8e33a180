package gen

import (
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// reserveNeighbors adds what protoc-gen-go and protoc-gen-go-grpc declare for
// f. It covers every API level, and assumes that both run, so that changing
// their configuration renames nothing of ours.
func (s scope) reserveNeighbors(plugin *protogen.Plugin, f *protogen.File) {
	s[f.GoDescriptorIdent.GoName] = "protoc-gen-go"
	s.reserveFile(plugin, f, make(map[*protogen.File]bool))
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

func (s scope) reserve(owner protoreflect.Descriptor, identifiers ...string) {
	for _, identifier := range identifiers {
		s[identifier] = string(owner.FullName())
	}
}

// reserveFile follows public imports, whose declarations protoc-gen-go repeats
// as aliases.
func (s scope) reserveFile(plugin *protogen.Plugin, f *protogen.File, seen map[*protogen.File]bool) {
	if seen[f] {
		return
	}
	seen[f] = true
	s.reserveTypes(f.Messages, f.Enums, f.Extensions)
	for i, imports := 0, f.Desc.Imports(); i < imports.Len(); i++ {
		if imported := imports.Get(i); imported.IsPublic {
			s.reserveFile(plugin, plugin.FilesByPath[imported.Path()], seen)
		}
	}
}

func (s scope) reserveTypes(messages []*protogen.Message, enums []*protogen.Enum, extensions []*protogen.Extension) {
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
