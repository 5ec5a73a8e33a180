package python

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/text"
)

var moduleSeparators = strings.NewReplacer("-", "_", "/", ".")

// moduleStem returns the name of the module that protoc writes for file, without its "_pb2".
// A dot in the file's name separates packages as a slash does.
func moduleStem(file protoreflect.FileDescriptor) string { return stemOf(file.Path()) }

func stemOf(path string) string {
	name, cut := strings.CutSuffix(path, ".protodevel")
	if !cut {
		name = strings.TrimSuffix(name, ".proto")
	}
	return moduleSeparators.Replace(name)
}

// An importTable names what one file imports. An import yields to every name that is already in the scope.
type importTable struct {
	scope    model.Scope
	standard map[string][]string // the names taken from each module of the standard library
	modules  map[string]string   // the local name of each module of messages
	classes  map[protoreflect.FullName]string
	// lookups are the assignments that reach what no import statement or attribute can spell.
	lookups []text.List
}

func newImportTable(scope model.Scope) *importTable {
	return &importTable{
		scope:    scope,
		standard: make(map[string][]string),
		modules:  make(map[string]string),
		classes:  make(map[protoreflect.FullName]string),
	}
}

// use imports a name from the standard library, and returns it.
func (t *importTable) use(module, name string) string {
	if !slices.Contains(t.standard[module], name) {
		t.standard[module] = append(t.standard[module], name)
	}
	return name
}

// generic returns the annotation for a collection, such as an Iterator, of element.
func (t *importTable) generic(collection, element string) string {
	return t.use("collections.abc", collection) + "[" + element + "]"
}

var notInIdentifier = regexp.MustCompile(`\W`)

// module imports the messages of file, and returns the module's local name.
func (t *importTable) module(file protoreflect.FileDescriptor) string {
	return t.generated(file, "_pb2")
}

// generated imports the module for file whose name ends in suffix, and returns its local name.
func (t *importTable) generated(file protoreflect.FileDescriptor, suffix string) string {
	module := moduleStem(file) + suffix
	if local, ok := t.modules[module]; ok {
		return local
	}
	pkg, local := splitModule(module)
	if _, taken := t.scope[local]; taken || !isSpellable(local) {
		local = strings.TrimLeft(notInIdentifier.ReplaceAllString(cmp.Or(pkg, "root")+"_"+local, "_"), "_0123456789")
	}
	local = t.scope.TakeNumbered(local, file)
	t.modules[module] = local
	if !isSpellable(module) {
		t.lookups = append(t.lookups, text.List{Open: local + " = " + t.use("importlib", "import_module") + "(", Items: []string{quote(module)}, Close: ")"})
	}
	return local
}

// class returns the expression for a message's class, and the annotation for its instances.
// Type checkers cannot follow a lookup, so the annotation is then Any.
func (t *importTable) class(message protoreflect.MessageDescriptor) (expression, annotation string) {
	file := message.ParentFile()
	module, name := t.module(file), strings.TrimPrefix(string(message.FullName()), string(file.Package())+".")
	expression = module + "." + name
	switch {
	case !isSpellable(name):
		if t.classes[message.FullName()] == "" {
			local := t.scope.TakeNumbered("_"+text.PascalCase(name), message)
			t.classes[message.FullName()] = local
			t.lookups = append(t.lookups, text.List{
				Open: local + " = " + t.use("operator", "attrgetter") + "(" + quote(name) + ")(", Items: []string{module}, Close: ")",
			})
		}
		expression = t.classes[message.FullName()]
	case isSpellable(moduleStem(file) + "_pb2"):
		return expression, expression
	}
	return expression, t.use("typing", "Any")
}

func splitModule(module string) (pkg, name string) {
	i := strings.LastIndexByte(module, '.')
	return module[:max(i, 0)], module[i+1:]
}

// standardStatements returns the imports from the standard library.
func (t *importTable) standardStatements() []string {
	var statements []string
	for _, module := range slices.Sorted(maps.Keys(t.standard)) {
		statements = append(statements, fromImport(module, slices.Sorted(slices.Values(t.standard[module]))))
	}
	return statements
}

// otherStatements returns the imports of the runtime and the messages, as isort orders them:
// plain imports first, then one statement for each package, and one more for each alias.
func (t *importTable) otherStatements() []string {
	type statement struct {
		pkg   string
		names []string
	}
	var all []statement
	shared := make(map[string]int) // where each package's names without an alias are
	modules := append(slices.Collect(maps.Keys(t.modules)), "goplugin")
	slices.SortFunc(modules, func(a, b string) int {
		aPackage, _ := splitModule(a)
		bPackage, _ := splitModule(b)
		return cmp.Or(cmp.Compare(strings.ToLower(aPackage), strings.ToLower(bPackage)), cmp.Compare(strings.ToLower(a), strings.ToLower(b)), cmp.Compare(a, b))
	})
	for _, module := range modules {
		pkg, name := splitModule(module)
		i, started := shared[pkg]
		switch local := cmp.Or(t.modules[module], name); {
		case !isSpellable(module):
		case local != name:
			all = append(all, statement{pkg, []string{name + " as " + local}})
		case started && pkg != "":
			all[i].names = append(all[i].names, name)
		default:
			shared[pkg] = len(all)
			all = append(all, statement{pkg, []string{name}})
		}
	}
	statements := make([]string, len(all))
	for i, s := range all {
		statements[i] = fromImport(s.pkg, s.names)
	}
	return statements
}

// fromImport returns the statement that imports names from pkg, or that imports top-level modules if pkg is empty.
func fromImport(pkg string, names []string) string {
	line := "import " + strings.Join(names, ", ")
	if pkg == "" {
		return line
	}
	if line = "from " + pkg + " " + line; len(line) <= style.Width {
		return line
	}
	return "from " + pkg + " import (\n" + style.Indent + strings.Join(names, ",\n"+style.Indent) + ",\n)"
}
