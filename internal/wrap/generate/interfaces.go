package generate

import (
	"go/token"
	"go/types"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/gen/text"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// An alternative is a type that has a field of its own in the message for any value, or for an
// error.
type alternative struct {
	goType types.Type
	pos    token.Pos
	name   string
}

// alternatives gives each type the name of its field, and lists no type twice.
func alternatives(objects []*types.TypeName) (list []*alternative) {
	taken := newScope(convert.TypeField, reflectMethod)
	for _, f := range basicFields {
		taken.take(f.name, "")
	}
	for _, object := range objects {
		if !slices.ContainsFunc(list, func(a *alternative) bool { return types.Identical(a.goType, object.Type()) }) {
			name := text.SnakeCase(ascii(object.Pkg().Name())) + "_" + text.SnakeCase(ascii(object.Name()))
			list = append(list, &alternative{goType: object.Type(), pos: object.Pos(), name: taken.take(name, "_")})
		}
	}
	return list
}

func isGeneric(t types.Type) bool {
	generic, ok := t.(interface {
		TypeParams() *types.TypeParamList
		TypeArgs() *types.TypeList
	})
	return ok && generic.TypeParams().Len() > generic.TypeArgs().Len()
}

func (b *builder) register(names []string) {
	var objects []*types.TypeName
	for _, name := range names {
		object, err := b.src.lookup(strings.TrimPrefix(name, "*"))
		if err != nil {
			b.refuse(token.NoPos, "--register: %v", err)
			continue
		}
		_, isPointer := object.Type().Underlying().(*types.Pointer)
		if types.IsInterface(object.Type()) || isGeneric(object.Type()) || isPointer {
			b.refuse(object.Pos(), "--register %s is an interface, a pointer or generic; name the type of a value, "+
				"which registers a pointer to it too, or an alias of an instance", name)
			continue
		}
		objects = append(objects, object)
	}
	b.schema.registered = alternatives(objects)
}

// interfaceShape returns the shape of an interface other than error.
func (b *builder) interfaceShape(t types.Type, at site) shape {
	iface := t.Underlying().(*types.Interface)
	isRegistered := slices.ContainsFunc(b.schema.registered, func(a *alternative) bool {
		return types.Implements(types.NewPointer(a.goType), iface)
	})
	isSealed := slices.ContainsFunc(slices.Collect(iface.Methods()), func(m *types.Func) bool { return !m.Exported() })
	switch {
	case embedsInvalid(iface):
	case iface.Empty(), isRegistered && isSealed:
		return shape{message: b.anyMessage()}
	case isNamed(t, "io/fs", "FileInfo") && !b.wasHandle("FileInfo", "ModTime"):
		return shape{message: b.fileInfoMessage(t)}
	case isNamed(t, "io/fs", "DirEntry") && !b.wasHandle("DirEntry", "Info"):
		return shape{message: b.dirEntryMessage(t, at)}
	case isNamed(t, "crypto/elliptic", "Curve") && !b.wasHandle("Curve", "IsOnCurve"):
		return shape{scalar: "string", notes: []string{"elliptic.Curve by name"}}
	case isRegistered:
		const doc = "A value of a registered type, or else a handle. With no field set, it is nil."
		return shape{message: b.interfaceMessage(t, describe(t, at.hint)+"Value", doc, func() []*field {
			return []*field{
				{name: "handle", site: at, shape: b.handleShape(t, at)},
				{name: "value", site: at, shape: shape{message: b.anyMessage()}},
			}
		})}
	}
	return b.handleShape(t, at)
}

// wasHandle reports whether the committed .proto has the service of an interface that would now
// cross by value. Released plugins expect a handle, so the interface stays one until the next
// version.
func (b *builder) wasHandle(service, method protoreflect.Name) bool {
	if b.committed == nil {
		return false
	}
	previous := b.committed.Services().ByName(service)
	return previous != nil && previous.Methods().ByName(method) != nil &&
		!strings.Contains(commentsOf(previous).LeadingComments, servedSentence)
}

func (b *builder) handleShape(t types.Type, at site) shape {
	var handle string
	switch {
	case isNamed(t, "io", "Reader", "ReadCloser"):
		handle = readerHandle
	case isNamed(t, "io", "Writer", "WriteCloser"):
		handle = writerHandle
	default:
		return shape{scalar: serviceHandle, service: b.handleService(t, at)}
	}
	b.schema.usesStreams = !b.schema.isStreams
	return shape{scalar: handle, notes: []string{b.src.show(types.Unalias(t))}}
}

// interfaceMessage makes the fields after the message is known, since they may lead back to it.
func (b *builder) interfaceMessage(t types.Type, name, doc string, fields func() []*field) *message {
	if known, ok := b.interfaces.At(t).(*message); ok {
		return known
	}
	m := b.addMessage(&message{role: roleFixed, name: name, prefix: "Go", doc: doc})
	b.interfaces.Set(t, m)
	m.fields = fields()
	return m
}

func messageField(m *message, name, doc string) *field {
	return &field{shape: shape{message: m}, name: name, doc: doc}
}

func labelled(label string, f *field) *field {
	f.label = label
	return f
}

// standardType returns a type of a package that is known to be loaded.
func (b *builder) standardType(path, name string) types.Type {
	return b.src.all[path].Types.Scope().Lookup(name).Type()
}

func (b *builder) fileInfoMessage(t types.Type) *message {
	return b.interfaceMessage(t, "FileInfo", "An fs.FileInfo. With no field set, it is nil.", func() []*field {
		b.omitMethod(t, "Sys")
		return []*field{
			scalarField("string", "name", ""),
			scalarField("int64", "size", ""),
			scalarField("uint32", "mode", "An fs.FileMode, whose top bit marks a directory."),
			messageField(b.timeMessage(), "mod_time", ""),
			labelled("optional", scalarField("bool", "is_dir", "If it is absent, the mode tells.")),
			messageField(b.anyMessage(), "sys", "Absent for the operating system's own data."),
		}
	})
}

func (b *builder) dirEntryMessage(t types.Type, at site) *message {
	return b.interfaceMessage(t, "DirEntry", "An fs.DirEntry. With no field set, it is nil.", func() []*field {
		return []*field{
			scalarField("string", "name", ""),
			labelled("optional", scalarField("bool", "is_dir", "If it is absent, the type tells.")),
			scalarField("uint32", "type", "The type bits of an fs.FileMode."),
			{name: "info", site: at, shape: b.interfaceShape(b.standardType("io/fs", "FileInfo"), at)},
			messageField(b.errorMessage(), "info_error", "Why there is no info."),
		}
	})
}

// basicFields are those that the message for any value always has. The ones with no scalar hold
// messages.
var basicFields = []struct{ scalar, name string }{
	{"bool", "bool_value"}, {"int64", "int_value"}, {"uint64", "uint_value"}, {"double", "float_value"},
	{"string", "string_value"}, {"bytes", "bytes_value"}, {durationMessage, "duration_value"},
	{"", "time_value"}, {"", "complex_value"}, {"", "list_value"}, {"", "map_value"}, {"", "entries_value"},
}

func (b *builder) anyMessage() *message {
	if b.anyValue != nil {
		return b.anyValue
	}
	m := b.addMessage(&message{role: roleFixed, name: "Any", prefix: "Go", core: 3,
		doc: "The value in a Go interface. At most one value is set. With no field set, it is nil."})
	b.anyValue = m
	m.fields = []*field{scalarField("string", convert.TypeField,
		"The Go type, such as int or []string. For a registered type it is the field's name, after * for a pointer.\n"+
			"If it is absent, the type is the widest that the value's field holds, such as int64 or []any.")}
	for _, f := range basicFields {
		if f.scalar != "" {
			m.fields = append(m.fields, labelled("optional", scalarField(f.scalar, f.name, "")))
		}
	}
	entry := b.addMessage(&message{role: roleFixed, name: "AnyItem", prefix: "Go", doc: entryDoc})
	entry.fields = []*field{messageField(m, "key", ""), messageField(m, "value", "")}
	complexShape := b.basic(nil, types.Typ[types.Complex128], site{})
	m.fields = append(m.fields,
		messageField(b.timeMessage(), "time_value", ""),
		&field{name: "complex_value", shape: complexShape},
		&field{name: "list_value", shape: shape{label: "repeated", message: m, canBeEmpty: true}},
		&field{name: "map_value", shape: shape{key: "string", message: m, canBeEmpty: true}},
		&field{name: "entries_value", shape: shape{label: "repeated", message: entry, canBeEmpty: true}})
	b.addAlternatives(m, b.schema.registered)
	return m
}

func (b *builder) addAlternatives(m *message, list []*alternative) {
	for _, a := range list {
		at := site{pos: a.pos, name: b.src.show(a.goType), hint: describe(a.goType, "")}
		m.fields = append(m.fields, labelled("optional",
			&field{name: a.name, site: at, shape: b.element(a.goType, at)}))
	}
}
