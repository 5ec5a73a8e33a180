package golang

import (
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen/model"
)

// Outline returns the outline of a main package that implements one of the services of req.
func Outline(
	req *pluginpb.CodeGeneratorRequest, defaults model.Defaults, params Params, source *model.Service,
) (*model.Outline, error) {
	plugin, err := protogen.Options{}.New(req)
	if err != nil {
		return nil, err
	}
	b := &builder{plugin: plugin, defaults: defaults, params: params}
	files, err := b.build()
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		for _, s := range f.services {
			if s.proto.Desc.FullName() == source.Desc.FullName() {
				return b.outline(f.pkg, s, source), nil
			}
		}
	}
	return nil, fmt.Errorf("no Go code is generated for the service %s", source.Desc.FullName())
}

func (b *builder) outline(generated *goPackage, s *service, source *model.Service) *model.Outline {
	scope := make(model.Scope)
	scope.Reserve("the plugin and its test", strings.Fields(`main handlers launch io testing proto goplugintest
		t m client err got want response responses requests`)...)
	f := &file{imports: newImportTable(&goPackage{scope: scope})}
	declared := func(name string) string {
		ident := protogen.GoIdent{GoName: name, GoImportPath: generated.importPath}
		return f.imports.qualify(ident, protogen.GoPackageName(generated.name))
	}
	outline := &model.Outline{Interface: declared(s.Name), Serve: declared(s.Serve), Spec: declared(s.Spec)}
	for i, m := range s.Methods {
		rpc := source.Methods[i]
		request, response := b.messageType(f, m.proto.Input), b.messageType(f, m.proto.Output)
		outline.Handlers = append(outline.Handlers, model.Handler{
			Desc: rpc.Desc, Kind: rpc.Kind, Name: m.Name, Doc: comment(rpc.Comment...),
			Signature: signature(rpc.Desc, request, response), Request: request, Response: response,
		})
	}
	for _, spec := range f.Imports() {
		line := strconv.Quote(spec.Path)
		if spec.Alias != "" && !strings.HasSuffix(spec.Path, "/"+spec.Alias) {
			line = spec.Alias + " " + line
		}
		outline.Imports = append(outline.Imports, line)
	}
	return outline
}
