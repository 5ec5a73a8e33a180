package publish

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/manifest"
)

// readIncluded returns the files that go with a Go package. One from outside the package's
// directory, such as the module's licence, goes to the top of the archive.
func readIncluded(r *Request) (*tree, error) {
	all := new(tree)
	for _, included := range slices.Compact(slices.Sorted(slices.Values(r.Include))) {
		isWithin := func(dir string) bool {
			rest, found := strings.CutPrefix(included, dir+"/")
			return found && filepath.IsLocal(rest)
		}
		if included == manifest.FileName || slices.ContainsFunc(r.Include, isWithin) {
			continue // It is published already, so naming it only lets it look like a secret.
		}
		source, name := filepath.Join(r.Path, included), included
		if filepath.IsAbs(included) {
			source = included
		}
		if !filepath.IsLocal(included) {
			name = filepath.Base(source)
		}
		found, err := readPath(r, included, source)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, invalid("--include %s names no file; give its path from %s, as in ../../LICENSE",
				included, r.Path)
		} else if err != nil {
			return nil, err
		}
		for _, m := range found {
			m.name = path.Join(name, m.name)
			switch {
			case m.name == manifest.FileName:
				return nil, invalid("--include %s: the manifest must be in %s, and needs no --include", included, r.Path)
			case !filepath.IsLocal(m.name) || all.has(m.name):
				return nil, invalid("--include %s: the archive cannot have that as %s; name each file once",
					included, m.name)
			}
			all.members = append(all.members, m)
		}
	}
	return all, nil
}

// readPath returns the files in a directory, which is searched for secrets as any other is, or else
// one file that has no name.
func readPath(r *Request, included, source string) ([]member, error) {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return nil, err
	}
	within := &Request{Signer: r.Signer, Logger: r.Logger}
	if info, err := os.Stat(source); err == nil && info.IsDir() {
		for _, other := range r.Include {
			if name, found := strings.CutPrefix(other, included+"/"); found && filepath.IsLocal(name) {
				within.Include = append(within.Include, name)
			}
		}
		t, err := readTree(within, source)
		if err != nil {
			return nil, err
		}
		for _, name := range within.Include {
			if !t.has(name) {
				return nil, invalid("--include %s/%s names no file", included, name)
			}
		}
		return t.members, nil
	}
	m, err := readMember(filepath.Base(source), source)
	if err != nil {
		return nil, err
	}
	within.Include = []string{m.name}
	filter := sieve{request: within, root: "--include"}
	_, err = filter.keepsFile(m)
	m.name = ""
	return []member{m}, err
}
