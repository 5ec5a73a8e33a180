package generate

import (
	"go/types"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// addOwnFields adds the fields that have fixed numbers. The other fields must have their names and
// numbers.
func (s *schema) addOwnFields() {
	for _, svc := range s.services {
		for _, m := range svc.methods {
			if !svc.isStream {
				m.addOwnFields()
			}
		}
	}
	for _, m := range s.messages {
		if slices.ContainsFunc(slices.Concat(m.fields, m.own), func(f *field) bool { return f.canBeEmpty }) {
			m.addOwn("empty_fields", convert.EmptyNumber, shape{label: "repeated", scalar: "uint32"})
		}
		slices.SortFunc(m.own, func(a, b *field) int { return int(a.number - b.number) })
	}
}

func (m *message) addOwn(name string, number protoreflect.FieldNumber, s shape) {
	taken := newScope(m.reservedNames...)
	for _, f := range slices.Concat(m.fields, m.own) {
		taken[convert.NameKey(f.name)] = true
	}
	m.own = append(m.own, &field{shape: s, name: taken.take(name, "_"), number: number})
}

func (m *method) addOwnFields() {
	takesContext := slices.ContainsFunc(slices.Collect(m.signature.Params().Variables()), func(v *types.Var) bool {
		return isNamed(v.Type(), "context", "Context")
	})
	takes, returns := handlesIn(m.request), handlesIn(m.response)
	writes := slices.ContainsFunc(takes, func(h handleUse) bool { return h.isWritable })
	keepsContext := takesContext && (len(returns) > 0 || writes || m.keeps)
	if keepsContext {
		m.response.addOwn("go_context", convert.ContextNumber, shape{scalar: serviceHandle})
	}
	if writes {
		m.response.addOwn("go_handles", convert.HandlesNumber, shape{label: "repeated", scalar: serviceHandle})
	}
	for _, f := range m.request.fields {
		if f.isWritable {
			m.response.addOwn(f.name+"_after", convert.AfterNumber+f.number, f.shape)
		}
	}
	notes := shape{label: "optional", scalar: "bytes"}
	// Only a caller in Go is told of a result's capacity, and it is known by this field.
	returnsSlice := !isRead(m) && slices.ContainsFunc(m.response.fields, func(f *field) bool {
		return f.canBeEmpty && f.key == ""
	})
	if takesContext || returnsSlice || m.request.needsNotes() {
		m.request.addOwn("go_notes", convert.NotesNumber, notes)
	}
	if m.request.needsNotes() || m.response.needsNotes() {
		m.response.addOwn("go_notes", convert.NotesNumber, notes)
	}
}

// needsNotes is false if a request or a response has only numbers, strings and handles.
func (m *message) needsNotes() bool {
	return slices.ContainsFunc(m.fields, func(f *field) bool { return f.message != nil || f.label != "" || f.canBeEmpty })
}

// A handleUse is a handle that a message can hold. The service is nil for a reader or a writer.
type handleUse struct {
	service *service
	// isWritable is set if the handle is behind a pointer, or in a slice or a map, where the
	// receiver can put another.
	isWritable bool
}

func handlesIn(root *message) (uses []handleUse) {
	type visit struct {
		message    *message
		isWritable bool
	}
	pending := []visit{{root, false}}
	seen := map[visit]bool{}
	for i := 0; i < len(pending); i++ {
		for _, f := range pending[i].message.fields {
			isWritable := pending[i].isWritable || f.label != "" || f.key != ""
			if f.scalar == serviceHandle || f.scalar == readerHandle || f.scalar == writerHandle {
				uses = append(uses, handleUse{f.service, isWritable})
			}
			if next := (visit{f.message, isWritable}); f.message != nil && !seen[next] {
				seen[next], pending = true, append(pending, next)
			}
		}
	}
	return uses
}

// silentMethods names the methods that have no way to report a failure, and that a host
// can come to call if it is a service's client, or else if it serves it.
func silentMethods(root *service, isClient bool) (labels []string) {
	type visit struct {
		service   *service
		hostCalls bool
		// isYield is set for the parameter of an iterator, whose failure is the iterator's.
		isYield bool
	}
	seen := map[visit]bool{}
	var walk func(visit)
	walk = func(v visit) {
		if v.service == nil || seen[v] {
			return
		}
		seen[v] = true
		for _, m := range v.service.methods {
			yield := yieldOf(m.signature)
			iterates := yield != nil && !m.keeps
			canFail := endsWithError(m.signature.Results()) || iterates && endsWithError(yield.Params())
			if v.hostCalls && !v.isYield && !canFail {
				labels = append(labels, m.label)
			}
			for _, use := range handlesIn(m.request) {
				walk(visit{use.service, !v.hostCalls, iterates})
				if use.isWritable {
					walk(visit{use.service, v.hostCalls, false})
				}
			}
			for _, use := range handlesIn(m.response) {
				walk(visit{use.service, v.hostCalls, false})
			}
		}
		for _, m := range v.service.omitted {
			if v.hostCalls && !endsWithError(m.signature.Results()) {
				labels = append(labels, m.label)
			}
		}
		for _, o := range v.service.optional {
			walk(visit{o.service, v.hostCalls, false})
		}
	}
	walk(visit{service: root, hostCalls: isClient})
	slices.Sort(labels)
	return slices.Compact(labels)
}
