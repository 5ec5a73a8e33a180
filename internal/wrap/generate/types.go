package generate

import (
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/gen/text"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

var (
	errorType = types.Universe.Lookup("error").Type()
	byteSlice = types.NewSlice(types.Typ[types.Byte])
)

func isError(t types.Type) bool { return types.Identical(t, errorType) }

func isNamed(t types.Type, path string, names ...string) bool {
	named, ok := types.Unalias(t).(*types.Named)
	return ok && named.Obj().Pkg() != nil && named.Obj().Pkg().Path() == path &&
		slices.Contains(names, named.Obj().Name())
}

func endsWithError(tuple *types.Tuple) bool {
	return tuple.Len() > 0 && isError(tuple.At(tuple.Len()-1).Type())
}

// yieldOf returns the parameter of an iterator, as package wrap recognizes one, and nil for any
// other signature.
func yieldOf(signature *types.Signature) *types.Signature {
	if signature.Params().Len() != 1 || signature.Results().Len() != 0 ||
		signature.Params().At(0).Name() != convert.YieldParam {
		return nil
	}
	yield, ok := signature.Params().At(0).Type().Underlying().(*types.Signature)
	if !ok || yield.Variadic() || yield.Results().Len() != 1 ||
		!types.Identical(yield.Results().At(0).Type(), types.Typ[types.Bool]) {
		return nil
	}
	return yield
}

// listOf returns the element of a slice or an array, and the array's length or -1. For any other
// type, it returns nil.
func listOf(t types.Type) (elem types.Type, length int64) {
	switch u := t.Underlying().(type) {
	case *types.Slice:
		return u.Elem(), -1
	case *types.Array:
		return u.Elem(), u.Len()
	}
	return nil, -1
}

func isBytes(t types.Type) bool {
	elem, _ := listOf(t)
	return elem != nil && types.Identical(elem.Underlying(), types.Typ[types.Byte])
}

func hasSignature(t types.Type, params []types.Type, results ...types.Type) bool {
	tuple := func(list []types.Type) *types.Tuple {
		variables := make([]*types.Var, len(list))
		for i, t := range list {
			variables[i] = types.NewParam(token.NoPos, nil, "", t)
		}
		return types.NewTuple(variables...)
	}
	return types.Identical(t, types.NewSignatureType(nil, nil, nil, tuple(params), tuple(results), false))
}

// marshalledAs returns "Text", "Binary" or "Protobuf" for a type that crosses through its own
// methods, and otherwise "". A number, a string or bytes cross exactly as they are, so their
// methods are not used.
func (b *builder) marshalledAs(t types.Type) string {
	if _, basic := t.Underlying().(*types.Basic); basic || isBytes(t) || types.IsInterface(t) ||
		isNamed(t, "time", "Time") {
		return ""
	}
	// A method that is promoted from an embedded field would lose the other fields.
	declares := func(name string, params []types.Type, results ...types.Type) bool {
		method, index, _ := types.LookupFieldOrMethod(types.NewPointer(t), false, nil, name)
		_, isMethod := method.(*types.Func)
		return isMethod && len(index) == 1 && hasSignature(method.Type(), params, results...)
	}
	for _, form := range []string{"Text", "Binary"} {
		if declares("Marshal"+form, nil, byteSlice, errorType) &&
			declares("Unmarshal"+form, []types.Type{byteSlice}, errorType) {
			return form
		}
	}
	named, _ := types.Unalias(t).(*types.Named)
	method, index, _ := types.LookupFieldOrMethod(types.NewPointer(t), false, nil, reflectMethod)
	// A message whose hidden state is left out crosses field by field, as any other struct does.
	if _, isMethod := method.(*types.Func); isMethod && len(index) == 1 && !b.flagged(named, "state") {
		return "Protobuf"
	}
	return ""
}

// isPlainStruct reports whether a type crosses field by field.
func (b *builder) isPlainStruct(t types.Type) bool {
	_, ok := t.Underlying().(*types.Struct)
	return ok && b.marshalledAs(t) == "" && !isNamed(t, "time", "Time")
}

// isEmpty reports whether a type has no state at all, as the markers that forbid copying or
// comparing a struct do not.
func isEmpty(t types.Type) bool {
	switch u := t.Underlying().(type) {
	case *types.Array:
		return u.Len() == 0 || isEmpty(u.Elem())
	case *types.Struct:
		return !slices.ContainsFunc(slices.Collect(u.Fields()), func(f *types.Var) bool { return !isEmpty(f.Type()) })
	}
	return false
}

// hasIdentity reports whether a map's key is compared by address, so that a copy would be another
// key.
func (b *builder) hasIdentity(t types.Type) bool {
	switch u := t.Underlying().(type) {
	case *types.Pointer:
		return true
	case *types.Interface:
		return u.NumMethods() > 0
	case *types.Array:
		return b.hasIdentity(u.Elem())
	case *types.Struct:
		return b.isPlainStruct(t) && slices.ContainsFunc(slices.Collect(u.Fields()), func(f *types.Var) bool {
			return f.Exported() && b.hasIdentity(f.Type())
		})
	}
	return false
}

// describe makes a name for the message or the service of a type, such as StringList. The hint
// names a struct or a function that has no name.
func describe(t types.Type, hint string) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		var name strings.Builder
		for arg := range t.TypeArgs().Types() {
			name.WriteString(describe(arg, ""))
		}
		return name.String() + text.PascalCase(ascii(t.Obj().Name()))
	case *types.Basic:
		return text.PascalCase(t.Name())
	case *types.Pointer:
		return "Optional" + describe(t.Elem(), hint)
	case *types.Slice:
		return describe(t.Elem(), hint) + "List"
	case *types.Array:
		return describe(t.Elem(), hint) + "Array"
	case *types.Map:
		return describe(t.Key(), hint) + "To" + describe(t.Elem(), hint) + "Map"
	case *types.Signature:
		return hint + "Func"
	case *types.Interface:
		if t.Empty() {
			return "Any"
		}
	}
	return hint
}

// canImport applies Go's rule for internal packages to a sub-package of importer.
func canImport(importer, path string) bool {
	i := strings.LastIndex("/"+path+"/", "/internal/")
	return i < 0 || i > 0 && strings.HasPrefix(importer+"/", path[:i])
}
