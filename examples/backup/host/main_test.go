package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestHostsAndPlugins(t *testing.T) {
	bin := t.TempDir()
	testtool.Run(t, "..", "go", "build", "-o", bin, "./oldplugin", "./newplugin")
	const (
		listing = "killed the plugin; the same store still lists:\n"
		one     = "protocol version 1\nthis plugin cannot delete\n" + listing + "  db-monday\n  db-tuesday\n"
		two     = "protocol version 2\n" + listing + "  db-tuesday\n"
	)
	all := versions
	defer func() { versions = all }()
	for _, test := range []struct{ host, plugin, want string }{
		{"new", "newplugin", two},
		{"new", "oldplugin", one},
		{"old", "newplugin", one},
	} {
		t.Run(test.host+" host, "+test.plugin, func(t *testing.T) {
			if versions = all; test.host == "old" {
				versions = all[1:]
			}
			var out strings.Builder
			dir := t.TempDir()
			if err := run(t.Context(), &out, filepath.Join(bin, test.plugin), dir); err != nil || out.String() != test.want {
				t.Fatalf("got %v and:\n%s\nwant:\n%s", err, &out, test.want)
			}
			want := []byte("the data of logs")
			mac := hmac.New(sha256.New, []byte("correct horse"))
			mac.Write(want)
			if got, err := os.ReadFile(filepath.Join(dir, "logs.backup")); err != nil || !hmac.Equal(got, mac.Sum(want)) {
				t.Errorf("stored %q, %v; want the data, signed with the host's secret", got, err)
			}
		})
	}
}

// TestGlueIsShort counts every line of code, of the host and of both plugins, that is not business logic.
func TestGlueIsShort(t *testing.T) {
	lines := 0
	for _, path := range []string{"glue.go", "../disk/glue.go", "../oldplugin/main.go", "../newplugin/main.go"} {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		_, afterImports, _ := strings.Cut(string(source), "\n)")
		lines += len(regexp.MustCompile(`(?m)^\t*[^/\s]`).FindAllString(afterImports, -1))
	}
	if t.Logf("%d lines of glue", lines); lines >= 60 {
		t.Error("want fewer than 60")
	}
}
