// Package plaintext is where text from outside enters and leaves the program. It decodes text files,
// and escapes what plugins, servers and file names say before that reaches a log or a terminal.
package plaintext

import (
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a text file's content as UTF-8.
// Windows' editors add a byte order mark, and its shell redirects in UTF-16.
func Decode(data []byte) []byte {
	// The decoders replace what is malformed, so there is no error.
	decoded, _, _ := transform.Bytes(decoder(), data)
	return decoded
}

// NewReader is [Decode] for a stream.
func NewReader(r io.Reader) io.Reader { return transform.NewReader(r, decoder()) }

func decoder() transform.Transformer { return encoding.BOMOverride(transform.Nop) }

// Line escapes whatever could end a line, move a terminal's cursor or reorder the text around it.
// Escaping its result again changes nothing.
func Line(text string) string { return escape(text, "\t") }

// Lines is [Line], but keeps line feeds. It is for text whose lines are the program's own.
func Lines(text string) string { return escape(text, "\t\n") }

func escape(text, keep string) string {
	var out strings.Builder
	copied := 0
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRuneInString(text[i:])
		malformed := r == utf8.RuneError && size == 1
		if malformed || isUnsafe(r) && !strings.ContainsRune(keep, r) {
			out.WriteString(text[copied:i])
			out.WriteString(strings.Trim(strconv.Quote(text[i:i+size]), `"`))
			copied = i + size
		}
		i += size
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}

func isUnsafe(r rune) bool {
	if r <= unicode.MaxLatin1 {
		return unicode.IsControl(r)
	}
	return unicode.In(r, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// ShellWord quotes one argument of a command that a message suggests, so that the command is safe to paste.
func ShellWord(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:=@,"
	if word != "" && strings.Trim(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(Line(word), "'", `'\''`) + "'"
}
