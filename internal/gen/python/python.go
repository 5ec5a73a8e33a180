// Package python is the generator's back end for Python. Its output lies beside
// that of protoc's --python_out, and calls the runtime in sdk/python.
package python

import (
	"fmt"
	"slices"
	"strings"
	"text/template"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/gen/embedded"
	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/text"
	_ "github.com/goplugin/goplugin/templates" // It registers the templates.
)

// A Generator writes the files of one request.
type Generator struct {
	layout *template.Template
}

// New returns a Generator.
func New() *Generator {
	return &Generator{layout: template.Must(template.New("python.tmpl").
		Funcs(template.FuncMap{"quote": quote, "doc": docstring, "prose": prose, "list": formatList, "items": items}).
		ParseFS(embedded.Templates(), "python.tmpl"))}
}

// items makes a list from its opening, its items and its closing, in the order in which they are written.
func items(parts ...string) text.List {
	last := len(parts) - 1
	return text.List{Open: parts[0], Items: parts[1:last], Close: parts[last]}
}

// A file is one output file. Here and in service and method, the exported fields are those that the template uses.
type file struct {
	Source                   string
	StandardImports, Imports []string
	Lookups                  []text.List
	Module                   string // the local name of the .proto's own module
	Services                 []*service
}

// A service is one service's declarations.
type service struct {
	declarations
	FullName    string
	Protocol    model.Protocol
	Methods     []*method
	Doc         string
	Deprecation string // a last paragraph for the other declarations
}

// File returns the path and the source of the file for the services of one .proto.
func (g *Generator) File(r *model.Reporter, desc protoreflect.FileDescriptor, services []*model.Service) (path, source string, err error) {
	scope := newScope()
	claims := serviceNaming.Services(r, scope, services)
	// Every method is named before any import, which must not be hidden by one.
	methodClaims := make([][]*model.Claim, len(services))
	for i, s := range services {
		methodClaims[i] = methodNaming.Methods(r, newScope(), s)
		for _, claim := range methodClaims[i] {
			scope.Reserve(string(s.Desc.FullName()), claim.Name)
		}
	}

	imports := newImportTable(scope)
	imports.use("typing", "Unpack")
	f := &file{Source: text.OneLine(desc.Path()), Module: imports.module(desc)}
	for i, source := range services {
		s := newService(source, claims[i])
		for j, rpc := range source.Methods {
			s.Methods = append(s.Methods, newMethod(imports, rpc, methodClaims[i][j]))
		}
		f.Services = append(f.Services, s)
	}
	f.StandardImports, f.Imports, f.Lookups = imports.standardStatements(), imports.otherStatements(), imports.lookups

	var out strings.Builder
	err = g.layout.Execute(&out, f)
	return strings.ReplaceAll(moduleStem(desc), ".", "/") + "_goplugin.py", out.String(), err
}

func newService(source *model.Service, claim *model.Claim) *service {
	s := &service{
		declarations: declarationsFor(claim.Name),
		FullName:     string(source.Desc.FullName()),
		Protocol:     source.Protocol,
		Deprecation:  deprecation(source.Doc),
	}
	s.Doc = docstring(1, append(slices.Clone(source.Comment),
		prose(fmt.Sprintf("The %s service.", s.FullName)),
		prose(fmt.Sprintf("A plugin subclasses it, and passes an instance to %s. A method that is not overridden is unimplemented.", s.Serve)),
		prose(claim.Note()), s.Deprecation)...)
	return s
}

// deprecation returns a paragraph for a docstring, or "". The decorator warnings.deprecated would need Python 3.13.
func deprecation(doc model.Doc) string {
	if doc.Deprecation == "" {
		return ""
	}
	return prose("Deprecated: " + doc.Deprecation)
}
