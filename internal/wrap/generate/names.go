package generate

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/goplugin/goplugin/internal/gen/text"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// reflectMethod is a method of every message in Go, with which protoc-gen-go would let a field
// clash.
const reflectMethod = "ProtoReflect"

// ascii makes a Go identifier fit for protobuf: Größe gives GrUf6Udfe.
func ascii(name string) string {
	var out strings.Builder
	for _, r := range name {
		if r > unicode.MaxASCII {
			fmt.Fprintf(&out, "U%x", r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// A scope holds names that must differ by more than case and underscores, since each language
// changes those.
type scope map[string]bool

func newScope(reserved ...string) scope {
	s := scope{}
	for _, name := range reserved {
		s[convert.NameKey(name)] = true
	}
	return s
}

func (s scope) has(name string) bool { return s[convert.NameKey(name)] }

// take claims a name, with the separator and a number after it if it is taken.
func (s scope) take(name, separator string) string {
	free := name
	for n := 2; s.has(free); n++ {
		free = name + separator + strconv.Itoa(n)
	}
	s[convert.NameKey(free)] = true
	return free
}

// declarations are the exported names that the generated package has for an interface.
type declarations struct{ Spec, Serve, Launch, Bind, Dispense string }

func declarationsFor(name string) declarations {
	return declarations{name + "Spec", "Serve" + name, "Launch" + name, "Bind" + name, "Dispense" + name}
}

func (d declarations) all() []string { return []string{d.Spec, d.Serve, d.Launch, d.Bind, d.Dispense} }

// nameTypes settles the names of services and messages. A service's name is on the wire, and each
// launch compares the names of a method's request and response, so those of them that are already
// there go first.
func (s *schema) nameTypes() {
	taken, settled := newScope(), map[*service]bool{}
	for _, svc := range s.services {
		if svc.goName != "" {
			taken[convert.NameKey(svc.name)], settled[svc] = true, true
		}
	}
	for _, svc := range s.services {
		if !settled[svc] && svc.previous != nil {
			svc.name, settled[svc] = taken.take(string(svc.previous.Name()), ""), true
		}
	}
	for _, svc := range s.services {
		if svc.goName != "" {
			for _, name := range declarationsFor(svc.goName).all() {
				taken[convert.NameKey(name)] = true
			}
		}
	}
	kept := map[*message]bool{}
	for _, m := range s.messages {
		if m.role == roleTuple && len(m.previous) > 0 {
			m.name, kept[m] = taken.take(string(m.previous[0].Name()), ""), true
		}
	}
	for _, svc := range s.services {
		if !settled[svc] {
			if svc.base != nil {
				svc.name = svc.base.name + svc.suffix
			}
			svc.name = taken.take(svc.name, "")
		}
	}
	// The user's own types have the first pick.
	for _, role := range []role{roleStruct, roleTuple, roleFixed} {
		for _, m := range s.messages {
			if m.role == role && !kept[m] {
				if taken.has(m.name) {
					m.name = m.prefix + m.name
				}
				m.name = taken.take(text.PascalCase(m.name), "")
			}
		}
	}
}

// nameFields names the fields of a struct that have not kept a name from the committed .proto.
// A field whose name would not lead package convert back to it gets its Go name as its json_name.
func (m *message) nameFields() {
	taken, uses := newScope(convert.NilField, reflectMethod), map[string]int{}
	for _, f := range m.fields {
		taken[convert.NameKey(f.name)] = true
		uses[convert.NameKey(f.goName)]++
	}
	for _, f := range m.fields {
		if f.name == "" {
			f.name = taken.take(text.SnakeCase(ascii(f.goName)), "_")
		}
		if key := convert.NameKey(f.goName); f.goName != "" && (key != convert.NameKey(f.name) || uses[key] > 1) {
			f.jsonName = f.goName
		}
	}
}
