package logs

import (
	"log/slog"
	"testing"
)

func TestAttributesWithTheOtherFormatsKeys(t *testing.T) {
	for _, line := range []string{
		`{"level":"ERROR","msg":"own","@message":"attribute","@level":"debug"}`,
		`{"@level":"error","@message":"own","level":"DEBUG","msg":"attribute"}`,
	} {
		if got := recordOf([]byte(line)); got.Message != "own" || got.Level != slog.LevelError || got.NumAttrs() != 2 {
			t.Errorf("%s: got %v %q with %d attributes, want ERROR \"own\" with 2", line, got.Level, got.Message, got.NumAttrs())
		}
	}
}
