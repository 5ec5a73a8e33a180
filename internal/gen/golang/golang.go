// Package golang is the generator's back end for Go.
//
// It places each output file in a Go package, decides every name, and renders
// the result with the templates. It never imports package goplugin.
package golang

import (
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen/model"
)

// Params are the generator's parameters for Go. protogen reads the standard
// ones from the request too, but keeps their values to itself.
type Params struct {
	SourceRelative   bool
	Module           string
	AnnotateCode     bool
	PackageSuffix    string
	OutPackage       protogen.GoImportPath
	OutPackageName   string // optional
	HashicorpAdapter bool
}

// trimModule applies the module parameter to the path of an output file, and
// reports whether the file is inside that module.
func (p Params) trimModule(path string) (string, bool) {
	if p.Module == "" {
		return path, true
	}
	return strings.CutPrefix(path, p.Module+"/")
}

// Generate returns the Go files for req, or every mistake that it finds.
func Generate(req *pluginpb.CodeGeneratorRequest, defaults model.Defaults, params Params) ([]*pluginpb.CodeGeneratorResponse_File, error) {
	plugin, err := protogen.Options{}.New(req)
	if err != nil {
		return nil, err
	}
	files, err := (&builder{plugin: plugin, defaults: defaults, params: params}).build()
	if err != nil {
		return nil, err
	}
	contents, err := render(files)
	if err != nil {
		return nil, err
	}
	if params.AnnotateCode {
		return annotate(plugin, files, contents)
	}
	// The response is built here, because protogen would parse and print each file once more, to no effect.
	out := make([]*pluginpb.CodeGeneratorResponse_File, len(files))
	for i, f := range files {
		name, _ := params.trimModule(f.path)
		out[i] = &pluginpb.CodeGeneratorResponse_File{Name: &name, Content: proto.String(string(contents[i]))}
	}
	return out, nil
}

// checkOwnProtos reports a copy of one of our .proto files that has been given
// another Go package. Its messages would be registered twice, which is a panic
// at start-up.
func checkOwnProtos(r *model.Reporter, files []*protogen.File) {
	const want = runtimePackage + "/gopluginpb"
	for _, f := range files {
		ours := f.Desc.Package() == "goplugin.v1" &&
			slices.Contains([]string{"options.proto", "handles.proto"}, path.Base(f.Desc.Path()))
		if ours && f.GoImportPath != want {
			r.Addf(f.Desc, "its Go package must stay %s, not %s. Remove any M parameter for it. With buf's managed mode, add to buf.gen.yaml:\n"+
				"managed:\n  disable:\n    - path: %s", want, f.GoImportPath, path.Dir(f.Desc.Path()))
			return
		}
	}
}
