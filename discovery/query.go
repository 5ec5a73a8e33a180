package discovery

import (
	"fmt"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/versions"
)

// query is the search for one plugin.
type query struct {
	finder Finder
	found  *scan
	// name is the plugin's full name, which in a mirror is its address.
	name, constraint string
	admits           func(version string) bool
	// candidates are the installed files of that plugin, best first.
	candidates []Plugin
}

func (f Finder) newQuery(name, constraint string) (q *query, err error) {
	q = &query{finder: f, constraint: constraint}
	if q.admits, err = versions.ParseConstraint(constraint); err != nil {
		return nil, err
	}
	if q.found, err = f.scan(); err != nil {
		return nil, err
	}
	if q.name, err = f.resolve(name, q.found); err != nil {
		return nil, err
	}
	for _, p := range q.found.byName[foldAddress(q.name)] {
		p.Name = q.name // The lock has one spelling of an address, whatever the directories have.
		q.candidates = append(q.candidates, p)
	}
	return q, nil
}

func (q *query) best() (Plugin, error) {
	if q.constraint == "" {
		return q.first(q.admits, "")
	}
	return q.first(q.admits, fmt.Sprintf("a version that meets %q is ", q.constraint))
}

func (q *query) exactly(locked string) (Plugin, error) {
	return q.first(func(version string) bool { return version == locked }, "the locked file, with "+versions.Describe(locked)+", is ")
}

// asItIs returns the best file with its present checksums, for a finder that has no lock. Machine
// code is pinned alone, so that it may keep files beside itself. A script's modules are its
// program.
func (q *query) asItIs() (Plugin, error) {
	p, err := q.best()
	if err != nil {
		return Plugin{}, err
	}
	p.unlocked = true
	whole := p.hasPackage() && isScript(p.Path)
	present, err := lockfile.Measure(p.Path, whole)
	if err != nil && whole {
		q.finder.logger().Warn("only the program is pinned, and not the files beside it", "plugin", p.String(), "reason", err)
		present, err = lockfile.Measure(p.Path, false)
	}
	if err != nil {
		return p, nil //nolint:nilerr // A file can be run without being read. Pin reports that it cannot be pinned.
	}
	return p.withHashes(present), nil
}

// inUse is [query.verified] for a caller who would otherwise take a whole package for verified.
func (q *query) inUse() (Plugin, error) {
	p, err := q.verified()
	if err == nil && p.PackageHash == "" && p.hasNeighbours() {
		q.finder.logger().Warn("the lock file covers only the program, and not the files beside it; "+
			"run goplugin lock to cover them", "plugin", p.String())
	}
	if err == nil {
		q.warnOfUnapproved(p)
	}
	return p, err
}

// warnOfUnapproved explains beforehand why a confined plugin may fail.
func (q *query) warnOfUnapproved(p Plugin) {
	locked, _ := q.finder.Lock.plugin(q.name)
	p.approved = locked.Approved
	granted, m, _ := p.asPackage().Grants() // Confine reports a bad manifest.
	if m == nil {
		return
	}
	if more := m.Needs.Beyond(*granted); len(more) > 0 {
		q.finder.logger().Warn("the plugin needs more than the lock file approves; to approve that, install it by its address",
			"plugin", p.String(), "needs", strings.Join(more, ", "))
	}
}

// verified returns the file that the lock describes.
func (q *query) verified() (Plugin, error) {
	locked, err := q.finder.Lock.entry(q.name, q.found.platform)
	if err != nil {
		return Plugin{}, err
	}
	command := "goplugin lock"
	if locked.Source != "" {
		command = "goplugin install"
	}
	if !q.admits(locked.Version) {
		return Plugin{}, fmt.Errorf("a version that meets %q is %w, which has %s; run %s %s",
			q.constraint, ErrNotLocked, versions.Describe(locked.Version),
			command, plaintext.ShellWord(q.name+"@"+q.constraint))
	}
	p, err := q.exactly(locked.Version)
	if err != nil && locked.Source != "" {
		return Plugin{}, fmt.Errorf("%w\n\trun %s to get what is locked", err, command)
	} else if err != nil {
		return Plugin{}, err
	}
	return verify(p, locked)
}

// first returns the best candidate whose version is admitted. If there is none, the error starts
// with subject.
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
		lines[0] += fmt.Sprintf("; install it as %s%s_vX.Y.Z", q.finder.Prefix, plaintext.Line(q.name))
	}
	for _, p := range q.candidates {
		lines = append(lines, p.Path+" has "+versions.Describe(p.Version))
	}
	return strings.Join(append(lines, q.found.nearMisses(q.name)...), "\n\t")
}

// resolve returns the full name, locked or installed, that a name stands for, or else the name
// itself.
func (f Finder) resolve(name string, found *scan) (string, error) {
	// A name in the flat layout has only one spelling, so it needs no search.
	if _, locked := f.Lock.plugin(name); locked || !strings.Contains(name, "/") && len(found.byName[name]) > 0 {
		return name, nil
	}
	known := f.Lock.names()
	for _, p := range found.plugins {
		known = append(known, p.Name)
	}
	if index := slices.IndexFunc(known, func(full string) bool { return sameName(full, name) }); index >= 0 {
		return known[index], nil
	}
	matches := endingIn(known, name)
	if len(matches) == 0 {
		matches = endingIn(known, f.Prefix+name) // A repository's name may start with the prefix.
	}
	switch len(matches) {
	case 0:
		return name, nil
	case 1:
		return matches[0], nil
	}
	slices.Sort(matches)
	return "", fmt.Errorf("the name is ambiguous; use %s", strings.Join(matches, " or "))
}

// endingIn returns the addresses that end in a name, in one spelling each.
func endingIn(known []string, name string) (matches []string) {
	for _, full := range known {
		isNew := !slices.ContainsFunc(matches, func(match string) bool { return sameName(match, full) })
		if isNew && strings.Contains(full, "/") && answersTo(full, name) {
			matches = append(matches, full)
		}
	}
	return matches
}

// foldAddress puts a mirror's address in lower case, since Terraform ignores its case.
// The name of a file in the flat layout keeps its case.
func foldAddress(name string) string {
	if strings.Contains(name, "/") {
		return strings.ToLower(name)
	}
	return name
}

func sameName(a, b string) bool { return foldAddress(a) == foldAddress(b) }

// answersTo reports whether name is a plugin's full name, or the end of its address.
func answersTo(full, name string) bool {
	return sameName(full, name) || strings.HasSuffix(foldAddress(full), "/"+strings.ToLower(name))
}
