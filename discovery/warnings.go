package discovery

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// versionInName matches a version that has become part of a plugin's name, as in "store-v1.2.0".
var versionInName = regexp.MustCompile(`[-_ @]v?\d+\.\d+`)

// Warnings describes, for people, the files that are passed over and the files whose names
// look like mistakes. With names, it covers only the files that may be meant for those plugins.
func (f Finder) Warnings(names ...string) ([]string, error) {
	found, err := f.scan()
	if err != nil {
		return nil, err
	}
	concerns := func(plugin string) bool {
		return len(names) == 0 || slices.ContainsFunc(names, func(name string) bool {
			return answersTo(plugin, name) || found.resembles(plugin, path.Base(name))
		})
	}
	var warnings []string
	for _, file := range found.skipped {
		if concerns(file.name) {
			warnings = append(warnings, "passed over: "+file.why)
		}
	}
	for _, p := range found.plugins {
		if doubt := found.doubtAbout(p); doubt != "" && concerns(p.Name) {
			warnings = append(warnings, fmt.Sprintf("%s is taken for a plugin named %s%s", p.Path, p.Name, doubt))
		}
	}
	return warnings, nil
}

// doubtAbout returns the rest of a sentence about a name that looks like a mistake, or "".
func (s *scan) doubtAbout(p Plugin) string {
	switch {
	case p.Override || !strings.HasPrefix(filepath.Base(p.Path), s.prefix+p.Name):
		return "" // The name does not come from the file's name.
	case s.prefix != "" && strings.ContainsAny(p.Name[:1], "-_."):
		return "; the prefix should probably be " + s.prefix + p.Name[:1]
	case p.Version == "" && versionInName.MatchString(p.Name):
		return ", with no version; a version counts only as _vX.Y.Z at the end of the file's name, so rename the file"
	}
	return ""
}
