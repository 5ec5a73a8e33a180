//go:build unix

package behaviour_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/cli"
	"github.com/goplugin/goplugin/internal/cli/conform"
)

// command runs the goplugin command, which must succeed, and returns its stdout.
func command(t *testing.T, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if status := cli.Run(t.Context(), args, strings.NewReader(""), &stdout, &stderr); status != 0 {
		t.Fatalf("goplugin %s: exit status %d\n%s%s", strings.Join(args, " "), status, &stdout, &stderr)
	}
	return stdout.String()
}

func (s subject) testCommand(t *testing.T) {
	t.Run("inspect", func(t *testing.T) {
		contains(t, "the output", command(t, "inspect", s.path),
			"behaviour", "1.2.3", "scripts", "behaviour.v1.Actor", "BidiStream", "behaviour.v1.Edition", "behaviour.v2.Edition", "google.protobuf.StringValue")
	})
	t.Run("call", func(t *testing.T) {
		// The request's type imports both a well-known type and one of goplugin's own.
		contains(t, "the output", command(t, "call", s.path, "behaviour.v1.Actor/ServerStream", `{"steps":[{"echo":"aGk="},{"shareWriter":{}}]}`), `"aGk="`, `"owner"`)
	})
	t.Run("call_with_a_host_reply", func(t *testing.T) {
		// The reply's type comes from the plugin's reflection, although the plugin does not serve Stage.
		contains(t, "the output", command(t, "call", "--host-reply", "behaviour.v1.Stage/Meet={}", s.path,
			"behaviour.v1.Actor/Unary", `{"steps":[{"meet":"x"},{"echo":"aGk="}]}`), `"aGk="`)
	})
	t.Run("check", func(t *testing.T) {
		var report struct{ Checks []conform.Result }
		must(t, json.Unmarshal([]byte(command(t, "check", "--json", s.path)), &report))
		if len(report.Checks) == 0 {
			t.Error("the report has no checks")
		}
		for _, check := range report.Checks {
			equal(t, check.Name+" ("+check.Detail+")", check.Status, conform.Pass)
		}
	})
}
