package typescript

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/goplugin/goplugin/internal/gen/text"
)

// style is Prettier's, at the width that suits these signatures.
var style = text.Style{Width: 100, Indent: "  "}

// directive matches the tags that make the compiler act. Others, such as @param, are left for editors to show.
var directive = regexp.MustCompile(`(?i)@(ts-|internal|jsx)`)

// docComment turns paragraphs into a documentation comment that ends in a
// newline, or into "" if they are all blank. No text can end the comment early.
func docComment(depth int, paragraphs ...string) string {
	lines, indent := text.Lines(paragraphs...), strings.Repeat(style.Indent, depth)
	for i, line := range lines {
		lines[i] = strings.ReplaceAll(directive.ReplaceAllString(text.OneLine(line), "@ $1"), "*/", `*\/`)
	}
	switch {
	case len(lines) == 0:
		return ""
	case len(lines) == 1 && len(indent+"/**  */"+lines[0]) <= style.Width:
		return indent + "/** " + lines[0] + " */\n"
	}
	var out strings.Builder
	out.WriteString(indent + "/**\n")
	for _, line := range lines {
		out.WriteString(strings.TrimRight(indent+" * "+line, " ") + "\n")
	}
	return out.String() + indent + " */\n"
}

// quote returns a string literal. Go's own has escapes that JavaScript lacks, such as \a and \U.
func quote(s string) string {
	var out strings.Builder
	for _, r := range s {
		switch {
		case r == '"' || r == '\\':
			out.WriteString(`\` + string(r))
		case r == '\n':
			out.WriteString(`\n`)
		case unicode.IsPrint(r):
			out.WriteRune(r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		}
	}
	return `"` + out.String() + `"`
}
