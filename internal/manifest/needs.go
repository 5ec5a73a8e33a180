package manifest

import (
	"errors"
	"fmt"
	"math"
	"path"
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
	case kind == kindMemory:
		err = n.setMemory(value)
	case kind == kindNetwork && value == "":
		n.Network = true
	case kind == kindSubprocesses && value == "":
		n.Subprocesses = true
	default:
		err = errors.New("want read, write, connect, env or memory with a value, or network or subprocesses alone")
	}
	if err != nil {
		return fmt.Errorf("%.40s %.200q: %w", kind, value, err)
	}
	if list == nil || slices.Contains(*list, value) {
		return nil
	}
	if len(n.Read)+len(n.Write)+len(n.Connect)+len(n.Env) == maxNeeds {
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

// Beyond returns the lines of the needs that approved does not cover.
func (n Needs) Beyond(approved Needs) []string {
	uncovered := func(values, grants []string, covers func(grant, value string) bool) []string {
		return slices.DeleteFunc(slices.Clone(values), func(value string) bool {
			return slices.ContainsFunc(grants, func(grant string) bool { return covers(grant, value) })
		})
	}
	more := Needs{
		Read:         uncovered(n.Read, slices.Concat(approved.Read, approved.Write), coversPath),
		Write:        uncovered(n.Write, approved.Write, coversPath),
		Env:          uncovered(n.Env, approved.Env, func(a, b string) bool { return a == b }),
		Network:      n.Network && !approved.Network,
		Subprocesses: n.Subprocesses && !approved.Subprocesses,
	}
	if !approved.Network {
		more.Connect = uncovered(n.Connect, approved.Connect, coversAddress)
	}
	limit, isLimited := ParseSize(approved.Memory)
	size, hasSize := ParseSize(n.Memory)
	switch {
	case isLimited && !hasSize:
		more.Memory = "without a limit"
	case isLimited && size > limit:
		more.Memory = n.Memory
	}
	return more.Lines()
}

// coversPath takes a path below a grant for another path, since a link there may lead anywhere.
func coversPath(grant, value string) bool { return path.Clean(grant) == path.Clean(value) }

func coversAddress(grant, value string) bool {
	suffix, isWildcard := strings.CutPrefix(grant, "*")
	return grant == value || isWildcard && strings.HasSuffix(value, suffix)
}

// homeDir matches a home directory, and each directory that holds one.
var homeDir = regexp.MustCompile(`^(~|/root|/(home|Users|var/home)(/[^/]+)?)$`)

// Warnings names the needs that amount to everything.
func (n Needs) Warnings() (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	for _, dir := range n.Write {
		if what := wholeOf(dir); what != "" {
			warn("it can change %s, and so take over your account", what)
		}
	}
	for _, dir := range n.Read {
		if what := wholeOf(dir); what != "" {
			warn("it can read %s, with your keys and passwords", what)
		}
	}
	if n.Network {
		warn("it can use the whole network, this machine's own services included, and send out all that it reads")
	}
	if n.Subprocesses && len(n.Write) > 0 {
		warn("it can start subprocesses and write files, and so run any program that it fetches or makes")
	}
	return warnings
}

func wholeOf(dir string) string {
	switch clean := path.Clean(dir); {
	case clean == "/":
		return "every file of yours"
	case homeDir.MatchString(clean):
		return "a whole home directory"
	}
	return ""
}
