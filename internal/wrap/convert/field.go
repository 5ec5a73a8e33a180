package convert

import (
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Omits reports whether a field was left out on purpose, or has no state to lose.
func (c *Compiler) Omits(t reflect.Type, field reflect.StructField) bool {
	name, _, _ := strings.Cut(t.Name(), "[") // A generic type's name has its arguments.
	return field.Name == "_" || field.Tag.Get(TagKey) == TagOmit || !field.IsExported() && field.Type.Size() == 0 ||
		slices.Contains(c.Omit, t.PkgPath()+"."+name+"."+field.Name)
}

// FieldFor finds a Go field's counterpart. Where the name alone would not tell, as with URL
// beside Url, the json_name is the Go name.
func FieldFor(goName string, fields protoreflect.FieldDescriptors) protoreflect.FieldDescriptor {
	isMember := func(field protoreflect.FieldDescriptor) bool {
		return field != nil && field.Name() != NilField && field.Number() < EmptyNumber
	}
	if field := fields.ByJSONName(goName); isMember(field) {
		return field
	}
	for i := range fields.Len() {
		field := fields.Get(i)
		name := string(field.Name())
		if isMember(field) && NameKey(name) == NameKey(goName) && field.JSONName() == defaultJSONName(name) {
			return field
		}
	}
	return nil
}

// defaultJSONName returns the JSON name of a field that has no json_name option.
func defaultJSONName(name string) string {
	words := strings.Split(name, "_")
	for i, word := range words {
		if i > 0 && word != "" {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}
