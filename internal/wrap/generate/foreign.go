package generate

import (
	"cmp"
	"go/types"
)

// The user cannot change the methods of another module's interface, so the fix for what is wrong
// within one is to replace the whole interface.

// enter notes that the walk has come to a method or a field of a package, until leave is called.
// The owner is a method's interface, and nil for a field.
func (b *builder) enter(pkg *types.Package, owner types.Type) (leave func()) {
	before := b.foreign
	switch {
	case b.src.editable[pkg]:
		b.foreign = ""
	case owner != nil:
		b.foreign = cmp.Or(before, b.src.show(owner))
	}
	return func() { b.foreign = before }
}

// advice returns a fix, or the one that takes its place within another module's interface.
func (b *builder) advice(fix string, at site) string {
	if b.foreign != "" {
		fix = "in place of " + b.foreign + ", declare an interface of your own whose methods have only types that " +
			"cross, and adapt one to the other on each side"
	}
	if at.remedy != "" {
		fix += ", or " + at.remedy
	}
	return fix
}

// checkHeader refuses the Header of an http.ResponseWriter. It is the one method among the standard
// library's interfaces whose result is there for the caller to write to, and for the value to read.
func (b *builder) checkHeader(s *service, m *method) {
	if m.goName != "Header" || b.src.all["net/http"] == nil ||
		!implements(s.goType, b.standardType("net/http", "ResponseWriter")) {
		return
	}
	var at site
	if named, ok := types.Unalias(s.goType).(*types.Named); ok {
		at.remedy = "make each call of Header fail with " + omitFlag(named, m.goName)
	}
	const fix = "in its place, declare an interface that takes the headers as an argument, as in " +
		"WriteHeader(status int, header http.Header)"
	b.refuse(s.pos, "%s cannot cross, because it would return a copy, and the headers that are set in it would be "+
		"lost; %s", m.label, b.advice(fix, at))
}
