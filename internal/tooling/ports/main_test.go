package main

import (
	"go/token"
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func TestFindsWhatOnlyAnotherSystemRefuses(t *testing.T) {
	dir := t.TempDir()
	err := os.CopyFS(dir, fstest.MapFS{
		"go.mod":     {Data: []byte("module example\n\ngo 1.26\n")},
		"main.go":    {Data: []byte("package main\nimport \"example/dep\"\nfunc main() { dep.F() }\n")},
		"dep/dep.go": {Data: []byte("package dep\nimport \"syscall\"\nfunc F() int { _ = syscall.SysProcAttr{Ptrace: true}; return 1 << 40 }\n")},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	checker := &checker{files: token.NewFileSet()}
	if err := checker.check("freebsd/amd64", "."); err != nil {
		t.Errorf("freebsd/amd64 gave %v, want no error", err)
	}
	for target, want := range map[string]string{"solaris/amd64": "Ptrace", "linux/386": "overflows", "none/amd64": "none", "linux": "form"} {
		if err := checker.check(target, "."); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want an error with %q", target, err, want)
		}
	}
}
