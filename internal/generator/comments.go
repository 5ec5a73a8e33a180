package generator

import (
	"regexp"
	"strings"
	"unicode"

	"google.golang.org/protobuf/compiler/protogen"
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

var (
	trailingSpace = regexp.MustCompile(`(?m)[\t\pZ]+$`)
	// Even after a space, "+build" is a constraint, and linters take "go:embed"
	// for a mistyped directive.
	directive = regexp.MustCompile(`(?m)((?:^|//)[\t\pZ]*go:)(\pL)`)
)

func clean(text string) string {
	if text == "" {
		return ""
	}
	// Map also replaces invalid UTF-8, which the compiler rejects as it does
	// NUL and a byte order mark.
	text = strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || r == '\uFEFF' || unicode.Is(unicode.Bidi_Control, r)) {
			return -1
		}
		return r
	}, text)
	text = trailingSpace.ReplaceAllString(text, "")
	if strings.Contains(text, "go:") {
		text = directive.ReplaceAllString(text, "$1 $2")
	}
	return strings.ReplaceAll(text, "+build", "+ build")
}

// protoComment returns the text of the comments before and after a declaration.
func protoComment(comments protogen.CommentSet) []string {
	return []string{trimDocMarker(string(comments.Leading)), trimDocMarker(string(comments.Trailing))}
}

// trimDocMarker removes the star that is left over from a "/**".
func trimDocMarker(text string) string {
	if rest, ok := strings.CutPrefix(text, "*"); ok && strings.TrimLeftFunc(rest, unicode.IsSpace) != rest {
		return rest
	}
	return text
}
