//go:build unix

package cli_test

import (
	"os"
	"path/filepath"
	"testing"
)

func TestABareNameThatMeansTwoPrograms(t *testing.T) {
	elsewhere := t.TempDir()
	write(t, filepath.Join(elsewhere, "deploy"), "#!/bin/sh\n: >\"$0.ran\"\n")
	t.Setenv("PATH", elsewhere)
	t.Chdir(t.TempDir())
	write(t, "deploy", "#!/bin/sh\n")
	run(t, "", "inspect", "deploy").want(t, 2, "write ./deploy or "+filepath.Join(elsewhere, "deploy"))
	if _, err := os.Stat(filepath.Join(elsewhere, "deploy.ran")); err == nil {
		t.Error("the program in PATH was run")
	}
}
