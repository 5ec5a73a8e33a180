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

// isASCII looks only at a short text, for which it is quicker than the searches that it spares.
func isASCII(text string) bool {
	switch n := len(text); {
	case n > 16:
		return false
	case n >= 8:
		return (word(text)|word(text[4:])|word(text[n-8:])|word(text[n-4:]))&0x80808080 == 0
	case n >= 4:
		return (word(text)|word(text[n-4:]))&0x80808080 == 0
	default:
		return n == 0 || text[0]|text[n/2]|text[n-1] < utf8.RuneSelf
	}
}

// word returns the first four bytes, which the compiler reads in one step.
func word(text string) uint32 {
	_ = text[3]
	return uint32(text[0]) | uint32(text[1])<<8 | uint32(text[2])<<16 | uint32(text[3])<<24
}

// Escape returns valid UTF-8 from which [Unescape] recovers text.
func Escape(text string) string {
	if isASCII(text) || utf8.ValidString(text) && !strings.Contains(text, escapePrefix) {
		return text
	}
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		// A character that is itself an escape travels as its four bytes, or it would come back as
		// one.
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
	if isASCII(escaped) || !strings.Contains(escaped, escapePrefix) {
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
