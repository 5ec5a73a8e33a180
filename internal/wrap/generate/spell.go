package generate

import (
	"fmt"
	"go/doc"
	"go/token"
	"go/types"
	"strconv"
	"strings"
)

// A speller writes Go types as the generated package must, and imports their packages.
type speller struct {
	*reporter
	// names holds the name of each import, by path. taken has those names and the file's own.
	names map[string]string
	taken map[string]bool
	// at is the declaration whose types are being spelled.
	at token.Pos
}

func (s *speller) qualify(object types.Object) string {
	pkg := object.Pkg()
	if pkg == nil {
		return object.Name()
	}
	name, ok := s.names[pkg.Path()]
	if !ok {
		name = pkg.Name()
		for n := 2; s.taken[name] || doc.IsPredeclared(name); n++ {
			name = pkg.Name() + strconv.Itoa(n)
		}
		s.names[pkg.Path()], s.taken[name] = name, true
	}
	return name + "." + object.Name()
}

func (s *speller) visible(object types.Object) bool {
	return object.Pkg() == nil || object.Exported() && canImport(s.src.pkg.PkgPath, object.Pkg().Path())
}

func (s *speller) spell(t types.Type) string {
	switch t := t.(type) {
	case *types.Alias:
		if !s.visible(t.Obj()) {
			return s.spell(t.Rhs())
		}
		return s.qualify(t.Obj()) + s.arguments(t.TypeArgs())
	case *types.Named:
		if !s.visible(t.Obj()) {
			s.refuse(s.at, "the generated package cannot name %s, because it is unexported or internal; export it, "+
				"or use an exported alias", s.src.show(t))
		}
		return s.qualify(t.Obj()) + s.arguments(t.TypeArgs())
	case *types.Pointer:
		return "*" + s.spell(t.Elem())
	case *types.Slice:
		return "[]" + s.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), s.spell(t.Elem()))
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", s.spell(t.Key()), s.spell(t.Elem()))
	case *types.Chan: // It can only be in a field that is left out.
		return [...]string{types.SendRecv: "chan", types.SendOnly: "chan<-",
			types.RecvOnly: "<-chan"}[t.Dir()] + " (" + s.spell(t.Elem()) + ")"
	case *types.Signature:
		return "func" + s.signature(t, nil, nil)
	case *types.Struct:
		return s.structType(t)
	case *types.Interface:
		var methods []string
		for m := range t.Methods() {
			methods = append(methods, m.Name()+s.signature(m.Signature(), nil, nil))
		}
		return "interface{" + strings.Join(methods, "; ") + "}"
	}
	return t.String()
}

func (s *speller) arguments(list *types.TypeList) string {
	if list.Len() == 0 {
		return ""
	}
	var spelled []string
	for t := range list.Types() {
		spelled = append(spelled, s.spell(t))
	}
	return "[" + strings.Join(spelled, ", ") + "]"
}

func (s *speller) structType(t *types.Struct) string {
	fields := make([]string, t.NumFields())
	for i := range fields {
		v := t.Field(i)
		if !v.Exported() {
			s.refuse(v.Pos(), "the generated package cannot name a struct with the unexported field %s; declare the "+
				"struct as a named type", v.Name())
		}
		if fields[i] = s.spell(v.Type()); !v.Embedded() {
			fields[i] = v.Name() + " " + fields[i]
		}
		if tag := t.Tag(i); tag != "" && strconv.CanBackquote(tag) {
			fields[i] += " `" + tag + "`"
		} else if tag != "" {
			fields[i] += " " + strconv.Quote(tag)
		}
	}
	return "struct{" + strings.Join(fields, "; ") + "}"
}

// signature spells what follows a function's name. The lists of names may be nil.
func (s *speller) signature(t *types.Signature, params, results []string) string {
	list := func(tuple *types.Tuple, names []string, variadic bool) string {
		spelled := make([]string, tuple.Len())
		for i := range spelled {
			if variadic && i == tuple.Len()-1 {
				spelled[i] = "..." + s.spell(tuple.At(i).Type().(*types.Slice).Elem())
			} else {
				spelled[i] = s.spell(tuple.At(i).Type())
			}
		}
		for i, name := range names {
			if i+1 < len(spelled) && spelled[i] == spelled[i+1] {
				spelled[i] = name
			} else {
				spelled[i] = name + " " + spelled[i]
			}
		}
		return "(" + strings.Join(spelled, ", ") + ")"
	}
	// gofmt drops the parentheses that one unnamed result, or none, does not need.
	return list(t.Params(), params, t.Variadic()) + list(t.Results(), results, false)
}
