package convert_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/goplugin/goplugin/internal/wrap/convert"
)

func TestAStrayByteIsEscapedWhereverItIs(t *testing.T) {
	for length := 1; length <= 40; length++ {
		for at := range length {
			text := strings.Repeat("a", at) + "\x80" + strings.Repeat("a", length-at-1)
			escaped := convert.Escape(text)
			if !utf8.ValidString(escaped) || convert.Unescape(escaped) != text {
				t.Errorf("Escape(%q) = %q, which is invalid or does not come back", text, escaped)
			}
		}
	}
}
