package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	byteOrderMark = "\ufeff"
	jsonSpace     = " \t\r\n"
	quotingAdvice = `write it as in '{"name": "Ada"}', with the quotes that your shell needs, or put it in a file and pass @FILE`
)

var (
	// These match the text before a mistake.
	afterComma = regexp.MustCompile(`,\s*$`)
	beforeName = regexp.MustCompile(`[{,]\s*$`)
)

// jsonValues splits text that a person wrote or saved into JSON values.
type jsonValues struct {
	decoder *json.Decoder
	// typed means that the text came through a shell, which may have changed its quotes.
	typed   bool
	sources []source
	// unread is what the decoder has taken from the input and has not yet returned. It starts at end.
	unread bytes.Buffer
	// start and end are the bounds of the latest value.
	start, end position
	// inArray means that the latest value, well-formed or not, starts with a bracket.
	inArray bool
}

// readJSON reads standard input. Windows' editors add a byte order mark, and its shell redirects in UTF-16.
func readJSON(input io.Reader) *jsonValues {
	values := &jsonValues{sources: []source{{name: "standard input"}}}
	values.decoder = json.NewDecoder(io.TeeReader(decodeText(input), &values.unread))
	return values
}

func decodeText(input io.Reader) io.Reader {
	return transform.NewReader(input, unicode.BOMOverride(transform.Nop))
}

// jsonArguments reads arguments that are each JSON, or @FILE.
func jsonArguments(args ...string) (*jsonValues, error) {
	var text bytes.Buffer
	values, line := new(jsonValues), 0
	for i, arg := range args {
		if i > 0 {
			text.WriteByte('\n')
		}
		path, isFile := strings.CutPrefix(arg, "@")
		from, offset := source{name: path, firstLine: line}, text.Len()
		if !isFile {
			values.typed, from.name = true, ""
			text.WriteString(strings.TrimPrefix(arg, byteOrderMark)) // "$(cat FILE)" keeps the mark.
		} else if data, err := os.ReadFile(path); err != nil {
			return nil, err
		} else if _, err := text.ReadFrom(decodeText(bytes.NewReader(data))); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		values.sources = append(values.sources, from)
		line += bytes.Count(text.Bytes()[offset:], []byte("\n")) + 1
	}
	values.decoder = json.NewDecoder(io.TeeReader(&text, &values.unread))
	return values, nil
}

// next returns io.EOF after the last value.
func (v *jsonValues) next() (text json.RawMessage, err error) {
	err = v.decoder.Decode(&text)
	rest := bytes.TrimLeft(v.unread.Bytes(), jsonSpace)
	v.start = v.end.after(v.unread.Next(v.unread.Len() - len(rest)))
	v.end = v.start.after(v.unread.Next(len(text)))
	v.inArray = bytes.HasPrefix(rest, []byte("["))
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fmt.Errorf("not JSON: it starts at %v, and ends before a quote, a bracket or a brace is closed", locate(v.sources, v.start))
	}
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		return nil, v.explain(rest, err)
	}
	return text, err
}

// only returns the one value that there must be, or io.EOF if there is none.
func (v *jsonValues) only(complaint string) (json.RawMessage, error) {
	text, err := v.next()
	if err != nil {
		return nil, err
	}
	start := v.start
	if _, err := v.next(); err == nil {
		return nil, errors.New(complaint)
	} else if !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("what follows it is %w", err)
	}
	v.start = start
	return text, nil
}

// explain says where and why a value is malformed. The text starts with that value.
func (v *jsonValues) explain(text []byte, err error) error {
	// A decoder's offsets are not reliable after its first value, so the text is read again.
	syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage)))
	if !ok || syntax.Offset < 1 {
		return fmt.Errorf("not JSON: %w", err)
	}
	before, rest := text[:syntax.Offset-1], text[syntax.Offset-1:]
	return fmt.Errorf("not JSON: at %v: %s", locate(v.sources, v.start.after(before)), v.cause(before, rest, syntax))
}

// cause names the mistake that rest starts with.
func (v *jsonValues) cause(before, rest []byte, syntax error) string {
	withAdvice := func(cause string) string {
		if v.typed {
			return cause + "; " + quotingAdvice
		}
		return cause
	}
	switch r, _ := utf8.DecodeRune(rest); {
	case r == 0 || r == utf8.RuneError:
		return "the text is not UTF-8; save it as UTF-8"
	case strings.Contains(syntax.Error(), "in string literal"):
		return `a string cannot hold a line break or a tab; write \n or \t, or close its quote`
	case strings.Contains(syntax.Error(), "escape"):
		return `a backslash in a string must be doubled, as in "C:\\data"`
	case (r == '}' || r == ']') && afterComma.Match(before):
		return fmt.Sprintf("JSON allows no comma before %c; remove it", r)
	case r == ',' && len(before) == 0:
		return "JSON allows no comma between or after whole values; remove it"
	case r == '/' || r == '#':
		return "JSON has no comments; remove it"
	case strings.ContainsRune("“”‘’", r):
		return fmt.Sprintf(`%c is a typographic quote; use "`, r)
	case r >= utf8.RuneSelf:
		return fmt.Sprintf("%#U cannot stand outside a string; remove it", r)
	case r == '\'' && len(before) > 0:
		return `JSON's strings take double quotes, not single ones`
	case r == '\'' || r == '\\':
		return withAdvice(fmt.Sprintf("unexpected %c", r))
	case beforeName.Match(before) && strings.Contains(syntax.Error(), "object key"):
		return withAdvice("a field's name needs double quotes")
	case len(before) == 0:
		return withAdvice(syntax.Error())
	}
	return syntax.Error()
}
