// Package typescript is the generator's back end for TypeScript. Its output
// lies beside that of protoc-gen-es, and calls the runtime in sdk/typescript.
package typescript

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/gen/embedded"
	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/text"
	_ "github.com/goplugin/goplugin/templates" // It registers the templates.
)

// Params are the generator's parameters for TypeScript.
type Params struct {
	// ImportExtension ends each relative import: ".js", ".ts" or nothing.
	ImportExtension string
}

// A Generator writes the files of one request.
type Generator struct {
	params    Params
	layout    *template.Template
	requested map[string]bool
	exports   map[string]exports // by the path of the .proto
}

// New returns the Generator for a request that asks for the given .proto files.
func New(params Params, requested []string) *Generator {
	g := &Generator{params: params, requested: make(map[string]bool), exports: make(map[string]exports)}
	g.layout = template.Must(template.New("typescript.tmpl").
		Funcs(template.FuncMap{"quote": quote, "doc": docComment, "list": style.Format}).
		ParseFS(embedded.Templates(), "typescript.tmpl"))
	for _, path := range requested {
		g.requested[path] = true
	}
	return g
}

func (g *Generator) exportsOf(desc protoreflect.Descriptor) exports {
	file := desc.ParentFile()
	if _, known := g.exports[file.Path()]; !known {
		g.exports[file.Path()] = exportsOf(file)
	}
	return g.exports[file.Path()]
}

// A file is one output file. Here and in service and method, the exported fields are those that the template uses.
type file struct {
	Source   string
	Imports  []text.List
	Services []*service
}

// A service is one service's declarations.
type service struct {
	declarations
	Descriptor  string // the constant of protoc-gen-es
	Protocol    model.Protocol
	Methods     []*method
	Doc         string
	Deprecation string // a last paragraph for the other declarations
}

// A method is one RPC.
type method struct {
	Name, WireName  string
	TimeoutMs       string    // a number, or empty
	Handler, Caller text.List // the signatures in the interface and in the client
	Doc             string
}

// File returns the path and the source of the file for the services of one .proto.
func (g *Generator) File(r *model.Reporter, desc protoreflect.FileDescriptor, services []*model.Service) (path, source string, err error) {
	f := &file{Source: text.OneLine(desc.Path())}
	imports := &importTable{Generator: g, importer: desc, scope: newModuleScope(), modules: make(map[string]map[string]imported)}
	for i, claim := range serviceNaming.Services(r, imports.scope, services) {
		f.Services = append(f.Services, newService(r, imports, services[i], claim))
	}
	f.Imports = imports.statements()
	var out strings.Builder
	err = g.layout.Execute(&out, f)
	return stem(desc) + "_goplugin.ts", out.String(), err
}

func newService(r *model.Reporter, imports *importTable, source *model.Service, claim *model.Claim) *service {
	s := &service{
		declarations: declarationsFor(claim.Name),
		Descriptor:   imports.descriptor(source.Desc, claim.Name+"Descriptor"),
		Protocol:     source.Protocol,
		Deprecation:  deprecation(source.Doc),
	}
	about := fmt.Sprintf("The %s service.\nA plugin implements it for {@link %s}.", source.Desc.FullName(), s.Serve)
	s.Doc = docComment(0, append(slices.Clone(source.Comment), about, claim.Note(), s.Deprecation)...)
	for i, claim := range methodNaming.Methods(r, newMethodScope(), source) {
		s.Methods = append(s.Methods, newMethod(imports, source.Methods[i], claim))
	}
	return s
}

func newMethod(imports *importTable, source *model.Method, claim *model.Claim) *method {
	rpc := source.Desc
	m := &method{Name: claim.Name, WireName: string(rpc.Name())}

	// Each side receives whole messages, and may send anything from which one can be created.
	request, requestSchema := imports.messageType(rpc.Input()), imports.schemaType(rpc.Input())
	response, responseSchema := imports.messageType(rpc.Output()), imports.schemaType(rpc.Output())
	handlerTakes, callerTakes := "request: "+request, "request: goplugin.Init<"+requestSchema+">"
	if rpc.IsStreamingClient() {
		handlerTakes, callerTakes = "requests: AsyncIterable<"+request+">", "requests: goplugin.Stream<"+requestSchema+">"
	}
	handlerGives, callerGives := "goplugin.Reply<"+responseSchema+">", "Promise<"+response+">"
	if rpc.IsStreamingServer() {
		handlerGives, callerGives = "goplugin.Stream<"+responseSchema+">", "AsyncIterable<"+response+">"
	}
	m.Handler = text.List{Open: m.Name + "(", Items: []string{handlerTakes, "context: goplugin.Context"}, Close: "): " + handlerGives + ";"}
	m.Caller = text.List{Open: m.Name + "(", Items: []string{callerTakes, "options?: goplugin.CallOptions"}, Close: "): " + callerGives + ";"}

	var timeout string
	if source.Timeout > 0 {
		m.TimeoutMs = strconv.FormatFloat(float64(source.Timeout)/float64(time.Millisecond), 'f', -1, 64)
		timeout = fmt.Sprintf("A call times out after %v, unless it has a deadline.", source.Timeout)
	}
	m.Doc = docComment(1, append(slices.Clone(source.Comment), timeout, source.Idempotency, claim.Note(), deprecation(source.Doc))...)
	return m
}

// deprecation returns the tag by which editors and linters know a deprecated declaration, or "".
func deprecation(doc model.Doc) string {
	if doc.Deprecation == "" {
		return ""
	}
	return "@deprecated " + doc.Deprecation
}
