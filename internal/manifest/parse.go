package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// parser reads a manifest's JSON, which is known to be well formed, field by field. Its errors start
// with a line's number.
type parser struct {
	text    []byte
	decoder *json.Decoder
	// variables has the offset of the first need that uses each ${name}.
	variables map[string]int64
}

// fields has a function that reads the value of each field of an object.
type fields map[string]func() error

func parse(text []byte, strict bool) (*Manifest, error) {
	p := &parser{text: text, decoder: json.NewDecoder(bytes.NewReader(text)), variables: map[string]int64{}}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return nil, p.errorAt(syntax.Offset-1, "%w; JSON has no comments, and no comma after a last item", syntax)
	}
	m := new(Manifest)
	var configAt int64
	err := p.object(FileName, strict, fields{
		"$schema":     func() error { return p.value("$schema", "a URL in quotes", new(string)) },
		"description": func() error { return p.value("description", "a text in quotes", &m.Description) },
		"services":    func() error { return p.list("services", m.addService) },
		"protocols":   func() error { return p.protocols(&m.Protocols) },
		"runtime":     func() error { return p.item("runtime", m.setRuntime) },
		"needs":       func() error { return p.object("needs", true, p.needs(&m.Needs)) },
		"config": func() error {
			configAt = p.decoder.InputOffset()
			return p.decoder.Decode(&m.Config)
		},
	})
	if err != nil {
		return nil, err
	}
	schema, err := compile(m.Config)
	if err != nil {
		return nil, p.errorAt(configAt, "config is not a valid JSON Schema: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(p.variables)) {
		found := propertyOf(schema, name)
		err := found.check(strict)
		if value := found.defaultValue(); err == nil && value != "" {
			err = m.Needs.Add(kindDefault, name+"="+value)
		}
		if err != nil {
			return nil, p.errorAt(p.variables[name], "%w", err)
		}
	}
	if err := m.Needs.checkDefaults(nil); err != nil {
		return nil, p.errorAt(configAt, "%w", err)
	}
	return m, nil
}

func (p *parser) protocols(into *[]int) error {
	const want = "a list of whole numbers that are not negative, such as [1]"
	var versions []*int // A null would otherwise be read as 0.
	if err := p.value("protocols", want, &versions); err != nil {
		return err
	}
	for _, version := range versions {
		if version == nil || *version < 0 {
			return p.errorHere("protocols takes %s", want)
		}
		*into = append(*into, *version)
	}
	slices.Sort(*into)
	return nil
}

func (p *parser) needs(needs *Needs) fields {
	adder := func(kind string) func(string) error {
		return func(value string) error {
			for _, name := range variablesIn(value) {
				if _, seen := p.variables[name]; !seen {
					p.variables[name] = p.decoder.InputOffset()
				}
			}
			return needs.Add(kind, value)
		}
	}
	all := fields{
		kindNetwork:      func() error { return p.value(kindNetwork, "true or false", &needs.Network) },
		kindSubprocesses: func() error { return p.value(kindSubprocesses, "true or false", &needs.Subprocesses) },
		kindMemory:       func() error { return p.item(kindMemory, adder(kindMemory)) },
	}
	for _, kind := range []string{kindRead, kindWrite, kindConnect, kindEnv} {
		all[kind] = func() error { return p.list(kind, adder(kind)) }
	}
	return all
}

func (p *parser) object(name string, strict bool, known fields) error {
	if token, _ := p.decoder.Token(); token != json.Delim('{') {
		return p.errorHere("%s must be an object, in braces", name)
	}
	seen := map[string]bool{}
	for p.decoder.More() {
		token, _ := p.decoder.Token()
		key, _ := token.(string)
		read := known[key]
		switch {
		case seen[key]:
			return p.errorHere("%s has %.80q twice; keep one", name, key)
		case read == nil && strict:
			names := strings.Join(slices.Sorted(maps.Keys(known)), ", ")
			return p.errorHere("%s has no field %.80q; its fields are %s", name, key, names)
		case read == nil:
			read = func() error { return p.decoder.Decode(new(json.RawMessage)) }
		}
		seen[key] = true
		if err := read(); err != nil {
			return err
		}
	}
	_, err := p.decoder.Token()
	return err
}

// list reads a list of strings.
func (p *parser) list(name string, add func(string) error) error {
	if token, _ := p.decoder.Token(); token != json.Delim('[') {
		return p.errorHere("%s must be a list, in brackets", name)
	}
	for p.decoder.More() {
		if err := p.item(name, add); err != nil {
			return err
		}
	}
	_, err := p.decoder.Token()
	return err
}

// item reads one string.
func (p *parser) item(name string, take func(string) error) error {
	var text string
	if err := p.value(name, "a text in quotes", &text); err != nil {
		return err
	}
	if err := take(text); err != nil {
		return p.errorHere("%w", err)
	}
	return nil
}

func (p *parser) value(name, want string, into any) error {
	if p.decoder.Decode(into) != nil {
		return p.errorHere("%s takes %s", name, want)
	}
	return nil
}

func (p *parser) errorHere(format string, args ...any) error {
	return p.errorAt(p.decoder.InputOffset(), format, args...)
}

func (p *parser) errorAt(offset int64, format string, args ...any) error {
	return fmt.Errorf("%d: %w", lineAt(p.text, offset), fmt.Errorf(format, args...))
}

func lineAt(text []byte, offset int64) int {
	return 1 + bytes.Count(text[:max(offset, 0)], []byte("\n"))
}

func (m *Manifest) addService(name string) error {
	if !protoreflect.FullName(name).IsValid() {
		return fmt.Errorf("%.80q is not a service's full name; write one such as acme.store.v1.Store", name)
	}
	m.Services = append(m.Services, name)
	return nil
}

func (m *Manifest) setRuntime(text string) error {
	m.Runtime = text
	_, _, err := parseRuntime(text)
	return err
}
