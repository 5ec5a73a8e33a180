package text

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Lines cleans paragraphs and returns their lines, with an empty line between
// two paragraphs. It removes the space that follows a comment's slashes.
func Lines(paragraphs ...string) []string {
	var lines []string
	for _, paragraph := range paragraphs {
		paragraph = strings.TrimSpace(Clean(paragraph))
		if paragraph == "" {
			continue
		}
		if len(lines) > 0 {
			lines = append(lines, "")
		}
		for line := range strings.SplitSeq(paragraph, "\n") {
			lines = append(lines, strings.TrimPrefix(line, " "))
		}
	}
	return lines
}

// OneLine cleans text, and puts a space in place of whatever a compiler might take for the end of a line.
func OneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		}
		return r
	}, Clean(text))
}

// Fill breaks a sentence at its spaces into lines of at most width characters. A longer word gets a line of its own.
func Fill(width int, sentence string) string {
	var lines []string
	for _, w := range strings.Fields(sentence) {
		if last := len(lines) - 1; last >= 0 && fits(width, lines[last]+" "+w) {
			lines[last] += " " + w
		} else {
			lines = append(lines, w)
		}
	}
	return strings.Join(lines, "\n")
}

// A List is source code that has items between brackets, such as a signature, a call or an import.
type List struct {
	// Open and Close are all that comes before and after the items, the brackets included.
	Open, Close string
	Items       []string
}

// A Style is how a language's usual formatter breaks a [List].
type Style struct {
	Width  int
	Indent string // of one level
	// Packs means that the items share a line between the brackets if they fit on it.
	Packs bool
}

// Format writes list at the given depth of indentation, on one line if it fits.
func (s Style) Format(depth int, list List) string {
	outer, inner := strings.Repeat(s.Indent, depth), strings.Repeat(s.Indent, depth+1)
	items := strings.Join(list.Items, ", ")
	if line := outer + list.Open + items + list.Close; fits(s.Width, line) {
		return line
	}
	if !s.Packs || !fits(s.Width, inner+items) {
		items = strings.Join(list.Items, ",\n"+inner) + ","
	}
	return outer + strings.TrimSpace(list.Open) + "\n" + inner + items + "\n" + outer + strings.TrimSpace(list.Close)
}

func fits(width int, line string) bool { return utf8.RuneCountInString(line) <= width }
