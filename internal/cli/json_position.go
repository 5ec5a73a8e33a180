package cli

import (
	"bytes"
	"fmt"
	"unicode/utf8"
)

// position is a place in text. Both numbers count from 0.
type position struct{ line, column int }

// after returns the position that follows text, which starts at p.
func (p position) after(text []byte) position {
	if last := bytes.LastIndexByte(text, '\n'); last >= 0 {
		return position{p.line + bytes.Count(text, []byte("\n")), utf8.RuneCount(text[last+1:])}
	}
	return position{p.line, p.column + utf8.RuneCount(text)}
}

// A source is an argument, a file or standard input, among those that are read as one text.
type source struct {
	// name is empty for an argument.
	name      string
	firstLine int
}

// place is a position within one source.
type place struct {
	name string
	position
}

func (p place) String() string {
	text := fmt.Sprintf("line %d, column %d", p.line+1, p.column+1)
	if p.name != "" {
		text += " of " + p.name
	}
	return text
}

// indent returns text behind white space that puts it at p, so that a parser reports positions within the source.
func (p place) indent(text []byte) []byte {
	return append(append(bytes.Repeat([]byte("\n"), p.line), bytes.Repeat([]byte(" "), p.column)...), text...)
}

// locate finds the source that has a position of the whole text.
func locate(sources []source, at position) place {
	var home source
	for _, s := range sources {
		if s.firstLine <= at.line {
			home = s
		}
	}
	return place{home.name, position{at.line - home.firstLine, at.column}}
}
