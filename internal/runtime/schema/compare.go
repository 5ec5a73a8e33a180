package schema

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// maxConflicts and maxText bound the report, since one side's schema is a stranger's.
	maxConflicts = 100
	maxText      = 500
	// maxSteps bounds the work. Two honest schemas pair each message with one other, and stay far below it.
	maxSteps = 1 << 22
	// reportSteps is what a finding counts as, since it holds text.
	reportSteps = 64
)

// Comparison collects the changes between two sides that break the wire.
type Comparison struct {
	leftName, rightName string
	conflicts           []string
	drift               map[string]*Drift
	steps               int
}

// NewComparison takes the names of the sides, such as "the host", for its report.
func NewComparison(left, right string) *Comparison {
	return &Comparison{leftName: left, rightName: right, drift: map[string]*Drift{}}
}

// Conflicts returns a sentence for each change, which names the field and both of its forms.
func (c *Comparison) Conflicts() []string {
	if len(c.conflicts) == maxConflicts || c.gaveUp() {
		return append(slices.Clip(c.conflicts), "the schemas differ in more places than are listed")
	}
	return c.conflicts
}

func (c *Comparison) gaveUp() bool { return c.steps > maxSteps }

func (c *Comparison) describe(subject, left, right string) string {
	clean := func(text string) string { return plaintext.Line(fault.Clip(text, maxText)) }
	return fmt.Sprintf("%s: %s has %s, but %s has %s",
		clean(subject), c.leftName, clean(left), c.rightName, clean(right))
}

// Add compares the methods that both schemas have, and all that those reach.
func (c *Comparison) Add(left, right *wire.Schema) {
	w := &walk{Comparison: c, left: indexOf(left), right: indexOf(right), places: map[pair]*place{}}
	var methods []method
	services := byName(right.GetServices())
	for _, service := range left.GetServices() {
		others := byName(services[service.GetName()].GetMethods())
		for _, own := range service.GetMethods() {
			if other, shared := others[own.GetName()]; shared {
				methods = append(methods, w.methods(service.GetName(), own, other))
			}
		}
	}
	for i := 0; i < len(w.pending) && !c.gaveUp(); i++ {
		w.at = w.pending[i]
		w.messages(w.left.messages[w.at.left], w.right.messages[w.at.right])
		w.enums(w.left.enums[w.at.left], w.right.enums[w.at.right])
	}
	for _, spread := range w.findings {
		spread()
	}
	for _, m := range methods {
		c.addDrift(m)
	}
}

type index struct {
	messages map[string]*wire.MessageSchema
	enums    map[string]*wire.EnumSchema
	// holders has the messages that can hold a handle, at any depth.
	holders map[string]bool
}

func indexOf(schema *wire.Schema) index {
	return index{byName(schema.GetMessages()), byName(schema.GetEnums()), holdersIn(schema)}
}

func holdersIn(schema *wire.Schema) map[string]bool {
	users := map[string][]string{}
	for _, message := range schema.GetMessages() {
		for _, field := range message.GetFields() {
			users[field.GetTypeName()] = append(users[field.GetTypeName()], message.GetName())
		}
	}
	holders := map[string]bool{}
	for pending := slices.Clone(wire.HandleMessages); len(pending) > 0; pending = pending[1:] {
		if name := pending[0]; name != "" && !holders[name] {
			holders[name] = true
			pending = append(pending, users[name]...)
		}
	}
	return holders
}

// pair names the types that the two sides use in one place. The names may differ, since they are not on the wire.
type pair struct{ left, right string }

// walk compares one pair of schemas.
type walk struct {
	*Comparison
	left, right index
	places      map[pair]*place
	pending     []*place
	// at is the place that is being compared.
	at *place
	// findings spread to the places that reach them once the walk has found all of those.
	findings []func()
}

func (w *walk) follow(left, right string) *place {
	next := pair{left, right}
	if w.places[next] == nil {
		w.places[next] = &place{pair: next}
		w.pending = append(w.pending, w.places[next])
	}
	return w.places[next]
}

func (w *walk) report(subject, left, right string) {
	w.steps += reportSteps
	at, conflict := w.at, w.describe(subject, left, right)
	w.findings = append(w.findings, func() { at.addConflict(conflict) })
	if len(w.conflicts) < maxConflicts && !slices.Contains(w.conflicts, conflict) {
		w.conflicts = append(w.conflicts, conflict)
	}
}

// limit records a field whose two types hold different values.
func (w *walk) limit(subject string, left, right *wire.FieldSchema) {
	w.steps += reportSteps
	at := w.at
	limit := fieldLimit{
		left: protoreflect.Kind(left.GetType()), right: protoreflect.Kind(right.GetType()),
		misfit: w.describe(subject, w.left.declare(left), w.right.declare(right)) + ", and a value does not fit both",
	}
	w.findings = append(w.findings, func() { at.addLimit(protowire.Number(left.GetNumber()), limit) })
}

// markUnseen records the fields of one side that the other side lacks, if they can hold a handle.
func (w *walk) markUnseen(side index, message *wire.MessageSchema, others map[int32]*wire.FieldSchema) {
	at := w.at
	for _, field := range message.GetFields() {
		if others[field.GetNumber()] == nil && side.holders[field.GetTypeName()] {
			w.steps += reportSteps
			number := protowire.Number(field.GetNumber())
			w.findings = append(w.findings, func() { at.addLimit(number, fieldLimit{unseen: true}) })
		}
	}
}

func (w *walk) methods(service string, left, right *wire.MethodSchema) method {
	path := "/" + service + "/" + left.GetName()
	if signature(left) != signature(right) {
		w.at = new(place)
		w.report(service+"."+left.GetName(), signature(left), signature(right))
		return method{path, w.at, w.at}
	}
	request := w.follow(left.GetRequest(), right.GetRequest())
	response := w.follow(left.GetResponse(), right.GetResponse())
	return method{path, request, response}
}

func (w *walk) messages(left, right *wire.MessageSchema) {
	if left == nil || right == nil {
		return
	}
	w.steps += 1 + len(left.GetFields()) + len(right.GetFields())
	leftNames, rightNames := byName(left.GetFields()), byName(right.GetFields())
	rightNumbers := byNumber(right.GetFields())
	oneofs := oneofPairs{map[string]fieldPair{}, map[string]fieldPair{}}
	for _, field := range left.GetFields() {
		subject := left.GetName() + "." + field.GetName()
		namesake, other := rightNames[field.GetName()], rightNumbers[field.GetNumber()]
		switch {
		case namesake != nil && namesake != other:
			w.report(subject, w.left.declare(field), w.right.declare(namesake))
		case other == nil:
			if field.GetRequired() {
				w.report(subject, w.left.declare(field), "no such field")
			}
		// Another name alone is a rename. With another type, or if that name has a number of its own here, the number is reused.
		case !encodeAlike(field, other),
			namesake == nil && (field.GetType() != other.GetType() || leftNames[other.GetName()] != nil):
			w.report(subject, w.left.declare(field), w.right.declare(other))
		default:
			if first, conflict := oneofs.add(fieldPair{field, other}); conflict {
				w.report(subject, together(first.left, field), together(first.right, other))
			}
			if field.GetType() != other.GetType() {
				w.limit(subject, field, other)
			} else if field.GetTypeName() != "" {
				used := w.follow(field.GetTypeName(), other.GetTypeName())
				used.users = append(used.users, use{w.at, protowire.Number(field.GetNumber())})
			}
		}
	}
	leftNumbers := byNumber(left.GetFields())
	w.markUnseen(w.left, left, rightNumbers)
	w.markUnseen(w.right, right, leftNumbers)
	for _, field := range right.GetFields() {
		if field.GetRequired() && leftNumbers[field.GetNumber()] == nil && leftNames[field.GetName()] == nil {
			w.report(left.GetName()+"."+field.GetName(), "no such field", w.right.declare(field))
		}
	}
}

func byNumber(fields []*wire.FieldSchema) map[int32]*wire.FieldSchema {
	index := make(map[int32]*wire.FieldSchema, len(fields))
	for _, field := range fields {
		index[field.GetNumber()] = field
	}
	return index
}

func (w *walk) enums(left, right *wire.EnumSchema) {
	w.steps += len(left.GetValues()) + len(right.GetValues())
	values := byName(right.GetValues())
	for _, value := range left.GetValues() {
		if other := values[value.GetName()]; other != nil && other.GetNumber() != value.GetNumber() {
			w.report(left.GetName()+"."+value.GetName(), declareValue(value), declareValue(other))
		}
	}
}

// fieldPair is one field as each side has it.
type fieldPair struct{ left, right *wire.FieldSchema }

// oneofPairs holds the first shared field of each oneof, by the oneof's name on each side.
type oneofPairs struct{ left, right map[string]fieldPair }

// add finds two fields that are in one oneof on only one side. That side loses a value when the other sets both.
func (o oneofPairs) add(field fieldPair) (first fieldPair, conflict bool) {
	left, right := field.left.GetOneof(), field.right.GetOneof()
	if first, known := o.left[left]; known && !shareOneof(first.right, field.right) {
		return first, true
	} else if !known && left != "" {
		o.left[left] = field
	}
	if first, known := o.right[right]; known && !shareOneof(first.left, field.left) {
		return first, true
	} else if !known && right != "" {
		o.right[right] = field
	}
	return fieldPair{}, false
}

func shareOneof(a, b *wire.FieldSchema) bool {
	return a.GetOneof() != "" && a.GetOneof() == b.GetOneof()
}
