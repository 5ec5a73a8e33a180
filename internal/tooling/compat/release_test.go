//go:build linux

package compat

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// releasedCommit is the latest release. Move it forward after each release.
const releasedCommit = "6b47584e14a2ed3348b01da7ee6db9b0d9758d33"

const modulePath = "github.com/goplugin/goplugin"

var enabled = flag.Bool("compat", false, "compare this checkout with the latest release")

// releasedSource returns a new directory with the source of the latest release.
func releasedSource(t *testing.T) string {
	t.Helper()
	if !*enabled {
		t.Skip("run make compat")
	}
	git, root := testtool.Require(t, "git"), testtool.Root(t)
	if output, err := exec.Command(git, "-C", root, "cat-file", "-e", releasedCommit+"^{commit}").CombinedOutput(); err != nil {
		stop := t.Skipf
		if os.Getenv("CI") == "true" {
			stop = t.Fatalf
		}
		stop("the released commit %.7s is not in this checkout; use a full clone, or run git fetch --unshallow\n%s", releasedCommit, output)
	}
	archive, dir := filepath.Join(t.TempDir(), "release.tar"), t.TempDir()
	testtool.Run(t, root, git, "archive", "--output", archive, releasedCommit)
	testtool.Run(t, dir, testtool.Require(t, "tar"), "-xf", archive)
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
