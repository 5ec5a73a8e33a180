package model

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// A NameOption is the option with which users choose a name in one language.
type NameOption struct {
	// Field is its name in options.proto, such as go_name.
	Field protoreflect.Name
	// Check says what is wrong with a name that a user chose.
	Check func(name string) error
}

// A Claim is a service's or an RPC's request for a name in one language.
type Claim struct {
	// Name is what it asks for and, after [Scope.Assign], what it gets.
	Name string

	options  options
	field    protoreflect.Name
	explicit bool   // the option set the name
	clash    string // why it was renamed, if it was
}

// Claim returns the claim of desc to the name that the option sets, or else to defaultName.
func (n NameOption) Claim(r *Reporter, desc protoreflect.Descriptor, defaultName string) *Claim {
	options := optionsOf(desc)
	explicit := option(r, options, n.Field, n.Check)
	return &Claim{Name: *cmp.Or(explicit, &defaultName), options: options, field: n.Field, explicit: explicit != nil}
}

// compare orders claims by precedence. Position plays no part, so moving a
// declaration never renames it.
func (c *Claim) compare(other *Claim) int {
	return cmp.Or(
		cmp.Compare(c.rank(), other.rank()),
		cmp.Compare(len(c.Name), len(other.Name)),
		cmp.Compare(c.options.on.FullName(), other.options.on.FullName()),
	)
}

func (c *Claim) rank() int {
	switch {
	case c.explicit:
		return 0
	case protoreflect.Name(c.Name) == c.options.on.Name():
		return 1
	default:
		return 2
	}
}

// Note explains a rename, for the generated comment. It is empty if there was none.
func (c *Claim) Note() string {
	if c.clash == "" {
		return ""
	}
	return fmt.Sprintf("It is named %s because %s.\nThe %s option can give it another name.", c.Name, c.clash, c.field)
}

// A Scope maps each identifier in a package, a module or a set of methods to its owner.
type Scope map[string]string

// Reserve gives the identifiers to an owner that no claim can displace.
func (s Scope) Reserve(owner string, identifiers ...string) {
	for _, identifier := range identifiers {
		s[identifier] = owner
	}
}

// Assign settles claims by the one rule for clashes: in order of precedence
// each takes its name if all the identifiers that follow from it are free, and
// then each of the rest appends underscores until they are.
func (s Scope) Assign(r *Reporter, claims []*Claim, identifiers func(name string) []string) {
	var losers []*Claim
	for _, c := range slices.SortedFunc(slices.Values(claims), (*Claim).compare) {
		c.clash = s.take(identifiers(c.Name), c)
		switch {
		case c.clash == "":
		case c.explicit:
			c.options.report(r, c.field, fmt.Errorf("%s: choose another name", c.clash))
		default:
			losers = append(losers, c)
		}
	}
	for _, c := range losers {
		for s.take(identifiers(c.Name), c) != "" {
			c.Name += "_"
		}
	}
}

// Itself is the identifiers argument of [Scope.Assign] for a name from which no other follows.
func Itself(name string) []string { return []string{name} }

// take gives a claim all of the identifiers. If any is in use, it gives none, and returns the reason.
func (s Scope) take(identifiers []string, c *Claim) (clash string) {
	for _, identifier := range identifiers {
		if owner, taken := s[identifier]; taken {
			return identifier + " is taken by " + owner
		}
	}
	s.Reserve(string(c.options.on.FullName()), identifiers...)
	return ""
}
