package golang

import (
	"regexp"
	"strings"

	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/text"
)

// comment turns paragraphs of text into a Go comment that ends in a newline,
// or into "" if they are all blank. Whatever the text, the result is only a
// comment: it is valid source, and no tool takes it for a directive.
func comment(paragraphs ...string) string {
	var out strings.Builder
	for _, paragraph := range paragraphs {
		paragraph = strings.Trim(clean(paragraph), "\n")
		if paragraph == "" {
			continue
		}
		if out.Len() > 0 {
			out.WriteString("//\n")
		}
		for line := range strings.SplitSeq(paragraph, "\n") {
			out.WriteString("//")
			if line != "" && line[0] != ' ' {
				out.WriteByte(' ') // A directive has no space after its slashes.
			}
			out.WriteString(line)
			out.WriteByte('\n')
		}
	}
	return out.String()
}

// Even after a space, "+build" is a constraint, and linters take "go:embed"
// for a mistyped directive.
var directive = regexp.MustCompile(`(?m)((?:^|//)[\t\pZ]*go:)(\pL)`)

func clean(paragraph string) string {
	paragraph = text.Clean(paragraph)
	if strings.Contains(paragraph, "go:") {
		paragraph = directive.ReplaceAllString(paragraph, "$1 $2")
	}
	return strings.ReplaceAll(paragraph, "+build", "+ build")
}

// deprecation returns the paragraph by which Go's tools know a deprecated declaration, or "".
func deprecation(doc model.Doc) string {
	if doc.Deprecation == "" {
		return ""
	}
	return "Deprecated: " + doc.Deprecation
}
