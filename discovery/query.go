package discovery

import (
	"fmt"
	"slices"
	"strings"
)

// query is the search for one plugin.
type query struct {
	finder Finder
	found  *scan
	// name is the full name.
	name, constraint string
	admits           func(version string) bool
	// candidates have the name, and are best first.
	candidates []Plugin
}

func (f Finder) newQuery(name, constraint string) (q *query, err error) {
	q = &query{finder: f, constraint: constraint}
	if q.admits, err = parseConstraint(constraint); err != nil {
		return nil, err
	}
	if q.found, err = f.scan(); err != nil {
		return nil, err
	}
	if q.name, err = f.resolve(name, q.found); err != nil {
		return nil, err
	}
	q.candidates = slices.DeleteFunc(slices.Clone(q.found.plugins), func(p Plugin) bool { return p.Name != q.name })
	return q, nil
}

func (q *query) best() (Plugin, error) {
	if q.constraint == "" {
		return q.first(q.admits, "")
	}
	return q.first(q.admits, fmt.Sprintf("a version that meets %q is ", q.constraint))
}

func (q *query) exactly(locked string) (Plugin, error) {
	return q.first(func(version string) bool { return version == locked }, "the locked file, with "+describeVersion(locked)+", is ")
}

// verified returns the file that the lock describes.
func (q *query) verified() (Plugin, error) {
	locked, err := q.finder.Lock.entry(q.name, q.found.platform)
	if err != nil {
		return Plugin{}, err
	}
	if !q.admits(locked.Version) {
		return Plugin{}, fmt.Errorf("a version that meets %q is %w, which has %s; run goplugin lock '%s@%[1]s'",
			q.constraint, ErrNotLocked, describeVersion(locked.Version), q.name)
	}
	p, err := q.exactly(locked.Version)
	if err != nil {
		return Plugin{}, err
	}
	return locked.verify(p)
}

// first returns the best candidate that is admitted. Otherwise subject starts the error.
func (q *query) first(admits func(version string) bool, subject string) (Plugin, error) {
	index := slices.IndexFunc(q.candidates, func(p Plugin) bool { return admits(p.Version) })
	if index < 0 {
		return Plugin{}, fmt.Errorf("%s%w%s", subject, ErrNotFound, q.whereItLooked())
	}
	chosen := q.candidates[index]
	for _, p := range q.candidates {
		if p.ShadowedBy == chosen.Path {
			q.finder.logger().Warn("plugin is shadowed by another", "plugin", p.String(), "path", p.Path, "by", chosen.Path)
		}
	}
	return chosen, nil
}

func (q *query) whereItLooked() string {
	dirs := q.finder.dirs()
	if len(dirs) == 0 {
		return ": there is no directory to search"
	}
	lines := []string{" in " + strings.Join(dirs, ", ")}
	if !strings.Contains(q.name, "/") {
		lines[0] += fmt.Sprintf("; install it as %s%s_vX.Y.Z", q.finder.Prefix, q.name)
	}
	for _, p := range q.candidates {
		lines = append(lines, p.Path+" has "+describeVersion(p.Version))
	}
	for _, file := range q.found.skipped {
		if answersTo(file.name, q.name) {
			lines = append(lines, file.why)
		}
	}
	return strings.Join(lines, "\n\t")
}

// resolve returns the full name, installed or locked, that a name stands for, or else the name itself.
func (f Finder) resolve(name string, found *scan) (string, error) {
	var names []string
	for _, p := range found.plugins {
		names = append(names, p.Name)
	}
	for _, entry := range f.Lock.Entries() {
		names = append(names, entry.Name)
	}
	names = slices.DeleteFunc(names, func(full string) bool { return !answersTo(full, name) })
	slices.Sort(names)
	switch names = slices.Compact(names); {
	case len(names) == 0 || slices.Contains(names, name):
		return name, nil
	case len(names) == 1:
		return names[0], nil
	}
	return "", fmt.Errorf("the name is ambiguous; use %s", strings.Join(names, " or "))
}

func answersTo(full, name string) bool { return full == name || strings.HasSuffix(full, "/"+name) }

func describeVersion(version string) string {
	if version == "" {
		return "no version"
	}
	return "version " + version
}
