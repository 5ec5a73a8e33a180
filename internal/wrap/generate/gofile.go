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
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

//go:embed gofile.tmpl
var goTemplate string

const runtimePath = "github.com/goplugin/goplugin"

// A goFile is the model of the generated Go file. Its exported fields are those that the template
// uses.
type goFile struct {
	Package, Source string
	// Imports has the standard library's, and then the others.
	Imports   [2][]string
	Sentinels []goSentinel
	Omit      []string
	// Types and Errors have the Go type for the name of each field.
	Types, Errors []goSentinel
	// Streams is the package of io's interfaces if this one uses it, and IsStreams is set if this
	// one is that.
	Streams   string
	IsStreams bool
	Format    int
	Services  []*goService
}

type goSentinel struct{ Name, Value string }

type goService struct {
	// Declarations is nil unless --type named the interface.
	Declarations *declarations
	Name, Type   string
	// Client is empty for a type that has no proxy of its own, and NewProxy makes one with optional
	// interfaces.
	Client, NewProxy string
	Protocol         model.Protocol
	Methods          []*goMethod
	// Omitted holds the methods that the client answers by itself.
	Omitted []*goMethod
	// Calls holds the methods that the client passes on, which include those of its optional
	// interfaces.
	Calls []*goMethod
	// Optional has the names of the services of those interfaces, and Proxies the combinations of
	// them.
	Optional []string
	Proxies  []goProxy
	// ClientNeeds and ServerNeeds list the methods with no error result that a host in each role
	// can call.
	ClientNeeds, ServerNeeds []string
}

type goProxy struct {
	// Mask has a bit for each optional interface.
	Mask  string
	Types []string
}

type goMethod struct {
	Name, GoName, Request, Response string
	// Function is the method expression.
	Function string
	Keeps    bool
	// IsSilent is set for a method that is left out, and has no error result with which to say so.
	IsSilent bool
	// Signature, Pointers and Results are the parts of the client's method.
	Signature, Pointers, Results string
}

func newGoFile(r *reporter, s *schema, at place) *goFile {
	f := &goFile{Package: at.name, Source: s.source(at), Omit: s.omitted, IsStreams: s.isStreams,
		Format: convert.Format}
	sp := &speller{reporter: r, taken: map[string]bool{"wrapped": true, "client": true, "init": true, "c": true,
		"has": true, "with": true}, names: map[string]string{
		"context": "context", "google.golang.org/grpc": "grpc", runtimePath: "goplugin", runtimePath + "/wrap": "wrap",
	}}
	if s.isStreams {
		sp.names = map[string]string{runtimePath + "/wrap": "wrap"}
	}
	if s.usesStreams {
		sp.names[runtimePath+"/wrap/wrapio"], f.Streams = "wrapio", "wrapio.Package"
	}
	if len(s.registered)+len(s.errorTypes) > 0 {
		sp.names["reflect"] = "reflect"
	}
	for _, name := range sp.names {
		sp.taken[name] = true
	}
	for _, m := range s.messages {
		sp.taken[m.name] = true
	}
	for _, svc := range s.services {
		out := &goService{Name: s.pkg + "." + svc.name}
		if svc.goName != "" {
			out.ClientNeeds, out.ServerNeeds = silentMethods(svc, true), silentMethods(svc, false)
			out.Declarations = new(declarationsFor(svc.goName))
			for _, name := range out.Declarations.all() {
				if sp.taken[name] {
					r.refuse(svc.pos, "%s and another interface would both declare %s; wrap one of them through an "+
						"alias with another name", svc.goName, name)
				}
				sp.taken[name] = true
			}
		}
		if types.IsInterface(svc.goType) && svc.base == nil && svc.isStream == s.isStreams {
			out.Client = "remote" + svc.name
			sp.taken[out.Client], sp.taken["new"+svc.name+"Proxy"] = true, true
			out.NewProxy = "new" + svc.name + "Proxy"
		}
		f.Services = append(f.Services, out)
	}
	for i, svc := range s.services {
		f.Services[i].spell(sp, s, svc)
	}
	for _, a := range s.registered {
		f.Types = append(f.Types, goSentinel{a.name, sp.spell(a.goType)})
	}
	for _, a := range s.errorTypes {
		f.Errors = append(f.Errors, goSentinel{a.name, sp.spell(a.goType)})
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

func (out *goService) spell(sp *speller, s *schema, svc *service) {
	sp.at = svc.pos
	out.Type = sp.spell(svc.goType)
	for _, m := range svc.methods {
		spelled := &goMethod{Name: m.name, Function: "nil", Keeps: m.keeps}
		if types.IsInterface(svc.goType) {
			spelled.Function = out.Type + "." + m.goName
		}
		if !svc.isStream {
			spelled.Request, spelled.Response = m.request.name, m.response.name
			out.Methods = append(out.Methods, spelled)
		}
	}
	if out.Client == "" {
		return
	}
	calls, omitted := slices.Clone(svc.methods), slices.Clone(svc.omitted)
	var optionalTypes []string
	for _, o := range svc.optional {
		calls, optionalTypes = append(calls, o.methods...), append(optionalTypes, sp.spell(o.goType))
		if o.service == nil {
			out.Optional = append(out.Optional, convert.StreamsPackage+"."+describe(o.goType, ""))
			continue
		}
		out.Optional, omitted = append(out.Optional, s.pkg+"."+o.service.name), append(omitted, o.service.omitted...)
	}
	seen := map[string]bool{}
	for i, m := range slices.Concat(calls, omitted) {
		switch {
		case seen[m.goName]:
		case i < len(calls):
			out.Calls = append(out.Calls, newGoMethod(sp, out, m, false))
		default:
			out.Omitted = append(out.Omitted, newGoMethod(sp, out, m, true))
		}
		seen[m.goName] = true
	}
	for _, set := range svc.sets {
		proxy := goProxy{Mask: fmt.Sprintf("%#x", uint64(set))}
		for i, name := range optionalTypes {
			if set&(1<<i) != 0 {
				proxy.Types = append(proxy.Types, name)
			}
		}
		out.Proxies = append(out.Proxies, proxy)
	}
}

// newGoMethod returns a method of a client.
func newGoMethod(sp *speller, s *goService, m *method, omitted bool) *goMethod {
	out := &goMethod{Name: m.name, GoName: m.goName}
	taken := map[string]bool{"c": true, "goplugin": omitted} // These are the only other names in the method's body.
	params, results := localNames(m.signature.Params(), "arg", taken),
		localNames(m.signature.Results(), "result", taken)
	sp.at = m.pos
	out.Signature, out.Results = sp.signature(m.signature, params, results), strings.Join(results, ", ")
	if last := len(results) - 1; omitted && last >= 0 && isError(m.signature.Results().At(last).Type()) {
		out.Results = strings.Join(append(results[:last:last],
			fmt.Sprintf("goplugin.Unimplemented(%q)", s.Name+"."+m.goName)), ", ")
	}
	out.IsSilent = omitted && !endsWithError(m.signature.Results())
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
	protocols := model.Services(&mistakes, file, model.Defaults{Traits: own.Traits()})
	for i, s := range protocols { // Those of io's streams come last, and are not in the file.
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
