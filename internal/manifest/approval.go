package manifest

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Granted returns what a lock's approval gives the package. Either may be nil. The manifest's limit
// holds unless the lock has another, so that no deletion from a lock widens a grant.
func (m *Manifest) Granted(approved *Needs) Needs {
	granted := *cmp.Or(approved, new(Needs))
	if m != nil {
		granted.Memory = cmp.Or(granted.Memory, m.Needs.Memory)
	}
	return granted
}

// Beyond returns the lines of the needs that approved does not cover.
func (n Needs) Beyond(approved Needs) []string {
	uncovered := func(values, grants []string, covers func(grant, value string) bool) []string {
		return slices.DeleteFunc(slices.Clone(values), func(value string) bool {
			return slices.ContainsFunc(grants, func(grant string) bool { return covers(grant, value) })
		})
	}
	isEqual := func(grant, value string) bool { return grant == value }
	more := Needs{
		Read:         uncovered(n.Read, slices.Concat(approved.Read, approved.Write), coversPath),
		Write:        uncovered(n.Write, approved.Write, coversPath),
		Env:          uncovered(n.Env, approved.Env, isEqual),
		Defaults:     uncovered(n.Defaults, approved.Defaults, isEqual),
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

// After returns what to grant for the needs, in place of an earlier approval. A path that is
// covered only by a directory above it gets that directory. A sandbox follows a granted link, and
// the path may be one, which the earlier version may even have made.
func (n Needs) After(approved Needs) Needs {
	return n.widened(approved, func(_, _ string) bool { return true })
}

// Narrowed is [Needs.After] for a user who wants to grant no more than the needs. A path gets the
// directory above it only if it is reached from there through a link, on this machine.
func (n Needs) Narrowed(approved Needs) Needs {
	return n.widened(approved, func(grant, value string) bool {
		for value = path.Clean(value); value != path.Clean(grant); value = path.Dir(value) {
			need := n.withDefaults(value, nil)
			file, _ := expandPath(need, nil) // What cannot be found is no link.
			if _, err := os.Readlink(file); err == nil && !variable.MatchString(need) {
				return true
			}
		}
		return false
	})
}

func (n Needs) widened(approved Needs, mustWiden func(grant, value string) bool) Needs {
	settle := func(values, grants []string) (settled []string) {
		for _, value := range values {
			isSame := func(grant string) bool { return path.Clean(grant) == path.Clean(value) }
			above := slices.IndexFunc(grants, func(grant string) bool { return coversPath(grant, value) })
			if above >= 0 && !slices.ContainsFunc(grants, isSame) && mustWiden(grants[above], value) {
				value = grants[above]
			}
			if !slices.Contains(settled, value) {
				settled = append(settled, value)
			}
		}
		return settled
	}
	n.Read = settle(n.Read, slices.Concat(approved.Read, approved.Write))
	n.Write = settle(n.Write, approved.Write)
	return n
}

func coversPath(grant, value string) bool {
	asDir := func(text string) string { return strings.TrimSuffix(path.Clean(text), "/") + "/" }
	return strings.HasPrefix(asDir(value), asDir(grant))
}

func coversAddress(grant, value string) bool {
	suffix, isWildcard := strings.CutPrefix(grant, "*")
	return grant == value || isWildcard && strings.HasSuffix(value, suffix)
}

var (
	// homeDir matches the usual home directories, and each directory that holds one.
	homeDir = regexp.MustCompile(`^(~|/root|/(home|Users|var/home)(/[^/]+)?)$`)
	// wholeDomain matches an address such as *.com:443.
	wholeDomain = regexp.MustCompile(`^\*\.[^.]+\.?:`)
)

// Warnings names the needs that amount to everything. lockFile is the absolute path of the lock.
func (n Needs) Warnings(lockFile string) (warnings []string) {
	warn := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(warnings, text) {
			warnings = append(warnings, text)
		}
	}
	for _, dir := range n.Write {
		dir = n.withDefaults(dir, nil)
		if what := wholeOf(dir); what != "" {
			warn("it can change %s, and so take over your account", what)
		} else if holds(dir, lockFile) {
			warn("it can change the lock file, and so approve anything for itself")
		}
	}
	for _, dir := range n.Read {
		if what := wholeOf(n.withDefaults(dir, nil)); what != "" {
			warn("it can read %s, with your keys and passwords", what)
		}
	}
	if n.Network {
		warn("it can use the whole network, this machine's own services included, and send out all that it reads")
	} else if slices.ContainsFunc(n.Connect, wholeDomain.MatchString) {
		warn("it can reach a whole top-level domain, where anyone can have a server, and send out all that it reads")
	}
	if n.Subprocesses && len(n.Write) > 0 {
		warn("it can start subprocesses and write files, and so run any program that it fetches or makes")
	}
	return warnings
}

func wholeOf(dir string) string {
	home, _ := os.UserHomeDir() // No directory holds an empty path.
	switch clean := path.Clean(dir); {
	case clean == "/":
		return "every file of yours"
	case homeDir.MatchString(clean) || holds(dir, home):
		return "a whole home directory"
	}
	return ""
}

// holds reports whether the path in a need is that of a file on this machine, or lies above it.
func holds(need, file string) bool {
	dir, err := expandPath(need, nil)
	if err != nil || file == "" || variable.MatchString(need) {
		return false
	}
	return coversPath(withoutLinks(dir), withoutLinks(file))
}

// withoutLinks resolves the part of a path that exists, and returns it with slashes.
func withoutLinks(file string) string {
	if target, err := filepath.EvalSymlinks(file); err == nil {
		return filepath.ToSlash(target)
	}
	file = filepath.Clean(file)
	if parent := filepath.Dir(file); parent != file {
		return path.Join(withoutLinks(parent), filepath.Base(file))
	}
	return filepath.ToSlash(file)
}
