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
	typed bool
}

// readJSON reads standard input or a file. Windows' editors add a byte order mark, and its shell redirects in UTF-16.
func readJSON(input io.Reader) *jsonValues {
	return &jsonValues{decoder: json.NewDecoder(decodeText(input))}
}

func decodeText(input io.Reader) io.Reader {
	return transform.NewReader(input, unicode.BOMOverride(transform.Nop))
}

// jsonArguments reads arguments that are each JSON, or @FILE.
func jsonArguments(args ...string) (*jsonValues, error) {
	var text bytes.Buffer
	values := new(jsonValues)
	for i, arg := range args {
		if i > 0 {
			text.WriteByte('\n')
		}
		if path, isFile := strings.CutPrefix(arg, "@"); !isFile {
			values.typed = true
			text.WriteString(strings.TrimPrefix(arg, byteOrderMark)) // "$(cat FILE)" keeps the mark.
		} else if data, err := os.ReadFile(path); err != nil {
			return nil, err
		} else if _, err := text.ReadFrom(decodeText(bytes.NewReader(data))); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	values.decoder = json.NewDecoder(&text)
	return values, nil
}

// next returns io.EOF after the last value.
func (v *jsonValues) next() (text json.RawMessage, err error) {
	err = v.decoder.Decode(&text)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("not JSON: it ends before a quote, a bracket or a brace is closed")
	}
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		unread, _ := io.ReadAll(v.decoder.Buffered()) // It is in memory.
		return nil, v.explain(bytes.TrimLeft(unread, jsonSpace), err)
	}
	return text, err
}

// only returns the one value that there must be, or io.EOF if there is none.
func (v *jsonValues) only(complaint string) (json.RawMessage, error) {
	text, err := v.next()
	if err != nil {
		return nil, err
	}
	if _, err := v.next(); err == nil {
		return nil, errors.New(complaint)
	} else if !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("what follows it is %w", err)
	}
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
	line := bytes.Count(before, []byte("\n")) + 1
	column := utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
	return fmt.Errorf("not JSON: at line %d, column %d: %s", line, column, v.cause(before, rest, syntax))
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
