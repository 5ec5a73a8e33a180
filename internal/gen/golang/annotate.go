package golang

import (
	"errors"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/types/pluginpb"
)

// annotate returns each file followed by the .meta file that links its
// declarations to the .proto, for code indexers.
func annotate(plugin *protogen.Plugin, files []*file, contents [][]byte) ([]*pluginpb.CodeGeneratorResponse_File, error) {
	for i, f := range files {
		out := plugin.NewGeneratedFile(f.path, f.pkg.importPath)
		if _, err := out.Write(contents[i]); err != nil {
			return nil, err
		}
		for _, s := range f.services {
			for _, symbol := range []string{s.Name, s.Spec, s.Serve, s.Launch, s.Bind, s.Dispense, s.Unimplemented} {
				out.AnnotateSymbol(symbol, protogen.Annotation{Location: s.proto.Location})
			}
			for _, m := range s.Methods {
				out.AnnotateSymbol(s.Name+"."+m.Name, protogen.Annotation{Location: m.proto.Location})
			}
		}
	}
	resp := plugin.Response()
	if resp.Error != nil {
		return nil, errors.New(resp.GetError())
	}
	return resp.GetFile(), nil
}
