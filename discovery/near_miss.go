package discovery

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/leftover"
	"github.com/goplugin/goplugin/internal/plaintext"
)

var (
	// decoration matches what people and browsers put after a program's name: an
	// extension, a version, a platform or a copy's number. Underscores have become hyphens.
	decoration = regexp.MustCompile(`^($|[.~]|[- @](v?\d|\(|linux|darwin|macos|windows))`)
	archive    = regexp.MustCompile(`(?i)\.(zip|tar|gz|tgz|xz|bz2|zst)$`)
)

// A skippedFile is where a plugin of that name would be, and cannot be used.
type skippedFile struct{ name, why string }

// A strayFile may be a plugin whose file has the wrong name, or is in the wrong directory.
type strayFile struct {
	path string
	// nested means that the file is not directly in one of the finder's directories.
	nested bool
}

func (s *scan) skip(name, format string, args ...any) {
	s.skipped = append(s.skipped, skippedFile{name, plaintext.Line(fmt.Sprintf(format, args...))})
}

// nearMisses says why each file that looks like the named plugin was passed over.
func (s *scan) nearMisses(name string) (reasons []string) {
	for _, file := range s.skipped {
		if answersTo(file.name, name) {
			reasons = append(reasons, file.why)
		}
	}
	short := path.Base(name)
	for _, p := range s.plugins {
		if strings.Contains(name, "/") && !sameName(p.Name, name) && answersTo(p.Name, short) {
			reasons = append(reasons, p.Path+" is the plugin "+p.Name)
		}
	}
	for _, file := range s.strays {
		base := filepath.Base(file.path)
		// A file with the right name and place is a plugin, or else among the skipped.
		if own, _, ok := s.split(base); ok && own == short && !file.nested || !s.resembles(base, short) {
			continue
		}
		switch {
		case leftover.IsFile(base):
			reasons = append(reasons, fmt.Sprintf(leftoverReason, file.path))
		case isArchive(base):
			reasons = append(reasons, file.path+" is packed; unpack it")
		case file.nested:
			reasons = append(reasons, fmt.Sprintf("%s is neither directly in a searched directory nor in HOST/NAMESPACE/%s/VERSION/%s under one", file.path, short, s.platform))
		default:
			reasons = append(reasons, fmt.Sprintf("%s is not named %s or %[2]s_vX.Y.Z; rename it", file.path, s.prefix+short))
		}
	}
	for i, reason := range reasons {
		reasons[i] = plaintext.Line(reason)
	}
	return reasons
}

// resembles reports whether a file's name is the plugin's but for its letter case,
// its punctuation, a missing prefix or a decoration.
func (s *scan) resembles(base, name string) bool {
	plain := func(text string) string { return strings.ReplaceAll(strings.ToLower(text), "_", "-") }
	return slices.ContainsFunc([]string{s.prefix + name, name}, func(stem string) bool {
		rest, ok := strings.CutPrefix(plain(base), plain(stem))
		return ok && decoration.MatchString(rest)
	})
}

func isArchive(name string) bool { return archive.MatchString(name) }

func listNames(names []string) string {
	const most = 8
	switch {
	case len(names) == 0:
		return "nothing"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
