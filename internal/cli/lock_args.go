package cli

import "strings"

// wantedPlugin is a plugin that lock is to cover.
type wantedPlugin struct{ name, constraint string }

// parseWanted reads NAME[@CONSTRAINT] arguments. A name that is repeated must meet all of its
// constraints.
func parseWanted(args []string) (wanted []wantedPlugin, _ error) {
	indexes := map[string]int{}
	for _, arg := range args {
		name, constraint, hasConstraint := strings.Cut(arg, "@")
		if name == "" || hasConstraint && strings.TrimSpace(constraint) == "" {
			return nil, usageError("%q has nothing on one side of the @; write NAME or NAME@CONSTRAINT", arg)
		}
		if index, repeated := indexes[name]; repeated {
			wanted[index].constraint = bothConstraints(wanted[index].constraint, constraint)
			continue
		}
		indexes[name] = len(wanted)
		wanted = append(wanted, wantedPlugin{name, constraint})
	}
	return wanted, nil
}

// bothConstraints returns the constraint that admits what a and b both admit. The syntax
// has no parentheses, so each alternative of a is paired with each alternative of b.
func bothConstraints(a, b string) string {
	if strings.TrimSpace(a) == "" || strings.TrimSpace(b) == "" {
		return strings.TrimSpace(a + b)
	}
	var pairs []string
	for left := range strings.SplitSeq(a, "||") {
		for right := range strings.SplitSeq(b, "||") {
			pairs = append(pairs, strings.TrimSpace(left)+", "+strings.TrimSpace(right))
		}
	}
	return strings.Join(pairs, " || ")
}
