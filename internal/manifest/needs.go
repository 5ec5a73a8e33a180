package manifest

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/sandbox/egress"
)

// These name the kinds of need, in a manifest and in a lock.
const (
	kindRead         = "read"
	kindWrite        = "write"
	kindConnect      = "connect"
	kindNetwork      = "network"
	kindSubprocesses = "subprocesses"
	kindEnv          = "env"
	kindMemory       = "memory"
	// kindDefault is only in a lock. A manifest has its defaults in its schema.
	kindDefault = "default"
)

const (
	// maxNeeds and maxNeedSize keep a list of needs within what a person can be asked to read.
	maxNeeds    = 200
	maxNeedSize = 1024
	minMemory   = 1 << 20
)

var (
	byteSize     = regexp.MustCompile(`^(?i)([0-9]+) ?(?:([KMG])(?:iB)?)?$`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// Needs is what a package asks for, or what a lock has approved. A path or an address may have a
// ${name}, and a path may start with ~.
type Needs struct {
	Read         []string `json:"read,omitempty"`
	Write        []string `json:"write,omitempty"`
	Connect      []string `json:"connect,omitempty"`
	Network      bool     `json:"network,omitempty"`
	Subprocesses bool     `json:"subprocesses,omitempty"`
	Env          []string `json:"env,omitempty"`
	// Memory is a size, or is empty for no limit.
	Memory string `json:"memory,omitempty"`
	// Defaults has name=value for each ${name} that has a default. The publisher chooses that value,
	// so it must be approved as any need is.
	Defaults []string `json:"-"`
}

// Add checks one need and adds it. The value of a kind that has none is empty.
func (n *Needs) Add(kind, value string) (err error) {
	var list *[]string
	switch {
	case len(value) > maxNeedSize || plaintext.Line(value) != value || strings.Contains(value, "\t"):
		err = fmt.Errorf("want at most %d bytes, with no control character", maxNeedSize)
	case kind == kindRead:
		list, err = &n.Read, checkPath(value)
	case kind == kindWrite:
		list, err = &n.Write, checkPath(value)
	case kind == kindConnect:
		list, err = &n.Connect, checkAddress(value)
	case kind == kindEnv:
		list, err = &n.Env, checkVariableName(value)
	case kind == kindDefault:
		list, err = &n.Defaults, n.checkDefault(value)
	case kind == kindMemory:
		err = n.setMemory(value)
	case kind == kindNetwork && value == "":
		n.Network = true
	case kind == kindSubprocesses && value == "":
		n.Subprocesses = true
	default:
		err = errors.New("want read, write, connect, env, memory or default with a value, " +
			"or network or subprocesses alone")
	}
	if err != nil {
		return fmt.Errorf("%.40s %.200q: %w", kind, value, err)
	}
	if list == nil || slices.Contains(*list, value) {
		return nil
	}
	if len(n.Read)+len(n.Write)+len(n.Connect)+len(n.Env)+len(n.Defaults) == maxNeeds {
		return fmt.Errorf("there are over %d needs; name directories or wildcards in place of their parts", maxNeeds)
	}
	*list = append(*list, value)
	return nil
}

func checkPath(text string) error {
	root, _, _ := strings.Cut(text, "/")
	switch {
	case text == "" || root != "" && root != "~" && !isOneVariable(root):
		return errors.New("want a path that starts with /, ~ or a ${name}; a plugin can always read its own package")
	case slices.Contains(strings.Split(text, "/"), ".."):
		return errors.New("write the path with no .. in it")
	case strings.Contains(text, "*"):
		return errors.New("a path has no patterns; name the directory")
	}
	return checkVariables(text)
}

func checkAddress(text string) error {
	if isOneVariable(text) {
		return nil
	}
	// Each ${name} is replaced by something that is valid in its place.
	port := strings.LastIndex(text, ":") + 1
	sample := variable.ReplaceAllString(text[:port], "a") + variable.ReplaceAllString(text[port:], "1")
	if err := checkVariables(text); err != nil {
		return err
	}
	_, err := egress.Parse(sample)
	return err
}

func checkVariableName(name string) error {
	switch {
	case !variableName.MatchString(name):
		return errors.New("want the name of one variable, with no value and no pattern")
	case strings.HasPrefix(name, "PLUGIN_") || strings.HasPrefix(name, "GOPLUGIN_"):
		return errors.New("names that start with PLUGIN_ or GOPLUGIN_ belong to the runtime; choose another")
	}
	return nil
}

func (n *Needs) checkDefault(text string) error {
	name, value, _ := strings.Cut(text, "=")
	switch other := n.defaultOf(name); {
	case !isOneVariable("${"+name+"}") || value == "" || strings.ContainsAny(value, "$*"):
		return errors.New("want name=value, with no $ or * in the value")
	case other != "" && other != value:
		return errors.New("there is another default above; keep one")
	}
	return nil
}

func (n *Needs) setMemory(text string) error {
	size, valid := ParseSize(text)
	switch {
	case !valid || size < minMemory:
		return errors.New("want a size of at least 1MiB, such as 256MiB or 1GiB")
	case n.Memory != "" && n.Memory != text:
		return errors.New("there is another limit above; keep one")
	}
	n.Memory = text
	return nil
}

// ParseSize reads a number of bytes, such as 256MiB.
func ParseSize(text string) (bytes int64, valid bool) {
	match := byteSize.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	shift := map[string]int{"K": 10, "M": 20, "G": 30}[strings.ToUpper(match[2])]
	count, err := strconv.ParseInt(match[1], 10, 64)
	return count << shift, err == nil && count > 0 && count <= math.MaxInt64>>shift
}

// Lines returns each need as its kind and its value, in a fixed order.
func (n Needs) Lines() (lines []string) {
	add := func(kind string, values []string) {
		for _, value := range slices.Sorted(slices.Values(values)) {
			lines = append(lines, kind+" "+value)
		}
	}
	add(kindRead, n.Read)
	add(kindWrite, n.Write)
	add(kindConnect, n.Connect)
	add(kindDefault, n.Defaults)
	if n.Network {
		lines = append(lines, kindNetwork)
	}
	if n.Subprocesses {
		lines = append(lines, kindSubprocesses)
	}
	add(kindEnv, n.Env)
	if n.Memory != "" {
		lines = append(lines, kindMemory+" "+n.Memory)
	}
	return lines
}
