package interop_test

import (
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestGeneratedCodeIsFresh(t *testing.T) {
	out := t.TempDir()
	testtool.Run(t, ".", testtool.Buf(t), "generate", "--output", out)
	testtool.Run(t, ".", testtool.Require(t, "diff"), "-ru", "gen", out+"/gen") // To mend it, run buf generate here.
}
