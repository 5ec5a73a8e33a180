package generate

import (
	"cmp"
	"fmt"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/goplugin/goplugin/internal/gen/text"
)

// A builder makes the schema of some interfaces, and refuses what cannot cross.
type builder struct {
	*reporter
	schema *schema
	// These hold what has been built for each type, which is what ends the walk of a recursive one.
	services, messages, entries typeutil.Map
	// omit holds each --omit, and whether it has matched a field.
	omit map[string]bool
}

func buildSchema(r *reporter, config Config) *schema {
	b := &builder{reporter: r, schema: new(schema), omit: map[string]bool{}}
	for _, name := range config.Omit {
		b.omit[name] = false
	}
	for i, name := range config.Types {
		if !slices.Contains(config.Types[:i], name) {
			b.declare(name)
		}
	}
	declaring := []*types.Package{r.src.pkg.Types}
	for _, s := range slices.Clone(b.schema.services) {
		b.addMethods(s)
		for m := range s.goType.Underlying().(*types.Interface).Methods() {
			if pkg := m.Pkg(); pkg != nil && !r.src.standard[pkg] && !slices.Contains(declaring, pkg) {
				declaring = append(declaring, pkg)
			}
		}
	}
	b.findSentinels(declaring)
	for _, name := range config.Omit {
		if !b.omit[name] && len(r.mistakes) == 0 {
			r.refuse(token.NoPos, "--omit %s matches no field or method that the interfaces use; write it as package.Type.Name, or remove it", name)
		}
	}
	slices.Sort(b.schema.omitted)
	b.schema.omitted = slices.Compact(b.schema.omitted)
	return b.schema
}

// declare adds the service of an interface that --type names.
func (b *builder) declare(name string) {
	scope := b.src.pkg.Types.Scope()
	object, ok := scope.Lookup(name).(*types.TypeName)
	if !ok {
		interfaces := slices.DeleteFunc(scope.Names(), func(name string) bool {
			object, ok := scope.Lookup(name).(*types.TypeName)
			return !ok || !object.Exported() || !types.IsInterface(object.Type())
		})
		b.refuse(token.NoPos, "package %s has no type %q (its interfaces: %s); for an instance of a generic interface or another package's, declare an alias and name that",
			b.src.pkg.Name, name, cmp.Or(strings.Join(interfaces, ", "), "none"))
		return
	}
	t := object.Type()
	generic, _ := t.(interface{ TypeParams() *types.TypeParamList })
	switch at := (site{pos: object.Pos(), name: name}); {
	case t.Underlying() == types.Typ[types.Invalid]:
		b.refuseInvalid(at)
	case !types.IsInterface(t):
		b.refuse(at.pos, "%s is not an interface; declare an interface with its methods, and name that", name)
	case !object.Exported():
		b.refuse(at.pos, "%s is not exported, so the generated package cannot use it; export it", name)
	case generic != nil && generic.TypeParams().Len() > 0:
		b.refuse(at.pos, "%s is generic; declare an instance, as in \"type String%[1]s = %[1]s[string]\", and name that", name)
	case b.checkInterface(t, at):
		s := &service{goType: t, pos: at.pos, goName: name, name: ascii(name), doc: cmp.Or(b.src.doc(at.pos), b.typeDoc(t))}
		b.schema.services = append(b.schema.services, s)
		if b.services.At(t) == nil {
			b.services.Set(t, s)
		}
	}
}

func (b *builder) checkInterface(t types.Type, at site) bool {
	iface := t.Underlying().(*types.Interface)
	switch {
	case embedsInvalid(iface):
		b.refuseInvalid(at)
	case !iface.IsMethodSet():
		b.refuse(at.pos, "%s is a constraint, which no value can have as its type; remove its type terms", at.name)
	case iface.NumMethods() == 0:
		b.cannotCross(at, t, "the other side could not know what it holds", "use a concrete type, json.RawMessage, or an interface with methods")
	default:
		for m := range iface.Methods() {
			if !m.Exported() {
				b.cannotCross(at, t, "no other package can implement its method "+m.Name(), "export or remove that method")
				return false
			}
		}
		return true
	}
	return false
}

// embedsInvalid finds an embedded interface that did not compile, whose methods would be missing without a word.
func embedsInvalid(iface *types.Interface) bool {
	for embedded := range iface.EmbeddedTypes() {
		inner, ok := embedded.Underlying().(*types.Interface)
		if embedded.Underlying() == types.Typ[types.Invalid] || ok && embedsInvalid(inner) {
			return true
		}
	}
	return false
}

// handleService returns the service of an interface or a function type that is used as a value.
func (b *builder) handleService(t types.Type, at site) *service {
	if known, ok := b.services.At(t).(*service); ok {
		b.warnOfFunction(known, at)
		return known
	}
	s := &service{goType: t, pos: at.pos, name: describe(t, at.hint), doc: b.typeDoc(t)}
	if types.IsInterface(t) && !b.checkInterface(t, at) {
		return s
	}
	b.services.Set(t, s)
	b.schema.services = append(b.schema.services, s)
	b.warnOfFunction(s, at)
	b.addMethods(s)
	return s
}

// warnOfFunction warns once of a function type with no error result. A yield needs none, since its failure is its iterator's.
func (b *builder) warnOfFunction(s *service, at site) {
	if signature, ok := s.goType.Underlying().(*types.Signature); ok && !at.isYield && !s.warned {
		s.warned = true
		b.warnIfSilent(at.pos, b.src.show(s.goType), signature)
	}
}

// warnIfSilent warns of a method or a function that has no way to report a failure.
func (b *builder) warnIfSilent(at token.Pos, label string, signature *types.Signature) {
	switch yield := yieldOf(signature); {
	case endsWithError(signature.Results()), yield != nil && endsWithError(yield.Params()):
	case yield != nil:
		b.warn(at, "%s yields no error, so a call that fails ends the loop early and only logs why; use an iter.Seq2[T, error], or see goplugin.WithCallErrorHandler", label)
	default:
		b.warn(at, "%s has no error result, so a call that fails returns zero values and only logs why; add one, or see goplugin.WithCallErrorHandler", label)
	}
}

func (b *builder) addMethods(s *service) {
	if signature, ok := s.goType.Underlying().(*types.Signature); ok {
		b.addMethod(s, &method{pos: s.pos, goName: "Call", signature: signature})
		return
	}
	for _, m := range declaredOrder(s.goType.Underlying().(*types.Interface)) {
		added := &method{pos: cmp.Or(m.Pos(), s.pos), goName: m.Name(), doc: b.src.doc(m.Pos()), signature: m.Signature()}
		if named, _ := types.Unalias(s.goType).(*types.Named); b.flagged(named, m.Name()) {
			s.omitted = append(s.omitted, added)
		} else {
			b.addMethod(s, added)
		}
	}
}

// declaredOrder returns an interface's own methods as they are written, and then those of each embedded interface.
func declaredOrder(iface *types.Interface) []*types.Func {
	methods := slices.SortedFunc(iface.ExplicitMethods(), func(a, b *types.Func) int { return cmp.Compare(a.Pos(), b.Pos()) })
	for embedded := range iface.EmbeddedTypes() {
		for _, m := range declaredOrder(embedded.Underlying().(*types.Interface)) {
			if !slices.ContainsFunc(methods, func(known *types.Func) bool { return known.Name() == m.Name() }) {
				methods = append(methods, m)
			}
		}
	}
	return methods
}

func (b *builder) addMethod(s *service, m *method) {
	m.name = ascii(m.goName)
	s.methods = append(s.methods, m)
	label, stem, prefix := cmp.Or(s.goName, b.src.show(s.goType))+"."+m.goName, text.PascalCase(m.name), text.PascalCase(s.name)
	if !types.IsInterface(s.goType) {
		label, stem, prefix = b.src.show(s.goType), prefix, ""
	} else if s.goName == "" {
		stem, prefix = prefix+stem, ""
	}
	for _, directive := range b.src.directives(m.pos) {
		if m.keeps = true; directive != "keep" {
			b.refuse(m.pos, "%s: //goplugin:%s is not a directive; the only one is //goplugin:keep", label, directive)
		}
	}
	m.request = b.addMessage(&message{role: roleTuple, name: stem + "Request", prefix: prefix})
	m.response = b.addMessage(&message{role: roleTuple, name: stem + "Response", prefix: prefix})

	params, results := slices.Collect(m.signature.Params().Variables()), slices.Collect(m.signature.Results().Variables())
	if i := slices.IndexFunc(params, func(v *types.Var) bool { return isNamed(v.Type(), "context", "Context") }); i >= 0 {
		params = slices.Delete(params, i, i+1)
	}
	fails := endsWithError(m.signature.Results())
	if fails {
		results = results[:len(results)-1]
	}
	if types.IsInterface(s.goType) {
		b.warnIfSilent(m.pos, label, m.signature)
	}
	if isRead(m) {
		params[0], results[0] = types.NewParam(m.pos, nil, "size", results[0].Type()), types.NewParam(m.pos, nil, "data", params[0].Type())
	} else if strings.HasPrefix(m.goName, "Read") && slices.ContainsFunc(params, func(v *types.Var) bool { return isBytes(v.Type()) }) {
		b.warn(m.pos, "%s gets a copy of its bytes, so its caller will not see what it writes there; if it fills them, return them instead", label)
	}
	var remedy string
	if named, ok := types.Unalias(s.goType).(*types.Named); ok && types.IsInterface(named) && named.Obj().Pkg() != nil {
		remedy = "leave the method out with " + omitFlag(named, m.goName)
	}
	b.addTuple(m.request, params, "arg", site{pos: m.pos, name: label + ": parameter", hint: stem, remedy: remedy, isYield: !m.keeps && yieldOf(m.signature) != nil})
	b.addTuple(m.response, results, "result", site{pos: m.pos, name: label + ": result", hint: stem, remedy: remedy})
	if fails {
		m.response.fields = append(m.response.fields, &field{
			shape: shape{message: b.errorMessage()}, site: site{pos: m.pos, name: label + ": the error"}, name: errorField,
			doc: "An error that comes with results, or that names a sentinel. Any other fails the RPC.",
		})
	}
}

// errorField is the name of a response's field for the method's error.
const errorField = "error"

func (b *builder) addTuple(m *message, variables []*types.Var, unnamed string, method site) {
	taken := newScope(errorField, reflectMethod)
	for i, v := range variables {
		name, shown := v.Name(), v.Name()
		if name == "" || name == "_" {
			if name, shown = unnamed, strconv.Itoa(i+1); len(variables) > 1 {
				name += shown
			}
		}
		at := method
		at.pos, at.name, at.hint = cmp.Or(v.Pos(), method.pos), method.name+" "+shown, method.hint+text.PascalCase(ascii(name))
		m.fields = append(m.fields, &field{shape: b.field(v.Type(), at), site: at, name: taken.take(text.SnakeCase(ascii(name)), "_")})
	}
}

// isRead recognizes the methods of io.Reader and io.ReaderAt, as package wrap does.
func isRead(m *method) bool {
	switch m.goName {
	case "Read":
		return hasSignature(m.signature, []types.Type{byteSlice}, types.Typ[types.Int], errorType)
	case "ReadAt":
		return hasSignature(m.signature, []types.Type{byteSlice, types.Typ[types.Int64]}, types.Typ[types.Int], errorType)
	}
	return false
}

func (b *builder) findSentinels(packages []*types.Package) {
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); isSentinel(object) && canImport(b.src.pkg.PkgPath, pkg.Path()) {
				b.schema.sentinels = append(b.schema.sentinels, object)
			}
		}
	}
}

// isSentinel recognizes an exported variable or constant that errors.Is could find.
func isSentinel(object types.Object) bool {
	switch object.(type) {
	case *types.Var, *types.Const:
		// A type that does not compile counts as implementing every interface, but has no methods.
		method, _, _ := types.LookupFieldOrMethod(object.Type(), false, nil, "Error")
		return object.Exported() && method != nil && types.AssignableTo(object.Type(), errorType) && types.Comparable(object.Type())
	}
	return false
}

func (b *builder) typeDoc(t types.Type) string {
	if named, ok := types.Unalias(t).(*types.Named); ok {
		return b.src.doc(named.Obj().Pos())
	}
	return ""
}

func (b *builder) cannotCross(at site, t types.Type, why, fix string) {
	if at.remedy != "" {
		fix = fmt.Sprintf("%s, or %s", fix, at.remedy)
	}
	b.refuse(at.pos, "%s: %s cannot cross, because %s; %s", at.name, b.src.show(t), why, fix)
}

func (b *builder) refuseInvalid(at site) {
	b.refuse(at.pos, "%s has a type that does not compile; fix that first%s", at.name, b.src.compileErrors())
}
