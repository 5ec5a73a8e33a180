package manifest

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// property is what a schema says of the property that a ${name} stands for.
type property struct {
	name       string
	isDeclared bool
	// rules are the schemas that every value of it must fit.
	rules []*jsonschema.Schema
}

// propertyOf takes nil for no schema.
func propertyOf(schema *jsonschema.Schema, name string) property {
	p := property{name: name}
	for _, part := range reach(schema, binding) {
		p.rules = append(p.rules, reach(part.Properties[name], binding)...)
	}
	p.isDeclared = slices.ContainsFunc(reach(schema, possible), func(part *jsonschema.Schema) bool {
		return part.Properties[name] != nil || slices.Contains(part.Required, name)
	})
	return p
}

// binding returns the schemas that hold wherever s does, and possible those that may.
func binding(s *jsonschema.Schema) []*jsonschema.Schema {
	return slices.Concat(s.AllOf, []*jsonschema.Schema{s.Ref})
}

func possible(s *jsonschema.Schema) []*jsonschema.Schema {
	return slices.Concat(binding(s), s.AnyOf, s.OneOf, []*jsonschema.Schema{s.Then, s.Else})
}

// reach returns a schema and all that it leads to, each once, since references can form a cycle.
func reach(start *jsonschema.Schema, next func(*jsonschema.Schema) []*jsonschema.Schema) (all []*jsonschema.Schema) {
	seen := map[*jsonschema.Schema]bool{nil: true}
	for pending := []*jsonschema.Schema{start}; len(pending) > 0; pending = pending[1:] {
		if s := pending[0]; !seen[s] {
			seen[s] = true
			all = append(all, s)
			pending = append(pending, next(s)...)
		}
	}
	return all
}

// check checks that a need may use the property. Only an author is told that it cannot be filled.
func (p property) check(strict bool) error {
	switch {
	case slices.ContainsFunc(p.rules, func(rule *jsonschema.Schema) bool { return rule.WriteOnly }):
		// A grant shows in logs and in errors.
		return fmt.Errorf("${%s} is writeOnly, and a path or an address cannot be kept secret", p.name)
	case strict && !p.isDeclared:
		return fmt.Errorf("${%s} is not among the properties of config; declare it there. "+
			"It is never a variable of the environment, so write ~ for ${HOME}", p.name)
	case strict && slices.ContainsFunc(p.rules, admitsNoValue):
		return fmt.Errorf("${%s} stands for one text or number, which config does not let it be; "+
			"give that property the type string, and each path or address a property of its own", p.name)
	}
	return nil
}

func admitsNoValue(rule *jsonschema.Schema) bool {
	isValue := func(kind string) bool { return kind == "string" || kind == "number" || kind == "integer" }
	isFalse := rule.Bool != nil && !*rule.Bool
	return isFalse || rule.Types != nil && !slices.ContainsFunc(rule.Types.ToStrings(), isValue)
}

// defaultValue returns "" unless the default is a text or a number.
func (p property) defaultValue() string {
	for _, rule := range p.rules {
		if rule.Default == nil {
			continue
		}
		switch value := (*rule.Default).(type) {
		case string:
			return value
		case json.Number:
			return value.String()
		}
	}
	return ""
}
