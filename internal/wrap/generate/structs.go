package generate

import (
	"fmt"
	"go/types"
	"reflect"

	"github.com/goplugin/goplugin/internal/gen/text"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

func (b *builder) structMessage(t types.Type, at site) *message {
	fields := t.Underlying().(*types.Struct)
	named, _ := types.Unalias(t).(*types.Named)
	// The fields tell whose struct it is, since a type such as "type Date time.Time" has those of
	// another package.
	if named != nil && !b.isErrorType(t) && b.isOpaque(named, fields) && fields.Field(0).Pkg() != b.src.pkg.Types {
		if !isMachinery(t) {
			at.remedy = "" // The value is data, such as a store's key, which its method or struct is for.
		}
		b.cannotCross(at, t, "all its state is unexported", "use a type with exported fields or with a text or "+
			"binary marshaller")
		return new(message)
	}
	if known, ok := b.messages.At(t).(*message); ok {
		return known
	}
	m := b.addMessage(&message{role: roleStruct, name: describe(t, at.hint), doc: b.typeDoc(t)})
	b.messages.Set(t, m)
	owner := at.name
	if named != nil {
		m.prefix, owner = text.PascalCase(ascii(named.Obj().Pkg().Name())), b.src.show(named)
		defer b.enter(named.Obj().Pkg(), nil)()
	}
	var members []*field
	for i := range fields.NumFields() {
		v := fields.Field(i)
		at := site{pos: v.Pos(), name: owner + "." + v.Name(), hint: m.name + text.PascalCase(ascii(v.Name())),
			remedy: b.remedy(named, fields, v)}
		switch {
		case b.omits(named, v, fields.Tag(i)):
		case !v.Exported() && !b.isErrorType(t) && (!v.Embedded() || !b.isPlainStruct(v.Type())):
			b.refuseUnexported(v, at)
		default:
			members = append(members, &field{shape: b.field(v.Type(), at), site: at, goName: v.Name(),
				doc: b.src.doc(v.Pos())})
		}
	}
	m.fields = append(members, m.fields...) // A field that points back at this struct may have added the one for nil.
	return m
}

func (b *builder) refuseUnexported(v *types.Var, at site) {
	fix := "export it, or give its struct a text or binary marshaller"
	if !b.src.editable[v.Pkg()] {
		fix = "use a type of your own in its place, with exported fields or a marshaller"
	}
	b.refuse(at.pos, "%s cannot cross, because it is unexported; %s", at.name, b.advice(fix, at))
}

// isOpaque reports whether a struct hides all its state, as sync.Mutex does. The mistake is then
// its user's, not its author's.
func (b *builder) isOpaque(named *types.Named, fields *types.Struct) bool {
	hidden := false
	for i := range fields.NumFields() {
		switch v := fields.Field(i); {
		case b.omits(named, v, fields.Tag(i)):
		case v.Exported():
			return false
		case v.Embedded() && b.isPlainStruct(v.Type()) && !b.isOpaque(nil, v.Type().Underlying().(*types.Struct)):
			return false
		default:
			hidden = true
		}
	}
	return hidden
}

// omits reports whether a field is left out on purpose, or has no state to lose. The struct has no
// name if named is nil.
func (b *builder) omits(named *types.Named, v *types.Var, tag string) bool {
	value, tagged := reflect.StructTag(tag).Lookup(convert.TagKey)
	if tagged && value != convert.TagOmit {
		b.refuse(v.Pos(), "%s has the tag %s:%q, but the only one is %s", v.Name(), convert.TagKey, value, omitTag)
	}
	if !tagged && resemblesTag(tag) {
		b.refuse(v.Pos(), "%s has the tag %#q, which Go does not read as ours, so the field would cross; "+
			"write exactly %s, with a space between it and any other key", v.Name(), tag, omitTag)
	}
	flagged := b.flagged(named, v.Name())
	if flagged {
		b.schema.omitted = append(b.schema.omitted, named.Obj().Pkg().Path()+"."+named.Obj().Name()+"."+v.Name())
	}
	return tagged || flagged || v.Name() == "_" || !v.Exported() && isEmpty(v.Type())
}

// omitMethod passes on an --omit for a method of an interface that has no service.
func (b *builder) omitMethod(t types.Type, name string) {
	if named := types.Unalias(t).(*types.Named); b.flagged(named, name) {
		b.schema.omitted = append(b.schema.omitted, named.Obj().Pkg().Path()+"."+named.Obj().Name()+"."+name)
	}
}

const omitTag = "`" + convert.TagKey + `:"` + convert.TagOmit + "\"`"

// remedy returns the way to leave a field out, or "" if that would take the meaning out of its
// struct.
func (b *builder) remedy(named *types.Named, fields *types.Struct, v *types.Var) string {
	editable := named == nil || b.src.editable[v.Pkg()]
	switch {
	case named != nil && b.isErrorType(named):
		return fmt.Sprintf("let such an error keep only its text and what it wraps, with --omit %s.%s",
			named.Obj().Pkg().Name(), named.Obj().Name())
	case fields.NumFields() == 1, !editable && !v.Exported() && !isMachinery(v.Type()):
		return ""
	case editable:
		return "leave the field out with the tag " + omitTag
	}
	return "leave the field out with " + omitFlag(named, v.Name())
}

// isMachinery reports whether a type is of a kind that holds none of its struct's data.
func isMachinery(t types.Type) bool {
	switch u := t.Underlying().(type) {
	case *types.Signature, *types.Chan:
		return true
	case *types.Pointer:
		t = u.Elem()
	}
	return isNamed(t, "context", "Context") || isNamed(t, "sync", "Mutex", "RWMutex", "Once", "WaitGroup", "Cond")
}

func omitFlag(named *types.Named, member string) string {
	return fmt.Sprintf("--omit %s.%s.%s", named.Obj().Pkg().Name(), named.Obj().Name(), member)
}

// flagged reports whether --omit names a field or a method of a type, which may be nil.
func (b *builder) flagged(named *types.Named, member string) (found bool) {
	if named == nil || named.Obj().Pkg() == nil {
		return false
	}
	pkg, short := named.Obj().Pkg(), named.Obj().Name()+"."+member
	for _, name := range []string{short, pkg.Name() + "." + short, pkg.Path() + "." + short} {
		if _, given := b.omit[name]; given {
			b.omit[name], found = true, true
		}
	}
	return found
}
