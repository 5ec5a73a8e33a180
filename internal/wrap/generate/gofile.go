package generate

import (
	"bytes"
	_ "embed"
	"fmt"
	"go/format"
	"go/types"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
)

//go:embed gofile.tmpl
var goTemplate string

const runtimePath = "github.com/goplugin/goplugin"

// A goFile is the model of the generated Go file. Its exported fields are those that the template uses.
type goFile struct {
	Package, Source string
	// Imports has the standard library's, and then the others.
	Imports   [2][]string
	Sentinels []goSentinel
	Omit      []string
	Services  []*goService
}

type goSentinel struct{ Name, Value string }

type goService struct {
	// Declarations is nil unless --type named the interface.
	Declarations *declarations
	Name, Type   string
	// Client is empty for a function type.
	Client   string
	Protocol model.Protocol
	Methods  []*goMethod
	// Omitted holds the methods that the client answers by itself.
	Omitted []*goMethod
}

type goMethod struct {
	Name, GoName, Request, Response string
	// Function is the method expression.
	Function string
	Keeps    bool
	// Signature, Pointers and Results are the parts of the client's method.
	Signature, Pointers, Results string
}

func newGoFile(r *reporter, s *schema, at place) *goFile {
	f := &goFile{Package: at.name, Source: s.source(at), Omit: s.omitted}
	sp := &speller{reporter: r, taken: map[string]bool{"wrapped": true, "client": true, "init": true}, names: map[string]string{
		"context": "context", "google.golang.org/grpc": "grpc", runtimePath: "goplugin", runtimePath + "/wrap": "wrap",
	}}
	for _, name := range sp.names {
		sp.taken[name] = true
	}
	for _, m := range s.messages {
		sp.taken[m.name] = true
	}
	for _, svc := range s.services {
		out := &goService{Name: s.pkg + "." + svc.name}
		if svc.goName != "" {
			out.Declarations = new(declarationsFor(svc.goName))
			for _, name := range out.Declarations.all() {
				if sp.taken[name] {
					r.refuse(svc.pos, "%s and another interface would both declare %s; wrap one of them through an alias with another name", svc.goName, name)
				}
				sp.taken[name] = true
			}
		}
		if types.IsInterface(svc.goType) {
			out.Client = "remote" + svc.name
			sp.taken[out.Client] = true
		}
		f.Services = append(f.Services, out)
	}
	for i, svc := range s.services {
		out := f.Services[i]
		sp.at = svc.pos
		out.Type = sp.spell(svc.goType)
		for _, m := range svc.methods {
			out.Methods = append(out.Methods, newGoMethod(sp, out, m))
		}
		for _, m := range svc.omitted {
			out.Omitted = append(out.Omitted, newGoMethod(sp, out, m))
		}
	}
	for _, v := range s.sentinels {
		name := v.Pkg().Name() + "." + v.Name()
		if slices.ContainsFunc(f.Sentinels, func(other goSentinel) bool { return other.Name == name }) {
			name = v.Pkg().Path() + "." + v.Name()
		}
		f.Sentinels = append(f.Sentinels, goSentinel{name, sp.qualify(v)})
	}
	for _, importPath := range slices.Sorted(maps.Keys(sp.names)) {
		line, group := strconv.Quote(importPath), 0
		if name := sp.names[importPath]; name != path.Base(importPath) {
			line = name + " " + line
		}
		if first, _, _ := strings.Cut(importPath, "/"); strings.Contains(first, ".") {
			group = 1
		}
		f.Imports[group] = append(f.Imports[group], line)
	}
	return f
}

func newGoMethod(sp *speller, s *goService, m *method) *goMethod {
	out := &goMethod{Name: m.name, GoName: m.goName, Function: "nil", Keeps: m.keeps}
	omitted := m.request == nil
	if !omitted {
		out.Request, out.Response = m.request.name, m.response.name
	}
	if s.Client == "" {
		return out
	}
	taken := map[string]bool{"c": true, "goplugin": omitted} // These are the only other names in the method's body.
	params, results := localNames(m.signature.Params(), "arg", taken), localNames(m.signature.Results(), "result", taken)
	sp.at = m.pos
	out.Function, out.Signature, out.Results = s.Type+"."+m.goName, sp.signature(m.signature, params, results), strings.Join(results, ", ")
	if last := len(results) - 1; omitted && last >= 0 && isError(m.signature.Results().At(last).Type()) {
		out.Results = strings.Join(append(results[:last:last], fmt.Sprintf("goplugin.Unimplemented(%q)", s.Name+"."+m.goName)), ", ")
	}
	for _, name := range slices.Concat(params, results) {
		out.Pointers += ", &" + name
	}
	return out
}

// localNames keeps the names that the user gave, and makes up the rest.
func localNames(tuple *types.Tuple, unnamed string, taken map[string]bool) []string {
	names := make([]string, tuple.Len())
	for i := range names {
		name, t := tuple.At(i).Name(), tuple.At(i).Type()
		switch {
		case name != "" && name != "_":
		case isNamed(t, "context", "Context"):
			name = "ctx"
		case isError(t):
			name = "err"
		case len(names) == 1 || len(names) == 2 && isError(tuple.At(1).Type()):
			name = unnamed
		default:
			name = unnamed + strconv.Itoa(i+1)
		}
		for taken[name] {
			name += "_"
		}
		names[i], taken[name] = name, true
	}
	return names
}

// render completes the model from the compiled .proto, and returns the file. The handshake
// comes from the generator's model, so it is the one that other languages derive.
func (f *goFile) render(file protoreflect.FileDescriptor, goNames map[string]string) ([]byte, error) {
	own, _ := dialect.ByPreset("")
	var mistakes model.Reporter
	for i, s := range model.Services(&mistakes, file, model.Defaults{Traits: own.Traits()}) {
		f.Services[i].Protocol = s.Protocol
		for _, m := range f.Services[i].Methods {
			m.Request, m.Response = goNames[m.Request], goNames[m.Response]
		}
	}
	if err := mistakes.Err(); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	if err := template.Must(template.New("").Parse(goTemplate)).Execute(&out, f); err != nil {
		return nil, err
	}
	formatted, err := format.Source(out.Bytes())
	if err != nil {
		return nil, fmt.Errorf("the generated Go does not parse, which is a bug in goplugin: %w", err)
	}
	return formatted, nil
}
