package plaintext_test

import (
	"testing"

	"github.com/goplugin/goplugin/internal/plaintext"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		"plain\ttext, é \\n":    "plain\ttext, é \\n",
		"a\nERROR forged\r":     `a\nERROR forged\r`,
		"\x1b[2J\u009b2J\x9b":   `\x1b[2J\u009b2J\x9b`,
		"a\u2028b\u202ec\u0085": `a\u2028b\u202ec\u0085`,
	} {
		got := plaintext.Line(text)
		if got != want || plaintext.Line(got) != want {
			t.Errorf("Line(%q) = %q, and then %q; want %q", text, got, plaintext.Line(got), want)
		}
	}
	if got := plaintext.Lines("a\nb\r"); got != "a\nb\\r" {
		t.Errorf("Lines = %q", got)
	}
}

func TestShellWord(t *testing.T) {
	for word, want := range map[string]string{
		"dir/acme-x_v1.2": "dir/acme-x_v1.2",
		"":                "''",
		"acme-x;>pwned":   "'acme-x;>pwned'",
		"it's $HOME":      `'it'\''s $HOME'`,
		"a\nb":            `'a\nb'`,
	} {
		if got := plaintext.ShellWord(word); got != want {
			t.Errorf("ShellWord(%q) = %s, want %s", word, got, want)
		}
	}
}

func TestDecode(t *testing.T) {
	for _, saved := range []string{"é\n", "\uFEFFé\n", "\xff\xfe\xe9\x00\n\x00", "\xfe\xff\x00\xe9\x00\n"} {
		if got := string(plaintext.Decode([]byte(saved))); got != "é\n" {
			t.Errorf("Decode(%q) = %q", saved, got)
		}
	}
}
