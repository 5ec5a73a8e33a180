package main

import (
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/examples/wrap/search/searchplugin"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/sandbox"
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

	t.Run("in a sandbox", func(t *testing.T) {
		sandboxtest.Require(t)
		finder, plugin, err := searchplugin.LaunchFinder(t.Context(), filepath.Join(bin, "plugin"), sandbox.With(sandbox.Policy{}),
			goplugin.WithCallErrorHandler(func(method string, err error) { t.Errorf("%s: %v", method, err) }))
		if err != nil {
			t.Fatal(err)
		}
		defer plugin.Close()
		if stats, err := finder.Index(t.Context(), document("tea")); err != nil || stats.Words["tea"] != 1 {
			t.Errorf("Index = %v, %v; want one count of tea", stats, err)
		}
	})
}
