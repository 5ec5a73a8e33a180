// Package sandboxtest lets the tests of several packages depend on a working sandbox.
package sandboxtest

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"github.com/goplugin/goplugin/sandbox"
)

// Require skips a test on a system that cannot enforce the zero policy. With CI=true on Linux, the test fails instead.
func Require(t testing.TB) {
	t.Helper()
	err := sandbox.Check(sandbox.Policy{})
	if errors.Is(err, errors.ErrUnsupported) && (os.Getenv("CI") != "true" || runtime.GOOS != "linux") {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
}
