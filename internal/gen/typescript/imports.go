package typescript

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/text"
)

// An importTable names what one file takes from the output of protoc-gen-es.
// An import yields to every name that is already in the scope.
type importTable struct {
	*Generator
	importer protoreflect.FileDescriptor
	scope    model.Scope
	// modules maps the specifier of a module, and then the name of an export, to its import.
	modules map[string]map[string]imported
}

// imported is one name in an import statement.
type imported struct {
	local    string
	typeOnly bool
}

// messageType returns the type of a message that has been received.
func (t *importTable) messageType(message protoreflect.MessageDescriptor) string {
	name := t.exportsOf(message).types[message.FullName()]
	return t.add(message, name, imported{local: name, typeOnly: true})
}

// schemaType returns the type of a message's descriptor, from which the runtime derives what may be sent.
func (t *importTable) schemaType(message protoreflect.MessageDescriptor) string {
	name := t.exportsOf(message).descriptors[message.FullName()]
	return "typeof " + t.add(message, name, imported{local: name, typeOnly: true})
}

// descriptor imports a service's descriptor, which is exported under the name that our interface has.
func (t *importTable) descriptor(service protoreflect.ServiceDescriptor, local string) string {
	return t.add(service, t.exportsOf(service).descriptors[service.FullName()], imported{local: local})
}

func (t *importTable) add(desc protoreflect.Descriptor, export string, wish imported) string {
	module := t.specifier(desc.ParentFile())
	if earlier, ok := t.modules[module][export]; ok {
		return earlier.local
	}
	if t.modules[module] == nil {
		t.modules[module] = make(map[string]imported)
	}
	wish.local = t.scope.TakeNumbered(wish.local, desc)
	t.modules[module][export] = wish
	return wish.local
}

// specifier returns what the importer must write to import the messages of file.
func (t *importTable) specifier(file protoreflect.FileDescriptor) string {
	// protoc-gen-es too prefers a well-known file that it is asked to generate.
	if isWellKnown(file) && !t.requested[file.Path()] {
		return wellKnownModule
	}
	from, to := path.Dir(t.importer.Path()), stem(file)+"_pb"+t.params.ImportExtension
	up := ""
	for ; from != "." && !strings.HasPrefix(to, from+"/"); from = path.Dir(from) {
		up += "../"
	}
	return cmp.Or(up, "./") + strings.TrimPrefix(to, from+"/")
}

// statements returns the imports of packages, then those of other directories, and then those of this one.
func (t *importTable) statements() []text.List {
	modules := slices.Sorted(maps.Keys(t.modules))
	if i := slices.Index(modules, wellKnownModule); i > 0 {
		modules = slices.Insert(slices.Delete(modules, i, i+1), 0, wellKnownModule)
	}
	statements := make([]text.List, len(modules))
	for i, module := range modules {
		statements[i] = statement(module, t.modules[module])
	}
	return statements
}

func statement(module string, names map[string]imported) text.List {
	list := text.List{Open: "import type { ", Close: " } from " + quote(module) + ";"}
	hasValue := slices.ContainsFunc(slices.Collect(maps.Values(names)), func(i imported) bool { return !i.typeOnly })
	if hasValue {
		list.Open = "import { "
	}
	for _, export := range slices.Sorted(maps.Keys(names)) {
		item := export
		if local := names[export].local; local != export {
			item += " as " + local
		}
		if hasValue && names[export].typeOnly {
			item = "type " + item
		}
		list.Items = append(list.Items, item)
	}
	return list
}
