package main

import (
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestHostCallsThePlugin(t *testing.T) {
	bin := t.TempDir()
	testtool.Run(t, "..", "go", "build", "-o", bin, "./...")
	got := testtool.Run(t, bin, filepath.Join(bin, "host"), filepath.Join(bin, "plugin"))
	const want = `2 true
map[string]int{"caf\xe9":1, "or":1, "tea":2}
There was nothing to index.
`
	if got != want {
		t.Errorf("the host printed:\n%s\nwant:\n%s", got, want)
	}
}
