package python

import (
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/text"
)

// declarations are the top-level identifiers that one service needs.
type declarations struct {
	Name, AsyncName     string
	Client, AsyncClient string
	Spec, Serve, Bind   string
}

func declarationsFor(name string) declarations {
	// The underscores that settle a clash must reach every identifier.
	snake := text.SnakeCase(name) + name[len(strings.TrimRight(name, "_")):]
	return declarations{
		Name:        name,
		AsyncName:   "Async" + name,
		Client:      name + "Client",
		AsyncClient: "Async" + name + "Client",
		Spec:        strings.ToUpper(snake) + "_SPEC",
		Serve:       "serve_" + snake,
		Bind:        "bind_" + snake,
	}
}

var serviceNaming = model.Naming{
	Option:  model.NameOption{Field: "python_name", Check: model.Matching(`^[A-Z]\w*$`, `use a Python class name such as "Store"`)},
	Default: text.PascalCase,
	Identifiers: func(name string) []string {
		d := declarationsFor(name)
		return []string{d.Name, d.AsyncName, d.Client, d.AsyncClient, d.Spec, d.Serve, d.Bind}
	},
}

var methodNaming = model.Naming{
	Option:      model.NameOption{Field: "python_name", Check: model.Matching(`^[A-Za-z]\w*$`, `use a public Python method name such as "get_item"`)},
	Default:     text.SnakeCase,
	Identifiers: model.Itself,
}

// keywords leaves out the soft keywords, such as match and type, which are valid names.
var keywords = strings.Fields(`False None True and as assert async await break class continue def del elif else
	except finally for from global if import in is lambda nonlocal not or pass raise return try while with yield`)

// newScope holds the keywords and the names that the template refers to. It
// suits a class as well as a module, because a method hides an imported name
// from the annotations that follow it.
func newScope() model.Scope {
	s := make(model.Scope)
	s.Reserve("the runtime", "goplugin")
	s.Reserve("Python", keywords...)
	s.Reserve("Python", "Any", "AsyncIterable", "AsyncIterator", "Iterable", "Iterator", "NotImplementedError", "Unpack")
	return s
}

var identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// isSpellable reports whether source code can refer to a dotted name as it is.
// Inside a class, Python would mangle a part that starts with two underscores.
func isSpellable(dotted string) bool {
	for part := range strings.SplitSeq(dotted, ".") {
		if !identifier.MatchString(part) || strings.HasPrefix(part, "__") || slices.Contains(keywords, part) {
			return false
		}
	}
	return true
}
