package golang

import (
	"testing"
	"time"
)

func TestComment(t *testing.T) {
	for text, want := range map[string]string{
		"":                           "",
		" \r\n\t\n":                  "",
		" One.\r\n\r\n Two. \r\n":    "// One.\n//\n// Two.\n",
		" Code:\n\n   x := 1\n":      "// Code:\n//\n//   x := 1\n",
		"line other.go:1\n":          "// line other.go:1\n",
		"go:generate rm x\n":         "// go: generate rm x\n",
		" +build ignore\n":           "// + build ignore\n",
		" +bu\x00ild ignore\n":       "// + build ignore\n",
		" Ready to go:now\n":         "// Ready to go:now\n",
		" a\xffb\uFEFF\u202Ec\x1b\n": "// a\uFFFDbc\n",
	} {
		if got := comment(text); got != want {
			t.Errorf("comment(%q) = %q, want %q", text, got, want)
		}
	}
	if got, want := comment("a", "", "b"), "// a\n//\n// b\n"; got != want {
		t.Errorf("paragraphs gave %q, want %q", got, want)
	}
}

func TestDurationExpression(t *testing.T) {
	for d, want := range map[time.Duration]string{
		2 * time.Hour:           "2 * time.Hour",
		90 * time.Second:        "90 * time.Second",
		1500 * time.Millisecond: "1500 * time.Millisecond",
		1001:                    "1001 * time.Nanosecond",
	} {
		if got := durationExpression(d); got != want {
			t.Errorf("durationExpression(%v) = %q, want %q", d, got, want)
		}
	}
}
