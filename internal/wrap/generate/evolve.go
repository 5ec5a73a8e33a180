package generate

import (
	"cmp"
	"fmt"
	"go/token"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/gen/text"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// Protobuf has no place for these two facts about a service, so they are sentences in its comment.
const (
	servedSentence  = "A plugin serves it"
	removedSentence = "Removed, and not to be reused: "
)

var (
	removedMethods = regexp.MustCompile(removedSentence + `([\w, ]+)`)
	positionalName = regexp.MustCompile(`^(arg|result)\d*$`)
	notedService   = regexp.MustCompile(`(?:^|, )` + serviceNote + `(\w+)$`)
)

// An evolution gives a schema the names and numbers of the committed .proto, and refuses what would
// break its users.
//
// The names of messages are not on the wire. So a message succeeds whichever one was in its place,
// starting from the RPCs, and a Go type can be renamed or moved freely.
type evolution struct {
	*reporter
	file protoreflect.FileDescriptor
	path string
	// pairs holds each field that succeeds a committed one.
	pairs []succession
}

type succession struct {
	field    *field
	previous protoreflect.FieldDescriptor
}

// follow names and numbers the schema. The committed file is nil on the first run.
func (s *schema) follow(r *reporter, committed protoreflect.FileDescriptor, path string) {
	e := &evolution{reporter: r, file: committed, path: path}
	if committed != nil {
		e.matchRoots(s)
	}
	s.nameTypes()
	for _, m := range s.messages {
		if committed != nil && m.role == roleStruct && len(m.previous) == 0 {
			e.matchMessage(m, committed.Messages().ByName(protoreflect.Name(m.name)))
		}
	}
	for _, pair := range e.pairs {
		e.checkType(pair.field, pair.previous)
	}
	for _, m := range s.messages {
		m.nameFields()
		e.number(m)
	}
}

func (e *evolution) matchRoots(s *schema) {
	for _, previous := range listed(e.file.Services()) {
		i := slices.IndexFunc(s.services, func(svc *service) bool { return svc.goName != "" && svc.name == string(previous.Name()) })
		if i >= 0 {
			e.matchService(s.services[i], previous)
		} else if strings.Contains(commentsOf(previous).LeadingComments, servedSentence) {
			e.refuse(token.NoPos, "%s has service %s, which released plugins serve; name every interface of the "+
				"package in one --type, "+
				"keep a renamed one as an alias, or delete the service from that file", e.path, previous.Name())
		}
	}
}

func (e *evolution) matchService(s *service, previous protoreflect.ServiceDescriptor) {
	if s.previous != nil || previous == nil {
		return
	}
	s.previous = previous
	if match := removedMethods.FindStringSubmatch(commentsOf(previous).LeadingComments); match != nil {
		s.removed = strings.Fields(strings.ReplaceAll(match[1], ",", " "))
	}
	for _, m := range s.methods {
		if slices.Contains(s.removed, m.name) {
			e.refuse(m.pos, "%s.%s was removed, and released plugins may have it with other types; choose another "+
				"name, "+
				"or if none does, take it off the service's list in %s", s.name, m.goName, e.path)
		}
	}
	for _, o := range s.optional {
		if o.service != nil && o.service.base == s {
			e.matchService(o.service, e.file.Services().ByName(previous.Name()+protoreflect.Name(o.service.suffix)))
		}
	}
	for _, rpc := range listed(previous.Methods()) {
		if i := slices.IndexFunc(s.methods, func(m *method) bool { return m.name == string(rpc.Name()) }); i >= 0 {
			e.matchMessage(s.methods[i].request, rpc.Input())
			e.matchMessage(s.methods[i].response, rpc.Output())
		} else {
			s.removed = append(s.removed, string(rpc.Name()))
		}
	}
}

func (e *evolution) matchMessage(m *message, previous protoreflect.MessageDescriptor) {
	if previous == nil || slices.Contains(m.previous, previous) {
		return
	}
	m.previous = append(m.previous, previous)
	for _, f := range m.fields {
		old := m.counterpart(f, previous)
		if old == nil {
			continue
		}
		if i := slices.IndexFunc(m.fields, func(other *field) bool { return other != f && m.counterpart(other, previous) == old }); i >= 0 {
			e.refuse(f.site.pos, "%s and %s could both be field %d; in %s, add [json_name = %q] to that field if it "+
				"is this one",
				f.site.name, m.fields[i].goName, old.Number(), e.path, f.goName)
			continue
		}
		e.pairs = append(e.pairs, succession{f, old})
		if f.name == "" && len(m.previous) == 1 {
			f.name = string(old.Name())
		}
		f.number = cmp.Or(f.number, old.Number())
		if _, inner := shapeOf(old); f.message != nil && inner != nil && f.message.resembles(inner) {
			e.matchMessage(f.message, inner)
		}
		if match := notedService.FindStringSubmatch(noteOf(old)); f.service != nil && match != nil {
			e.matchService(f.service, e.file.Services().ByName(protoreflect.Name(match[1])))
		}
	}
}

// counterpart returns the field of a committed message that f succeeds, or nil.
func (m *message) counterpart(f *field, previous protoreflect.MessageDescriptor) protoreflect.FieldDescriptor {
	if f.goName != "" {
		return convert.FieldFor(f.goName, previous.Fields())
	}
	fields := membersOf(previous)
	for _, old := range fields {
		if string(old.Name()) == f.name {
			return old
		}
	}
	i := slices.Index(m.fields, f)
	if m.role != roleTuple || f.name == errorField || i >= len(fields) {
		return nil
	}
	// A parameter with no name is known by its position. One name in place of another may mean
	// something else.
	name := string(fields[i].Name())
	isTaken := slices.ContainsFunc(m.fields, func(other *field) bool { return other.name == name })
	if name == errorField || isTaken || !isPositional(name) && !isPositional(f.name) && hasType(f, fields[i]) {
		return nil
	}
	return fields[i]
}

// isPositional reports whether a field's name is one that stands for an unnamed parameter or
// result.
func isPositional(name string) bool { return positionalName.MatchString(name) }

// hasType reports whether a field could succeed a committed one, as far as their types tell.
func hasType(f *field, old protoreflect.FieldDescriptor) bool {
	s, inner := shapeOf(old)
	return s.spell("") == f.spell("") && (inner == nil || f.message.resembles(inner))
}

// resembles tells a type that was renamed or changed from another type altogether.
func (m *message) resembles(previous protoreflect.MessageDescriptor) bool {
	if slices.Contains(m.previous, previous) {
		return true
	}
	shared := 0
	for _, f := range m.fields {
		if f.name != convert.NilField && m.counterpart(f, previous) != nil {
			shared++
		}
	}
	if m.core > 0 {
		return !slices.ContainsFunc(m.fields[:m.core], func(f *field) bool { return m.counterpart(f, previous) == nil })
	}
	if m.role == roleFixed {
		return shared == len(m.fields) && shared == len(membersOf(previous))
	}
	name := string(previous.Name())
	return shared > 0 || len(membersOf(previous)) == 0 || name == text.PascalCase(m.name) || name == m.prefix+m.name
}

func (e *evolution) checkType(f *field, previous protoreflect.FieldDescriptor) {
	old, oldMessage := shapeOf(previous)
	sameMessage := f.message == nil && oldMessage == nil || f.message != nil &&
		slices.Contains(f.message.previous, oldMessage)
	if sameMessage && old.spell("") == f.spell("") && noteOf(previous) == f.note() {
		return
	}
	var oldName, name string
	if oldMessage != nil {
		oldName = string(oldMessage.Name())
	}
	if f.message != nil {
		name = f.message.name
	}
	e.refuse(f.site.pos, "%s changes field %d of %s from %s to %s, which would break released plugins; "+
		"add a field or a method with a new name instead, or start a new version with --proto-package",
		f.site.name, previous.Number(), previous.Parent().Name(), withNote(old.spell(oldName), noteOf(previous)),
		withNote(f.spell(name), f.note()))
}

func withNote(spelled, note string) string {
	if note == "" {
		return spelled
	}
	return spelled + " (" + note + ")"
}

// number gives new fields numbers that no predecessor has used, and reserves those of the fields
// that are gone.
func (e *evolution) number(m *message) {
	var used []protoreflect.FieldNumber
	var names []string
	for _, previous := range m.previous {
		for _, span := range listed(previous.ReservedRanges()) {
			for n := span[0]; n < min(span[1], span[0]+maxReservedSpan); n++ {
				used = append(used, n)
			}
		}
		for _, name := range listed(previous.ReservedNames()) {
			names = append(names, string(name))
		}
		for _, old := range membersOf(previous) {
			used, names = append(used, old.Number()), append(names, string(old.Name()))
		}
	}
	e.checkPositions(m)
	last := slices.Max(append(used, 0))
	for _, f := range m.fields {
		if f.number == 0 {
			last++
			f.number = last
			e.checkNew(m, f)
		}
		e.checkNumber(m, f)
		used = slices.DeleteFunc(used, func(n protoreflect.FieldNumber) bool { return n == f.number })
		names = slices.DeleteFunc(names, func(name string) bool { return name == f.name })
	}
	m.reservedNumbers = slices.Compact(slices.Sorted(slices.Values(used)))
	m.reservedNames = slices.Compact(slices.Sorted(slices.Values(names)))
}

// checkNew refuses a new field that could be one that is gone, under another name. If it were taken
// for that field, it might get a value that means something else. If it were not, the value would
// be lost.
func (e *evolution) checkNew(m *message, f *field) {
	if m.role == roleFixed || len(m.previous) == 0 || f.name == convert.NilField && f.goName == "" {
		return
	}
	gone := slices.DeleteFunc(m.gone(), func(old protoreflect.FieldDescriptor) bool { return !hasType(f, old) })
	if len(gone) == 0 {
		return
	}
	old := gone[0]
	isRival := func(other *field) bool {
		return other != f && m.counterpart(other, m.previous[0]) == nil && hasType(other, old)
	}
	if len(gone) == 1 && !slices.ContainsFunc(m.fields, isRival) {
		e.refuse(f.site.pos, "%s is new and %s is gone, and wrap cannot tell whether they are the same; at %s, "+
			"rename %s to %s if they are, and otherwise replace that line with \"reserved %d;\"",
			f.site.name, old.Name(), e.position(old), old.Name(), f.name, old.Number())
		return
	}
	// Any pairing would be a guess, and a wrong one swaps two values.
	var candidates []string
	for _, old := range gone {
		candidates = append(candidates, fmt.Sprintf("%s = %d at %s", old.Name(), old.Number(), e.position(old)))
	}
	e.refuse(f.site.pos, "%s is new, and wrap cannot tell which field it was, if any, of those that are gone (%s); "+
		"give each of those its new name there, or if it has none, replace its line with \"reserved\" and its number",
		f.site.name, strings.Join(candidates, ", "))
}

// gone returns the committed fields that no field succeeds.
func (m *message) gone() []protoreflect.FieldDescriptor {
	previous := m.previous[0]
	return slices.DeleteFunc(membersOf(previous), func(old protoreflect.FieldDescriptor) bool {
		return old.Name() == convert.NilField ||
			slices.ContainsFunc(m.fields, func(f *field) bool { return m.counterpart(f, previous) == old })
	})
}

// checkPositions refuses to guess which of several parameters of one type has come or gone, if they
// had no names.
func (e *evolution) checkPositions(m *message) {
	if m.role != roleTuple || len(m.previous) == 0 {
		return
	}
	for _, f := range m.fields {
		old := m.counterpart(f, m.previous[0])
		if old == nil || !isPositional(string(old.Name())) {
			continue
		}
		isNew := func(other *field) bool {
			return other.name != errorField && m.counterpart(other, m.previous[0]) == nil && hasType(other, old)
		}
		isGone := func(other protoreflect.FieldDescriptor) bool { return hasType(f, other) }
		if slices.ContainsFunc(m.fields, isNew) || slices.ContainsFunc(m.gone(), isGone) {
			e.refuse(f.site.pos, "%s had no name, and another of its type has come or gone, so wrap cannot tell "+
				"which is "+
				"which; name them in Go, and give the fields at %s the same names", f.site.name, e.position(old))
			return
		}
	}
}

func (e *evolution) position(old protoreflect.Descriptor) string {
	return fmt.Sprintf("%s:%d", e.path, commentsOf(old).StartLine+1)
}

// maxReservedSpan keeps a range such as "100 to max", which only a person writes, from being
// spelled out in full.
const maxReservedSpan = 1000

// checkNumber matters where one type takes the place of two, whose numbers need not agree.
func (e *evolution) checkNumber(m *message, f *field) {
	for _, previous := range m.previous {
		if old := m.counterpart(f, previous); old != previous.Fields().ByNumber(f.number) ||
			previous.ReservedRanges().Has(f.number) {
			e.refuse(f.site.pos, "%s cannot keep its number, because its type now takes the place of both %s and "+
				"%s; keep those types apart",
				f.site.name, m.previous[0].Name(), m.previous[len(m.previous)-1].Name())
		}
	}
}
