package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/sandbox/egress"
)

var (
	variable = regexp.MustCompile(`\$\{([A-Za-z_][\w-]*)\}`)
	// addressPart matches a value that stays within its place in an address.
	addressPart = regexp.MustCompile(`^[\w.-]+$`)
)

func variablesIn(text string) (names []string) {
	for _, match := range variable.FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}

func isOneVariable(text string) bool { return text != "" && variable.FindString(text) == text }

func checkVariables(text string) error {
	if strings.Contains(variable.ReplaceAllString(text, ""), "$") {
		return errors.New("write a property of the configuration as ${name}")
	}
	return nil
}

// defaultOf returns "" for a name that has no default.
func (n Needs) defaultOf(name string) string {
	for _, entry := range n.Defaults {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// withDefaults rewrites a need as if it had been written with the default of each property that is
// not given.
func (n Needs) withDefaults(need string, given map[string]json.RawMessage) string {
	for _, name := range variablesIn(need) {
		if value := n.defaultOf(name); value != "" && given[name] == nil {
			need = strings.ReplaceAll(need, "${"+name+"}", value)
		}
	}
	return need
}

// checkDefaults checks that each need is still a valid one with its defaults in it.
func (n Needs) checkDefaults(given map[string]json.RawMessage) error {
	var errs []error
	check := func(kind string, needs []string) {
		for _, need := range needs {
			if err := new(Needs).Add(kind, n.withDefaults(need, given)); err != nil {
				errs = append(errs, fmt.Errorf("a default turns the need %q into %w", kind+" "+need, err))
			}
		}
	}
	if len(n.Defaults) > 0 {
		check(kindRead, n.Read)
		check(kindWrite, n.Write)
		check(kindConnect, n.Connect)
	}
	return errors.Join(errs...)
}

// Fixed returns the needs that can be met with no configuration.
func (n Needs) Fixed() Needs {
	isOpen := func(need string) bool { return variable.MatchString(n.withDefaults(need, nil)) }
	fixed := func(values []string) []string { return slices.DeleteFunc(slices.Clone(values), isOpen) }
	n.Read, n.Write, n.Connect = fixed(n.Read), fixed(n.Write), fixed(n.Connect)
	return n
}

// Expand returns the needs as they are on this machine, with each ${name} replaced by that property
// of a configuration, which may be nil, or else by its default. It leaves out a fixed path to read
// that does not exist, which the plugin then finds missing as it would outside a sandbox. No error
// quotes a value of the configuration.
func (n Needs) Expand(config json.RawMessage) (Needs, error) {
	var properties map[string]json.RawMessage
	_ = json.Unmarshal(config, &properties) // Anything but an object has no properties.
	if err := n.checkDefaults(properties); err != nil {
		return Needs{}, err
	}
	var errs []error
	expand := func(kind string, needs []string, one func(string, values) (string, error)) (expanded []string) {
		for _, need := range needs {
			need = n.withDefaults(need, properties)
			values, err := valuesFor(need, properties)
			var result string
			if err == nil {
				result, err = one(need, values)
			}
			if err != nil {
				errs = append(errs, fmt.Errorf("the plugin needs %q, but %w", kind+" "+need, err))
			} else if _, err := os.Stat(result); kind != kindRead || len(values) > 0 || err == nil {
				expanded = append(expanded, result)
			}
		}
		return expanded
	}
	n.Read = expand(kindRead, n.Read, expandPath)
	n.Write = expand(kindWrite, n.Write, expandPath)
	n.Connect = expand(kindConnect, n.Connect, expandAddress)
	n.Defaults = nil
	return n, errors.Join(errs...)
}

// values has the text that each ${name} of one need stands for.
type values map[string]string

func valuesFor(need string, properties map[string]json.RawMessage) (values, error) {
	found := values{}
	for _, name := range variablesIn(need) {
		raw, given := properties[name]
		var text string
		var number json.Number
		switch {
		case properties == nil:
			return nil, errors.New("it has no configuration; give it one, as pluginset's Start does")
		case !given:
			return nil, fmt.Errorf("its configuration has no property %q", name)
		case json.Unmarshal(raw, &text) == nil && text != "":
			found[name] = text
		case json.Unmarshal(raw, &number) == nil && number != "":
			found[name] = number.String()
		default:
			return nil, fmt.Errorf("the property %q is not one value; want a text that is not empty, or a number", name)
		}
	}
	return found, nil
}

func (v values) fill(text string) string {
	return variable.ReplaceAllStringFunc(text, func(match string) string { return v[match[len("${"):len(match)-1]] })
}

// expandPath lets a value at the start of a path be any path. Any later value must stay within the
// directory before it, which is what the user was shown.
func expandPath(need string, v values) (string, error) {
	start, rest, _ := strings.Cut(need, "/")
	root := v.fill(start)
	switch start {
	case "":
		root = "/"
	case "~":
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("the home directory is unknown: %w", err)
		}
		root = home
	}
	if rest == "" {
		return root, nil
	}
	join := func(relative string) string { return strings.TrimSuffix(root, "/") + "/" + relative }
	result, first := join(v.fill(rest)), strings.Index(rest, "${")
	if first < 0 {
		return result, nil
	}
	shown := join(rest[:strings.LastIndex(rest[:first], "/")+1])
	if slices.Contains(strings.Split(filepath.ToSlash(v.fill(rest)), "/"), "..") || !liesBelow(result, shown) {
		return "", fmt.Errorf("the value of %q leads outside what was approved", variablesIn(rest)[0])
	}
	return result, nil
}

// liesBelow follows the links in as much of each path as exists, since the rest may yet be made.
func liesBelow(path, dir string) bool {
	relative, err := filepath.Rel(withoutLinks(dir), withoutLinks(path))
	return err == nil && relative != "." && filepath.IsLocal(relative)
}

func expandAddress(need string, v values) (string, error) {
	for _, name := range variablesIn(need) {
		isWhole := isOneVariable(need) && !strings.Contains(v[name], "*")
		if !isWhole && !addressPart.MatchString(v[name]) {
			return "", fmt.Errorf("the value of %q is a pattern, or leads outside what was approved", name)
		}
	}
	address := v.fill(need)
	if _, err := egress.Parse(address); err != nil {
		return "", fmt.Errorf("its configuration does not make that an address: %w", err)
	}
	return address, nil
}
