package typescript

import (
	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/text"
)

// declarations are the top-level identifiers that one service needs.
type declarations struct {
	Name, Client, Spec    string
	Serve, Bind, Dispense string
}

func declarationsFor(name string) declarations {
	return declarations{
		Name:     name,
		Client:   name + "Client",
		Spec:     name + "Spec",
		Serve:    "serve" + name,
		Bind:     "bind" + name,
		Dispense: "dispense" + name,
	}
}

var serviceNaming = model.Naming{
	Option:  model.NameOption{Field: "typescript_name", Check: model.Matching(`^[A-Z]\w*$`, `use a TypeScript type name such as "Store"`)},
	Default: text.PascalCase,
	Identifiers: func(name string) []string {
		d := declarationsFor(name)
		return []string{d.Name, d.Client, d.Spec, d.Serve, d.Bind, d.Dispense}
	},
}

var methodNaming = model.Naming{
	Option:      model.NameOption{Field: "typescript_name", Check: model.Matching(`^[A-Za-z]\w*$`, `use a TypeScript method name such as "getItem"`)},
	Default:     text.CamelCase,
	Identifiers: model.Itself,
}

// newModuleScope holds the names that the template refers to. The output of
// protoc-gen-es is in modules of its own, so none of its names is taken.
func newModuleScope() model.Scope {
	s := make(model.Scope)
	s.Reserve("the runtime", "goplugin")
	s.Reserve("TypeScript", "AsyncIterable", "Partial", "Promise")
	return s
}

// newMethodScope holds the names that mean something on any object. Most
// keywords are fine as the name of a method, but "new" declares a constructor,
// and await would call a "then".
func newMethodScope() model.Scope {
	s := make(model.Scope)
	s.Reserve("TypeScript", "new", "then", "toJSON",
		"constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString", "toString", "valueOf")
	return s
}
