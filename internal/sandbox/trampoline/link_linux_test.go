package trampoline_test

import (
	"os"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// TestHostBuildsForADebugger uses Delve's flags, under which frames are larger. The linker refuses
// a program in which code that cannot grow its stack might overflow it.
func TestHostBuildsForADebugger(t *testing.T) {
	for _, arch := range []string{"amd64", "arm64"} {
		testtool.Run(t, ".", "env", "GOARCH="+arch, "go", "build", "-gcflags=all=-N -l", "-o", os.DevNull, "./testdata/host")
	}
}
