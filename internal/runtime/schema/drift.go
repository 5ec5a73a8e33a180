package schema

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxReasons bounds the conflicts that one method's error lists.
const maxReasons = 8

// Drift is how one method differs between the two sides.
type Drift struct {
	// Conflicts is empty unless no call of the method is safe.
	Conflicts []string
	// Request and Response are nil if any value in that message is safe.
	Request, Response *Limits
}

// place is a pair of types that the two sides use in the same place.
type place struct {
	pair
	// users are the places that have a field of this type.
	users []use
	// conflicts are the first of those in this place and in all that it reaches.
	conflicts []string
	// limits is nil unless this place, or a place that it reaches, has a field with a limit.
	limits *Limits
}

type use struct {
	by    *place
	field protowire.Number
}

// method is a method that both sides have, with the places of its messages.
type method struct {
	path              string
	request, response *place
}

// addConflict records a conflict in a place and in all that reach it. A place that is full need not
// pass the conflict on, since the places that reach it are full too.
func (p *place) addConflict(conflict string) {
	for pending := []*place{p}; len(pending) > 0; pending = pending[1:] {
		next := pending[0]
		if len(next.conflicts) == maxReasons || slices.Contains(next.conflicts, conflict) {
			continue
		}
		next.conflicts = append(next.conflicts, conflict)
		for _, user := range next.users {
			pending = append(pending, user.by)
		}
	}
}

// addLimit records a field's limit, and leads to it from all the places that reach this one.
func (p *place) addLimit(number protowire.Number, limit fieldLimit) {
	var pending []*place
	limitsOf := func(p *place) *Limits {
		if p.limits == nil {
			p.limits = &Limits{fields: map[protowire.Number]fieldLimit{}}
			pending = append(pending, p)
		}
		return p.limits
	}
	limitsOf(p).fields[number] = limit
	for ; len(pending) > 0; pending = pending[1:] {
		for _, user := range pending[0].users {
			limitsOf(user.by).fields[user.field] = fieldLimit{nested: pending[0].limits}
		}
	}
}

// Drift returns the methods that differ, by their paths.
func (c *Comparison) Drift() map[string]*Drift { return c.drift }

func (c *Comparison) addDrift(m method) {
	conflicts := slices.Concat(m.request.conflicts, m.response.conflicts)
	slices.Sort(conflicts)
	drift := &Drift{Conflicts: slices.Compact(conflicts), Request: m.request.limits, Response: m.response.limits}
	if len(drift.Conflicts) > 0 || drift.Request != nil || drift.Response != nil {
		c.drift[m.path] = drift
	}
}
