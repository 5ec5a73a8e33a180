package generate

import (
	"go/ast"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// A tag or a directive that is nearly right would be ignored, and then a secret would cross, or a
// callback end early.

const keepDirective = "//goplugin:keep"

var (
	directiveStart = regexp.MustCompile(`(?i)^/[/*]\s*goplugin\s*:(\S|\s*(keep|-))`)
	notLetters     = regexp.MustCompile(`[^a-z]+`)
	// tagPair matches a key and its value, however they are spaced or quoted.
	tagPair = regexp.MustCompile(`([\w-]+)\s*(?:[:=]?\s*"(?:[^"\\]|\\.)*")?`)
)

// resemblesTag reports whether a struct tag has a key that is ours, or nearly so.
func resemblesTag(tag string) bool {
	return slices.ContainsFunc(tagPair.FindAllStringSubmatch(tag, -1), func(match []string) bool {
		key := notLetters.ReplaceAllString(strings.ToLower(match[1]), "")
		return strings.HasPrefix(key, "g") && isNear(key, convert.TagKey, 2)
	})
}

func resemblesDirective(comment string) bool {
	letters := notLetters.ReplaceAllString(strings.ToLower(comment), "")
	return directiveStart.MatchString(comment) || isNear(letters, "gopluginkeep", 2)
}

// isNear reports whether a few insertions, deletions and replacements turn one word into another.
func isNear(a, b string, edits int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" || edits == 0 {
		return len(a)+len(b) <= edits
	}
	return isNear(a[1:], b, edits-1) || isNear(a, b[1:], edits-1) || isNear(a[1:], b[1:], edits-1)
}

func isKeep(comment *ast.Comment) bool { return strings.TrimSpace(comment.Text) == keepDirective }

// keeps reports whether the method or the function type at a position has the directive.
func (s *source) keeps(at token.Pos) bool { return slices.ContainsFunc(s.directives[at], isKeep) }

// checkDirectives refuses those that are misspelt or misplaced, in the packages that are the
// user's.
func (b *builder) checkDirectives(packages []*types.Package) {
	placed := map[*ast.Comment]bool{}
	for _, comments := range b.src.directives {
		for _, comment := range comments {
			if isKeep(comment) {
				placed[comment] = true
			}
		}
	}
	for _, pkg := range packages {
		if !b.src.editable[pkg] {
			continue
		}
		for _, file := range b.src.all[pkg.Path()].Syntax {
			for _, comment := range commentsIn(file.Comments...) {
				switch {
				case placed[comment]:
				case isKeep(comment):
					b.refuse(comment.Pos(), "%s has no effect here; put it directly above a method of an interface, "+
						"or above a function type", keepDirective)
				case resemblesDirective(comment.Text):
					b.refuse(comment.Pos(), "%q is not a directive; the only one is %s, with no space, "+
						"and the tag %s leaves a field out", comment.Text, keepDirective, omitTag)
				}
			}
		}
	}
}
