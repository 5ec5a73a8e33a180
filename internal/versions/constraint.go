package versions

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// term matches an operator and its operand, which is a version or a range such as "1.2 - 1.4".
var term = regexp.MustCompile(`([~^<>=!]*)\s*([^\s,~^<>=!]+(?:\s+-\s+[^\s,]+)?)`)

// tightRange matches a range that lacks its spaces, such as 1.2-1.4. It does not match 1.2.0-1, a
// likely pre-release.
var tightRange = regexp.MustCompile(`^v?\d+(\.\d+)?-v?\d+(\.\d+){0,2}$|^v?\d+\.\d+\.\d+-v?\d+(\.\d+){1,2}$`)

// RangeHint explains a term that is read as a pre-release and was probably meant as a range. It is
// empty if there is none.
func RangeHint(constraint string) string {
	for _, match := range term.FindAllStringSubmatch(strings.ReplaceAll(constraint, "||", ","), -1) {
		if operand := match[2]; match[1] == "" && tightRange.MatchString(operand) {
			return fmt.Sprintf("%s is read as a pre-release; a range needs spaces, as in '%s'", operand, strings.Replace(operand, "-", " - ", 1))
		}
	}
	return ""
}

// ParseConstraint returns a test of versions. Only an empty constraint admits a file with no
// version.
func ParseConstraint(text string) (func(version string) bool, error) {
	if strings.TrimSpace(text) == "" {
		return func(string) bool { return true }, nil
	}
	var alternatives []alternative
	for part := range strings.SplitSeq(text, "||") {
		a, err := parseAlternative(part)
		if err != nil {
			return nil, fmt.Errorf(`%q is not a version constraint; write one such as "1.2.3", "^1.2" or ">= 1.2, < 2"`, text)
		}
		alternatives = append(alternatives, a)
	}
	return func(version string) bool {
		v, err := semver.NewVersion(version)
		return err == nil && slices.ContainsFunc(alternatives, func(a alternative) bool { return a.admits(v) })
	}, nil
}

// An alternative is one side of "||": terms that a version must all meet.
type alternative struct {
	bounds *semver.Constraints
	// required and excluded are versions with build metadata, such as 1.2.0+b2.
	// The library ignores that metadata, so they are compared here.
	required, excluded []string
}

func parseAlternative(text string) (a alternative, err error) {
	if _, err := semver.NewConstraint(text); err != nil {
		return a, err
	}
	var terms []string
	for _, match := range term.FindAllStringSubmatch(text, -1) {
		terms = append(terms, a.rewrite(match[1], match[2]))
	}
	a.bounds, err = semver.NewConstraint(strings.Join(terms, ", "))
	return a, err
}

// rewrite returns a term as the library must be given it, and notes any build that the term names.
func (a *alternative) rewrite(operator, operand string) string {
	v, err := semver.NewVersion(operand)
	if err != nil {
		return operator + operand // It is a range, or has a wildcard.
	}
	numbers, _, _ := strings.Cut(strings.ReplaceAll(operand, "+", "-"), "-")
	hasPatch := strings.Count(numbers, ".") == 2
	switch {
	case (operator == "~>" || operator == "~") && hasPatch:
		// The library takes ~0.0.0 to admit every version.
		return fmt.Sprintf(">=%s, <=%d.%d.x", v, v.Major(), v.Minor())
	case operator == "~>":
		// The library stops "~> 1.2" before 1.3. Those who write it know it from Terraform, where
		// it stops before 2.0.
		return fmt.Sprintf(">=%s, <=%d.x", v, v.Major())
	case v.Metadata() != "" && (operator == "" || operator == "="):
		a.required = append(a.required, v.String())
	case v.Metadata() != "" && operator == "!=":
		a.excluded = append(a.excluded, v.String())
		return "*"
	}
	return operator + operand
}

func (a alternative) admits(v *semver.Version) bool {
	return a.bounds.Check(v) && !slices.Contains(a.excluded, v.String()) &&
		!slices.ContainsFunc(a.required, func(build string) bool { return build != v.String() })
}
