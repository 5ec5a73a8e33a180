package model

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// A NameOption is the option with which users choose a name in one language.
type NameOption struct {
	// Field is its name in options.proto, such as go_name.
	Field protoreflect.Name
	// Check says what is wrong with a name that a user chose.
	Check func(name string) error
}

// Matching returns a Check that answers a name which does not match pattern with the advice.
func Matching(pattern, advice string) func(name string) error {
	valid := regexp.MustCompile(pattern)
	return func(name string) error {
		if !valid.MatchString(name) {
			return errors.New(advice)
		}
		return nil
	}
}

// A Naming is how a language names its services, or its methods.
type Naming struct {
	Option NameOption
	// Default turns the name in the .proto into one that follows the language's habits.
	Default func(name string) string
	// Identifiers lists all that a name needs to be free.
	Identifiers func(name string) []string
}

// Services names the services of one file in scope, and returns their claims in the same order.
func (n Naming) Services(r *Reporter, scope Scope, services []*Service) []*Claim {
	claims := make([]*Claim, len(services))
	for i, s := range services {
		claims[i] = n.Option.Claim(r, s.Desc, n.Default(string(s.Desc.Name())))
	}
	scope.Assign(r, claims, n.Identifiers)
	return claims
}

// Methods does the same for the methods of one service.
func (n Naming) Methods(r *Reporter, scope Scope, service *Service) []*Claim {
	claims := make([]*Claim, len(service.Methods))
	for i, m := range service.Methods {
		claims[i] = n.Option.Claim(r, m.Desc, n.Default(string(m.Desc.Name())))
	}
	scope.Assign(r, claims, n.Identifiers)
	return claims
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

// TakeNumbered gives an import of owner the first that is free of name, name2, name3 and so on.
func (s Scope) TakeNumbered(name string, owner protoreflect.Descriptor) string {
	free := name
	for n := 2; s[free] != ""; n++ {
		free = name + strconv.Itoa(n)
	}
	s[free] = "an import from " + owner.ParentFile().Path()
	return free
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
