package generate

import (
	"cmp"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/types/typeutil"
	"google.golang.org/protobuf/reflect/protoreflect"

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
	// committed is nil on the first run.
	committed protoreflect.FileDescriptor
	// named holds each --optional.
	named []*namedOptional
	// anyValue is the message of an empty interface, once there is one.
	anyValue *message
	// interfaces holds the message of each interface that crosses by value.
	interfaces typeutil.Map
	// foreign names the interface of another module that the walk is within, if any.
	foreign string
}

func buildSchema(r *reporter, config Config, committed protoreflect.FileDescriptor) *schema {
	b := &builder{reporter: r, schema: new(schema), omit: map[string]bool{}, committed: committed}
	for _, name := range config.Omit {
		b.omit[name] = false
	}
	for i, name := range config.Types {
		if !slices.Contains(config.Types[:i], name) {
			b.declare(name)
		}
	}
	roots := slices.Clone(b.schema.services)
	b.register(config.Register)
	b.nameOptional(config.Optional)
	owners := slices.Clone(roots)
	for _, o := range b.named {
		owners = append(owners, &service{goType: o.goType})
	}
	b.findErrorTypes(b.declaring(owners))
	if config.Streams {
		b.declareStreams()
	}
	for _, s := range roots {
		b.addMethods(s)
	}
	b.findSentinels(b.declaring(b.schema.services))
	b.checkDirectives(b.declaring(b.schema.services))
	if len(r.mistakes) == 0 {
		b.checkFlags(config)
	}
	slices.Sort(b.schema.omitted)
	b.schema.omitted = slices.Compact(b.schema.omitted)
	return b.schema
}

// declaring returns the user's package, and those that declare the methods of some services.
func (b *builder) declaring(services []*service) []*types.Package {
	packages := []*types.Package{b.src.pkg.Types}
	for _, s := range services {
		iface, ok := s.goType.Underlying().(*types.Interface)
		if !ok {
			continue
		}
		for m := range iface.Methods() {
			if pkg := m.Pkg(); pkg != nil && !slices.Contains(packages, pkg) {
				packages = append(packages, pkg)
			}
		}
	}
	return packages
}

// checkFlags refuses a flag that has had no effect.
func (b *builder) checkFlags(config Config) {
	for _, name := range config.Omit {
		if !b.omit[name] {
			b.refuse(token.NoPos, "--omit %s matches no field or method that the interfaces use; "+
				"write it as package.Type.Name, or remove it", name)
		}
	}
	for _, o := range b.named {
		if !o.used {
			b.refuse(token.NoPos, "--optional %s has no effect, because no value crosses as a %s with a service of "+
				"its own; "+
				"name the interface that a method declares, or remove it", o.flag, b.src.show(o.base))
		}
	}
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
		b.refuse(token.NoPos, "package %s has no type %q (its interfaces: %s); for an instance of a generic "+
			"interface or another package's, declare an alias and name that",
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
		b.refuse(at.pos, "%s is generic; declare an instance, as in \"type String%[1]s = %[1]s[string]\", and name "+
			"that", name)
	case b.checkInterface(t, at):
		s := &service{goType: t, pos: at.pos, goName: name, name: ascii(name),
			doc: cmp.Or(b.src.doc(at.pos), b.typeDoc(t))}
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
		b.refuse(at.pos, "%s has no methods, so there is nothing to call; add one", at.name)
	default:
		for m := range iface.Methods() {
			if !m.Exported() {
				b.cannotCross(at, t, "no other package can implement its method "+m.Name(),
					"export that method, or name the types that implement it with --register")
				return false
			}
		}
		return true
	}
	return false
}

// embedsInvalid finds an embedded interface that did not compile, whose methods would be missing
// without a word.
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
		return known
	}
	s := &service{goType: t, pos: at.pos, name: describe(t, at.hint), doc: b.typeDoc(t)}
	if types.IsInterface(t) && !b.checkInterface(t, at) {
		return s
	}
	b.services.Set(t, s)
	b.schema.services = append(b.schema.services, s)
	b.addMethods(s)
	return s
}

func (b *builder) addMethods(s *service) {
	if signature, ok := s.goType.Underlying().(*types.Signature); ok {
		call := &method{pos: s.pos, goName: "Call", signature: signature}
		if named, ok := types.Unalias(s.goType).(*types.Named); ok {
			call.keeps = b.src.keeps(named.Obj().Pos())
		}
		b.addMethod(s, call)
		return
	}
	for _, m := range declaredOrder(s.goType.Underlying().(*types.Interface)) {
		if s.base != nil && methodOf(s.base.goType, m.Name()) != nil {
			continue
		}
		added := b.newMethod(s, m)
		if named, _ := types.Unalias(s.goType).(*types.Named); b.flagged(named, m.Name()) {
			added.label = cmp.Or(s.goName, b.src.show(s.goType)) + "." + m.Name()
			s.omitted = append(s.omitted, added)
		} else {
			b.addMethod(s, added)
		}
	}
	if s.base == nil && !b.schema.isStreams {
		b.addOptional(s)
	}
}

func (b *builder) newMethod(s *service, m *types.Func) *method {
	return &method{
		pos: cmp.Or(m.Pos(), s.pos), goName: m.Name(), name: ascii(m.Name()), doc: b.src.doc(m.Pos()),
		signature: m.Signature(), keeps: b.src.keeps(m.Pos()),
	}
}

// declaredOrder returns an interface's own methods as they are written, and then those of each
// embedded interface.
func declaredOrder(iface *types.Interface) []*types.Func {
	methods := slices.SortedFunc(iface.ExplicitMethods(),
		func(a, b *types.Func) int { return cmp.Compare(a.Pos(), b.Pos()) })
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
	label, stem, prefix := cmp.Or(s.goName, b.src.show(s.goType))+"."+m.goName, text.PascalCase(m.name),
		text.PascalCase(s.name)
	if !types.IsInterface(s.goType) {
		label, stem, prefix = b.src.show(s.goType), prefix, ""
	} else if s.goName == "" {
		stem, prefix = prefix+stem, ""
	}
	m.label = label
	b.checkHeader(s, m)
	if receiver := m.signature.Recv(); receiver != nil {
		defer b.enter(receiver.Pkg(), receiver.Type())()
	}
	m.request = b.addMessage(&message{role: roleTuple, name: stem + "Request", prefix: prefix})
	m.response = b.addMessage(&message{role: roleTuple, name: stem + "Response", prefix: prefix})

	params, results := slices.Collect(m.signature.Params().Variables()),
		slices.Collect(m.signature.Results().Variables())
	if i := slices.IndexFunc(params, func(v *types.Var) bool { return isNamed(v.Type(), "context", "Context") }); i >= 0 {
		b.omitMethod(params[i].Type(), "Value")
		params = slices.Delete(params, i, i+1)
	}
	fails := endsWithError(m.signature.Results())
	if fails {
		results = results[:len(results)-1]
	}
	if isRead(m) {
		params[0], results[0] = types.NewParam(m.pos, nil, "size", results[0].Type()),
			types.NewParam(m.pos, nil, "data", params[0].Type())
	}
	remedy := methodRemedy(s, m)
	b.addTuple(m.request, params, "arg", site{pos: m.pos, name: label + ": parameter", hint: stem, remedy: remedy})
	b.addTuple(m.response, results, "result", site{pos: m.pos, name: label + ": result", hint: stem, remedy: remedy})
	if fails {
		m.response.fields = append(m.response.fields, &field{
			shape: shape{message: b.errorMessage()}, site: site{pos: m.pos, name: label + ": the error"},
			name: errorField,
			doc:  "An error that comes with results, or that names a sentinel. Any other fails the RPC.",
		})
	}
}

// methodRemedy returns the way to leave a method out. It is "" if that would leave nothing of
// the interface, or if the method would then return zero values as if they were an answer.
func methodRemedy(s *service, m *method) string {
	named, ok := types.Unalias(s.goType).(*types.Named)
	if !ok || named.Obj().Pkg() == nil || !endsWithError(m.signature.Results()) {
		return ""
	}
	if iface, ok := named.Underlying().(*types.Interface); !ok || iface.NumMethods() == 1 {
		return ""
	}
	return "leave the method out with " + omitFlag(named, m.goName)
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
		at.pos, at.name, at.hint = cmp.Or(v.Pos(), method.pos), method.name+" "+shown,
			method.hint+text.PascalCase(ascii(name))
		f := &field{shape: b.field(v.Type(), at), site: at, name: taken.take(text.SnakeCase(ascii(name)), "_")}
		_, isPointer := v.Type().Underlying().(*types.Pointer)
		f.isWritable = isPointer || f.canBeEmpty
		m.fields = append(m.fields, f)
	}
}

// isRead recognizes the methods of io.Reader and io.ReaderAt, as package wrap does.
func isRead(m *method) bool {
	switch m.goName {
	case "Read":
		return hasSignature(m.signature, []types.Type{byteSlice}, types.Typ[types.Int], errorType)
	case "ReadAt":
		return hasSignature(m.signature, []types.Type{byteSlice, types.Typ[types.Int64]}, types.Typ[types.Int],
			errorType)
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
	b.refuse(at.pos, "%s: %s cannot cross, because %s; %s", at.name, b.src.show(t), why, b.advice(fix, at))
}

func (b *builder) refuseInvalid(at site) {
	b.refuse(at.pos, "%s has a type that does not compile; fix that first%s", at.name, b.src.compileErrors())
}
