package generate

import (
	"go/types"
	"slices"

	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// builtIn lists the packages whose sentinels the runtime knows by itself.
var builtIn = []string{"context", "errors", "io", "io/fs", "net", "os"}

func (b *builder) findSentinels(packages []*types.Package) {
	for _, pkg := range packages {
		if slices.Contains(builtIn, pkg.Path()) || !canImport(b.src.pkg.PkgPath, pkg.Path()) {
			continue
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); isSentinel(object) {
				b.schema.sentinels = append(b.schema.sentinels, object)
			}
		}
	}
}

// isSentinel recognizes an exported variable or constant that errors.Is could find.
func isSentinel(object types.Object) bool {
	switch object.(type) {
	case *types.Var, *types.Const:
		return object.Exported() && implementsError(object.Type()) && types.Comparable(object.Type())
	}
	return false
}

func implementsError(t types.Type) bool {
	// A type that does not compile counts as implementing every interface, but has no methods.
	method, _, _ := types.LookupFieldOrMethod(t, false, nil, "Error")
	return method != nil && types.AssignableTo(t, errorType)
}

// findErrorTypes finds the exported error types of some packages, and the registered types that are
// errors.
func (b *builder) findErrorTypes(packages []*types.Package) {
	var objects []*types.TypeName
	consider := func(object *types.TypeName) {
		t := object.Type()
		if !types.IsInterface(t) && !isGeneric(t) && implementsError(types.NewPointer(t)) && !b.omitsType(object) {
			objects = append(objects, object)
		}
	}
	for _, pkg := range packages {
		if b.src.standard[pkg] || !canImport(b.src.pkg.PkgPath, pkg.Path()) {
			continue
		}
		for _, name := range pkg.Scope().Names() {
			if object, ok := pkg.Scope().Lookup(name).(*types.TypeName); ok && object.Exported() {
				consider(object)
			}
		}
	}
	for _, a := range b.schema.registered {
		if named, ok := types.Unalias(a.goType).(*types.Named); ok {
			consider(named.Obj())
		}
	}
	b.schema.errorTypes = alternatives(objects)
}

// omitsType reports whether --omit names a whole type.
func (b *builder) omitsType(object *types.TypeName) (found bool) {
	for _, name := range []string{object.Pkg().Name() + "." + object.Name(),
		object.Pkg().Path() + "." + object.Name()} {
		if _, given := b.omit[name]; given {
			b.omit[name], found = true, true
		}
	}
	return found
}

// isErrorType reports whether errors keep a type. Its unexported fields then cross
// too, since they often hold the error's text or its cause.
func (b *builder) isErrorType(t types.Type) bool {
	return slices.ContainsFunc(b.schema.errorTypes, func(a *alternative) bool { return types.Identical(a.goType, t) })
}

// errorMessage has the fields of failure.Error.
func (b *builder) errorMessage() *message {
	if known, ok := b.messages.At(errorType).(*message); ok {
		return known
	}
	m := b.fixed(errorType, "Error", "A Go error. With no field set, it is nil. Its message is enough to make one.")
	m.core = 3
	m.fields = []*field{
		scalarField("string", "message", ""),
		scalarField("uint32", "code", "A gRPC status code."),
		labelled("repeated", scalarField("string", "sentinels", "The names of the errors that it is or wraps, such "+
			"as io.eof.")),
		scalarField("string", "type", "The name of the sentinel that it is, or else its Go type, such as "+
			"*fs.PathError."),
		{name: "fields", shape: shape{key: "string", scalar: "string"}, doc: "Those of a type of the standard " +
			"library, such as Path."},
		labelled("repeated", messageField(m, "wraps", "")),
		scalarField("bool", "joins", "Whether its Unwrap returns a list."),
		labelled("optional", scalarField("bool", "timeout", "")),
		labelled("optional", scalarField("bool", "temporary", "")),
		scalarField("uint64", "origin", "A number by which its maker knows it, when it is returned there."),
		scalarField("bool", "returned", ""),
	}
	if len(b.schema.errorTypes) > 0 {
		value := b.addMessage(&message{role: roleFixed, name: "ErrorValue", prefix: "Go", core: 1,
			doc: "An error of one of the package's own types."})
		value.fields = []*field{scalarField("string", convert.TypeField, "The name of the field that is set, after "+
			"* for a pointer.")}
		m.fields = append(m.fields, messageField(value, "value", ""))
		b.addAlternatives(value, b.schema.errorTypes)
	}
	return m
}
