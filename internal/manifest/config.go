package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/goplugin/goplugin/internal/plaintext"
)

const (
	// schemaURL is where the library takes a manifest's schema to be.
	schemaURL = "manifest:///config"
	// maxFaults bounds what one error lists.
	maxFaults = 10
	// The library's time grows with the square of a schema's parts, and faster still with their
	// depth, which is measured as the length of a part's JSON pointer.
	maxParts   = 5000
	maxPointer = 1000
)

var hugeNumber = regexp.MustCompile(`\d{100}|[eE][+-]?\d{4}`)

// noLoader keeps a reference from reaching a file or a server.
type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("no reference is fetched; put its schema under $defs")
}

// compile returns nil for no schema.
func compile(text json.RawMessage) (*jsonschema.Schema, error) {
	if text == nil {
		return nil, nil
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	if err := checkSize(document, 0, new(int)); err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	if err := compiler.AddResource(schemaURL, document); err != nil {
		return nil, err
	}
	schema, err := compiler.Compile(schemaURL)
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		return nil, explain(invalid.Err)
	}
	return schema, err
}

// checkSize adds to parts each value that could be a schema.
func checkSize(value any, pointer int, parts *int) error {
	var inner map[string]any
	switch value := value.(type) {
	case map[string]any:
		inner = value
		*parts++
	case bool:
		*parts++
	case json.Number:
		// The library computes with exact fractions, which takes seconds for 1e999999.
		if hugeNumber.MatchString(value.String()) {
			return fmt.Errorf("the number %.40s has over 99 digits in a row, or over 3 in its exponent", value)
		}
	case []any:
		inner = map[string]any{}
		for i, item := range value {
			inner[strconv.Itoa(i)] = item
		}
	}
	switch {
	case *parts > maxParts:
		return fmt.Errorf("it has over %d objects and booleans; share its parts through $defs", maxParts)
	case pointer > maxPointer:
		return fmt.Errorf("the path to one of its parts has over %d bytes; move that part to $defs", maxPointer)
	}
	for key, item := range inner {
		if err := checkSize(item, pointer+len("/")+len(key), parts); err != nil {
			return err
		}
	}
	return nil
}

// Validate checks a configuration against the schema. The manifest may be nil, or may have none.
// The error names each property that is wrong, and quotes no value, since any may be a secret.
func (m *Manifest) Validate(config json.RawMessage) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(config, new(json.RawMessage))); ok {
		return fmt.Errorf("the configuration is not valid JSON, in line %d", lineAt(config, syntax.Offset-1))
	}
	if m == nil || m.Config == nil {
		return nil
	}
	schema, err := compile(m.Config)
	if err != nil {
		return err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(config))
	if err == nil {
		err = schema.Validate(document)
	}
	if err != nil {
		return fmt.Errorf("the configuration does not fit the plugin's schema: %w", explain(err))
	}
	return nil
}

// explain replaces the library's error, whose text quotes values.
func explain(err error) error {
	top, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	var faults []string
	for pending := []*jsonschema.ValidationError{top}; len(pending) > 0; pending = pending[1:] {
		fault := pending[0]
		pending = append(pending, fault.Causes...)
		if len(fault.Causes) > 0 {
			continue
		}
		text := describe(fault.ErrorKind)
		if len(fault.InstanceLocation) > 0 {
			text = strings.Join(fault.InstanceLocation, ".") + ": " + text
		}
		faults = append(faults, fmt.Sprintf("%.300s", text))
	}
	slices.Sort(faults)
	faults = slices.Compact(faults)
	if len(faults) > maxFaults {
		faults = append(faults[:maxFaults], "and more")
	}
	return errors.New(plaintext.Line(strings.Join(faults, "; ")))
}

func describe(fault jsonschema.ErrorKind) string {
	switch fault.(type) {
	case *kind.Type, *kind.Enum, *kind.Const, *kind.Required, *kind.DependentRequired, *kind.Dependency,
		*kind.AdditionalProperties, *kind.UniqueItems, *kind.OneOf, *kind.Not, *kind.FalseSchema, *kind.RefCycle:
		return fault.LocalizedString(message.NewPrinter(language.English))
	}
	// Every other kind quotes the value, and has what the schema asks for in a field of one name.
	rule := strings.Join(fault.KeywordPath(), "/")
	want := reflect.Indirect(reflect.ValueOf(fault)).FieldByName("Want")
	if !want.IsValid() {
		return "fails the rule " + rule
	}
	if number, ok := want.Interface().(*big.Rat); ok {
		decimals, _ := number.FloatPrec()
		return fmt.Sprintf("fails the rule %s %s", rule, number.FloatString(decimals))
	}
	return fmt.Sprintf("fails the rule %s %v", rule, want)
}
