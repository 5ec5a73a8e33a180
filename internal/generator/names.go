package generator

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// clientPrefix starts the name of a client's type, as in remoteStore. The usual
// storeClient would clash with the type that protoc-gen-go-grpc declares.
const clientPrefix = "remote"

// declarations are the package-level identifiers that one service needs.
type declarations struct {
	Name, Spec, Unimplemented, Client string
	Serve, Launch, Bind, Dispense     string
	// The adapter's name is reserved even without hashicorp_adapter, so that adding the parameter renames nothing.
	GRPCPlugin, HandshakeConfig string
}

func declarationsFor(name string) declarations {
	return declarations{
		Name:            name,
		Spec:            name + "Spec",
		Unimplemented:   "Unimplemented" + name,
		Client:          clientPrefix + name,
		Serve:           "Serve" + name,
		Launch:          "Launch" + name,
		Bind:            "Bind" + name,
		Dispense:        "Dispense" + name,
		GRPCPlugin:      name + "GRPCPlugin",
		HandshakeConfig: name + "HandshakeConfig",
	}
}

func serviceIdentifiers(name string) []string {
	d := declarationsFor(name)
	return []string{d.Name, d.Spec, d.Unimplemented, d.Client, d.Serve, d.Launch, d.Bind, d.Dispense, d.GRPCPlugin, d.HandshakeConfig}
}

func methodIdentifiers(name string) []string { return []string{name} }

// A scope maps each identifier in a Go package or method set to its owner.
type scope map[string]string

// newMethodScope holds the methods for which go vet demands the signature of
// a standard interface.
func newMethodScope() scope {
	s := make(scope)
	for _, name := range []string{
		"GobDecode", "GobEncode", "MarshalJSON", "MarshalXML", "ReadByte", "ReadRune",
		"UnmarshalJSON", "UnmarshalXML", "UnreadByte", "UnreadRune", "WriteByte",
	} {
		s[name] = "the standard library"
	}
	return s
}

// A claim is a service's or an RPC's request for a Go name.
type claim struct {
	options  options
	name     string // what it asks for and, after assign, what it gets
	explicit bool   // from the go_name option
	clash    string // why it was renamed, if it was
}

func newClaim(r *reporter, o options, defaultName string) *claim {
	explicit := o.goName(r)
	return &claim{options: o, name: *cmp.Or(explicit, &defaultName), explicit: explicit != nil}
}

// compare orders claims by precedence. Position plays no part, so moving a
// declaration never renames it.
func (c *claim) compare(other *claim) int {
	return cmp.Or(
		cmp.Compare(c.rank(), other.rank()),
		cmp.Compare(len(c.name), len(other.name)),
		cmp.Compare(c.options.on.FullName(), other.options.on.FullName()),
	)
}

func (c *claim) rank() int {
	switch {
	case c.explicit:
		return 0
	case protoreflect.Name(c.name) == c.options.on.Name():
		return 1
	default:
		return 2
	}
}

// note explains a rename, for the generated comment.
func (c *claim) note() string {
	if c.clash == "" {
		return ""
	}
	return fmt.Sprintf("It is named %s because %s.\nThe go_name option can give it another name.", c.name, c.clash)
}

// assign settles claims by the one rule for clashes: in order of precedence
// each takes its name if all the identifiers that follow from it are free, and
// then each of the rest appends underscores until they are.
func (s scope) assign(r *reporter, claims []*claim, identifiers func(name string) []string) {
	var losers []*claim
	for _, c := range slices.SortedFunc(slices.Values(claims), (*claim).compare) {
		c.clash = s.take(identifiers(c.name), c)
		switch {
		case c.clash == "":
		case c.explicit:
			c.options.report(r, "go_name", fmt.Errorf("%s: choose another name", c.clash))
		default:
			losers = append(losers, c)
		}
	}
	for _, c := range losers {
		for s.take(identifiers(c.name), c) != "" {
			c.name += "_"
		}
	}
}

// take gives a claim all of the identifiers. If any is in use, it gives none, and returns the reason.
func (s scope) take(identifiers []string, c *claim) (clash string) {
	for _, identifier := range identifiers {
		if owner, taken := s[identifier]; taken {
			return identifier + " is taken by " + owner
		}
	}
	for _, identifier := range identifiers {
		s[identifier] = string(c.options.on.FullName())
	}
	return ""
}
