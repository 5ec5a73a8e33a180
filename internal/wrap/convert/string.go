package convert

import (
	"strings"
	"unicode/utf8"
)

// A Go string may hold any bytes, but a protobuf string must be UTF-8. So each stray byte, which
// is always 0x80 or more, travels as the private-use character escapeBase plus the byte. Ordinary
// text is unchanged in every language, and a plugin that only passes a string on keeps it intact.
const (
	escapeBase = 0x10FE00
	// escapePrefix is how the UTF-8 of every escape begins.
	escapePrefix = "\xf4\x8f"
)

func isEscape(r rune) bool { return r >= escapeBase+0x80 && r <= escapeBase+0xFF }

// Escape returns valid UTF-8 from which [Unescape] recovers text.
func Escape(text string) string {
	if utf8.ValidString(text) && !strings.Contains(text, escapePrefix) {
		return text
	}
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		// A character that is itself an escape travels as its four bytes, or it would come back as one.
		if isEscape(r) || r == utf8.RuneError && size == 1 {
			r, size = escapeBase+rune(text[0]), 1
		}
		escaped.WriteRune(r)
		text = text[size:]
	}
	return escaped.String()
}

// Unescape is the inverse of [Escape].
func Unescape(escaped string) string {
	if !strings.Contains(escaped, escapePrefix) {
		return escaped
	}
	var text strings.Builder
	for _, r := range escaped {
		if isEscape(r) {
			text.WriteByte(byte(r - escapeBase))
		} else {
			text.WriteRune(r)
		}
	}
	return text.String()
}
