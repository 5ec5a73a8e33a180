package scaffold

import (
	"context"
	"os/exec"
	"strings"
)

// ExcludingWorkspace returns the path of the go.work file that governs the project's
// directory and does not list the project, or "" if there is none. Under such a file,
// the go command refuses to build the project.
func (p Project) ExcludingWorkspace(ctx context.Context) string {
	// Unlike runGo, this must see the workspace that the user's own commands will.
	ask := func(args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Dir = p.Dir
		out, err := cmd.Output()
		return strings.TrimSpace(string(out)), err
	}
	workspace, err := ask("env", "GOWORK")
	if err != nil || workspace == "" || workspace == "off" {
		return ""
	}
	if _, err := ask("list", "."); err == nil {
		return ""
	}
	return workspace
}
