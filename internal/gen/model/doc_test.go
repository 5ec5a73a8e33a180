package model

import "testing"

func TestTrimDocMarker(t *testing.T) {
	for text, want := range map[string]string{"* Text. ": " Text. ", "*\n Text.\n": "\n Text.\n", "*bold*": "*bold*", " * item": " * item"} {
		if got := trimDocMarker(text); got != want {
			t.Errorf("trimDocMarker(%q) = %q, want %q", text, got, want)
		}
	}
}
