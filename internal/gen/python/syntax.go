package python

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/goplugin/goplugin/internal/gen/text"
)

// style is the default of ruff format and of Black.
var style = text.Style{Width: 88, Indent: "    ", Packs: true}

// formatList adds two of ruff's rules to the style: a signature's only parameter gets
// a comma once it has a line of its own, and a union that is too long breaks before its bar.
func formatList(depth int, list text.List) string {
	s, indent := style, strings.Repeat(style.Indent, depth+1)
	s.Packs = len(list.Items) > 1 || !strings.HasPrefix(list.Open, "def ")
	list.Items = slices.Clone(list.Items)
	for i, item := range list.Items {
		if len(indent+item+",") > s.Width && !strings.Contains(item, `"`) {
			list.Items[i] = strings.Replace(item, " | ", "\n"+indent+"| ", 1)
		}
	}
	return s.Format(depth, list)
}

var docstringEscapes = strings.NewReplacer(`\`, `\\`, `"""`, `\"\"\"`)

// docstring turns paragraphs into a docstring that ends in a newline, or into
// "" if they are all blank. No text can end the string early.
func docstring(depth int, paragraphs ...string) string {
	lines, indent := text.Lines(paragraphs...), strings.Repeat(style.Indent, depth)
	if len(lines) == 0 {
		return ""
	}
	dedent(lines[1:])
	for i, line := range lines {
		lines[i] = docstringEscapes.Replace(text.OneLine(line))
		if i > 0 && line != "" {
			lines[i] = indent + lines[i]
		}
	}
	body := strings.Join(lines, "\n")
	// A space keeps a quote in the text apart from those around it.
	if strings.HasPrefix(body, `"`) {
		body = " " + body
	}
	if len(lines) > 1 {
		body += "\n" + indent
	} else if strings.HasSuffix(body, `"`) {
		body += " "
	}
	return indent + `"""` + body + `"""` + "\n"
}

// dedent removes the indentation that all of lines share, as Python's tools do after a docstring's first line.
func dedent(lines []string) {
	shared := math.MaxInt
	for _, line := range lines {
		if line != "" {
			shared = min(shared, len(line)-len(strings.TrimLeft(line, " \t")))
		}
	}
	for i, line := range lines {
		lines[i] = line[min(shared, len(line)):]
	}
}

// prose breaks one of our own sentences to fit a docstring at any depth.
func prose(sentence string) string {
	return text.Fill(style.Width-len(`        """"""`), sentence)
}

// quote returns a string literal, in the quotes that need fewer escapes. Python has all of Go's escapes.
func quote(s string) string {
	literal := strconv.Quote(strings.ToValidUTF8(s, "\uFFFD"))
	if strings.Count(s, `"`) <= strings.Count(s, `'`) {
		return literal
	}
	return `'` + strings.NewReplacer(`\\`, `\\`, `\"`, `"`, `'`, `\'`).Replace(literal[1:len(literal)-1]) + `'`
}
