// Package text has the work on strings that the generator's parts share. It knows nothing of protobuf.
package text

import (
	"regexp"
	"strings"
	"unicode"
)

var trailingSpace = regexp.MustCompile(`(?m)[\t\pZ]+$`)

// Clean removes from text what no source file should have: control characters,
// marks that reorder what an editor shows, and white space at the ends of lines.
func Clean(text string) string {
	if text == "" {
		return ""
	}
	// Map also replaces invalid UTF-8, which compilers reject as they do NUL
	// and a byte order mark.
	text = strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || r == '\uFEFF' || unicode.Is(unicode.Bidi_Control, r)) {
			return -1
		}
		return r
	}, text)
	return trailingSpace.ReplaceAllString(text, "")
}

// quotePairs are the quotes that reach the generator when no shell removes them, as in
// buf.gen.yaml, a go:generate line or cmd.exe, and those that a word processor puts in their place.
var quotePairs = [][2]string{{`"`, `"`}, {`'`, `'`}, {"`", "`"}, {"“", "”"}, {"‘", "’"}}

// Unquote removes white space and invisible characters from both ends of text, and then
// one pair of quotes, if that pair encloses all the rest.
func Unquote(text string) string {
	text = strings.TrimFunc(text, isBlank)
	for _, marks := range quotePairs {
		inner, opened := strings.CutPrefix(text, marks[0])
		if inner, closed := strings.CutSuffix(inner, marks[1]); opened && closed && !strings.Contains(inner, marks[1]) {
			return inner
		}
	}
	return text
}

// isBlank is true of white space, and of invisible marks such as the byte order mark.
func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
