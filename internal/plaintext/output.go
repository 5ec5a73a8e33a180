package plaintext

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Error returns an error whose text is the [Line] of err's. It returns nil for nil.
func Error(err error) error {
	if err == nil || Line(err.Error()) == err.Error() {
		return err
	}
	return escapedError{err}
}

type escapedError struct{ cause error }

func (e escapedError) Error() string { return Line(e.cause.Error()) }
func (e escapedError) Unwrap() error { return e.cause }

// Indented is [Lines], with each line after the first behind a tab, so that none of those lines can
// pass for the start of another message.
func Indented(text string) string {
	text = strings.ReplaceAll(Lines(text), "\n\t", "\n")
	return strings.ReplaceAll(text, "\n", "\n\t")
}

// JSON escapes the characters that [Line] does and that an encoder of JSON may leave as they are.
// The result decodes to the same value.
func JSON(encoded []byte) []byte {
	out := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r >= ' ' && isUnsafe(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}
