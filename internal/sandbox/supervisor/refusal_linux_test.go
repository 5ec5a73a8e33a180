//go:build linux && (amd64 || arm64)

package supervisor

import (
	"math"
	"testing"
)

func TestCallerThatHasEndedHidesNoLink(t *testing.T) {
	s := &Supervisor{config: Config{Namespaces: true}}
	ended := &call{listener: math.MaxInt32}
	ended.Thread = math.MaxInt32 // No process has so high an id.
	if s.hidesLink(ended, "/") {
		t.Error("a path counts as hidden from a caller that has ended, so the host would log a refusal")
	}
}
