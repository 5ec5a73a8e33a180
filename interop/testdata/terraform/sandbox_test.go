package terraform_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/interop/gen/tfplugin6"
	"github.com/goplugin/goplugin/interop/internal/harness"
	"github.com/goplugin/goplugin/sandbox"
)

func TestSandboxedLocalProvider(t *testing.T) {
	sandboxtest.Require(t)
	path := harness.Installed(t, "terraform-provider-local")
	harness.Sandbox(t)
	granted, outside := t.TempDir(), filepath.Join(t.TempDir(), "file")
	config := func(path string) string { return fmt.Sprintf(`{"filename":%q,"content":"hello"}`, path) }
	create := func(s session, path string) {
		t.Helper()
		s.create(t, config(path))
		content, err := os.ReadFile(path)
		harness.Must(t, err)
		harness.Equal(t, "content", string(content), "hello")
	}

	c, _ := launch(t, path, sandbox.With(sandbox.Policy{Write: []string{granted}}))
	s := newSession(t, c, "local_file")
	create(s, filepath.Join(granted, "file"))

	value, null := jsonValue(config(outside)), jsonValue("null")
	plan, err := s.plan(t.Context(), &tfplugin6.PlanResourceChange_Request{TypeName: s.typeName, Config: value, PriorState: null, ProposedNewState: value})
	check(t, plan, err)
	applied, err := s.apply(t.Context(), &tfplugin6.ApplyResourceChange_Request{TypeName: s.typeName, Config: value, PriorState: null, PlannedState: plan.GetPlannedState()})
	harness.Must(t, err)
	harness.Contains(t, fmt.Sprint(applied.GetDiagnostics()), "read-only file system")
	_, err = os.Stat(outside)
	harness.Is(t, "looking for the file outside the grant", err, os.ErrNotExist)

	control, _ := launch(t, path)
	create(newSession(t, control, "local_file"), outside)
}
