//go:build !windows

package cli_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestWrap(t *testing.T) {
	t.Chdir(t.TempDir())
	write := func(name, content string) {
		if err := os.WriteFile(name, []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	write("go.mod", "module example.com/search\n\ngo 1.26\n")
	write("search.go", "package search\n\ntype Finder interface{ Find(string) int }\n")

	run(t, "", "wrap").want(t, 2, "--type is missing")
	run(t, "", "wrap", "--type", "Finder", ".", "more").want(t, 2, `unexpected argument "more"`)
	run(t, "", "wrap", "--type", "Finder", "--check").want(t, 1, "stale or missing: searchplugin/search.proto")
	if _, err := os.Stat("searchplugin"); err == nil {
		t.Error("--check wrote the sub-package")
	}
	run(t, "", "wrap", "--type", "Finder").want(t, 0, "wrote searchplugin/search_goplugin.go")
	run(t, "", "wrap", "--type", "Finder", "--check", ".").wantStdout(t, "")

	write("search.go", "package search\n\n// Finder finds.\ntype Finder interface{ Find(string) int }\n")
	run(t, "", "wrap", "--type", "Finder", "--check").want(t, 1, "stale or missing: searchplugin/search.proto;")
	got := decode[struct{ Files, Warnings []string }](t, run(t, "", "wrap", "--type", "Finder", "--json").want(t, 0).stdout)
	if want := []string{filepath.Join("searchplugin", "search.proto")}; !slices.Equal(got.Files, want) || len(got.Warnings) != 0 {
		t.Errorf("the JSON is %+v, want the files %q and no warning", got, want)
	}

	write("search.go", "package search\n\ntype Finder interface{ Find(chan int) int }\n")
	run(t, "", "wrap", "--type", "Finder").want(t, 1, "search.go:3:29: Finder.Find: parameter 1: chan int cannot cross")
}
