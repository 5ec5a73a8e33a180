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
	if len(text) > 32 {
		return false
	}
	var all byte
	for i := range len(text) {
		all |= text[i]
	}
	return all < utf8.RuneSelf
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
