package install

import (
	"fmt"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/release"
	"github.com/goplugin/goplugin/internal/versions"
)

// request is an argument of the form NAME[@CONSTRAINT].
type request struct{ name, constraint string }

func parseRequests(args []string) (requests []request, _ error) {
	for _, arg := range args {
		name, constraint, hasConstraint := strings.Cut(arg, "@")
		if name == "" || strings.Count(name, "/") >= 2 { // A shorter name can only be judged by the lock.
			if _, err := release.ParseAddress(name); err != nil {
				return nil, badArgument(err)
			}
		}
		// An unset variable must not widen a removal to every version, or an install to any.
		if hasConstraint && strings.TrimSpace(constraint) == "" {
			return nil, badArgument(fmt.Errorf("%q has nothing after the @; add a version, or remove the @", arg))
		}
		if _, err := versions.ParseConstraint(constraint); err != nil {
			return nil, badArgument(err)
		}
		requests = append(requests, request{name, strings.Join(strings.Fields(constraint), " ")})
	}
	return requests, nil
}

// fullName returns the one of the known names that a name stands for, or else the name as a new
// address.
func (r *run) fullName(name string, known []string) (string, error) {
	address, notAddress := release.ParseAddress(name)
	var matches []string
	for _, full := range known {
		if full == name || notAddress == nil && strings.EqualFold(full, address.String()) {
			return full, nil
		}
		if strings.HasSuffix(strings.ToLower(full), "/"+strings.ToLower(name)) {
			matches = append(matches, full)
		}
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return "", badArgument(fmt.Errorf("the name %s is ambiguous; use %s", name, strings.Join(matches, " or ")))
	case notAddress != nil && r.Prefix != "" && !strings.HasPrefix(name, r.Prefix):
		// A repository's name may start with the prefix, which users of the plugin leave out.
		if full, err := r.fullName(r.Prefix+name, known); err == nil && slices.Contains(known, full) {
			return full, nil
		}
		fallthrough
	case notAddress != nil:
		return "", badArgument(notAddress)
	}
	return address.String(), nil
}

// knownNames returns the plugins that are locked or installed, sorted, in the lock's spelling.
func (r *run) knownNames() []string {
	names := r.lock.Names()
	for _, p := range r.installed {
		if !slices.ContainsFunc(names, func(name string) bool { return sameName(name, p.Name) }) {
			names = append(names, p.Name)
		}
	}
	slices.Sort(names)
	return names
}

// sameName ignores the case of an address, as discovery does, but not that of a plain file's name.
func sameName(a, b string) bool { return a == b || strings.Contains(a, "/") && strings.EqualFold(a, b) }

// bestVersion returns the version that discovery would prefer among those that meet a constraint.
func bestVersion(available []string, constraint string) (string, error) {
	admits, err := versions.ParseConstraint(constraint)
	if err != nil {
		return "", err
	}
	// Builds of one version have no order, and the choice must not depend on the source's.
	available = slices.Sorted(slices.Values(available))
	slices.SortStableFunc(available, versions.ComparePreference)
	available = slices.Compact(available)
	if index := slices.IndexFunc(available, admits); index >= 0 {
		return available[index], nil
	}
	const shown = 10
	switch {
	case len(available) == 0:
		return "", fmt.Errorf("%w: the source has no version of it", ErrNotFound)
	case len(available) > shown:
		available = append(available[:shown], "and more")
	}
	err = fmt.Errorf("a version that meets %q was %w; the source has %s", constraint, ErrNotFound, strings.Join(available, ", "))
	if hint := versions.RangeHint(constraint); hint != "" {
		err = fmt.Errorf("%w; %s", err, hint)
	}
	return "", err
}
