package scaffold

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
)

// Workspace is a go.work file under which the go command refuses to build the project.
type Workspace struct {
	Path string
	// Listed means that the file does list the project, so that the refusal has another cause.
	Listed bool
	// Refusal is what the go command said.
	Refusal string
}

// BlockingWorkspace returns the go.work file that governs the project's directory
// and stops the project from being built, or the zero value if there is none.
func (p Project) BlockingWorkspace(ctx context.Context) Workspace {
	// Unlike runGo, this must see the workspace that the user's own commands will.
	ask := func(args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Dir = p.Dir
		out, err := cmd.Output()
		return strings.TrimSpace(string(out)), err
	}
	path, err := ask("env", "GOWORK")
	if err != nil || path == "" || path == "off" {
		return Workspace{}
	}
	_, err = ask("list", ".")
	refusal, refused := errors.AsType[*exec.ExitError](err)
	if !refused {
		return Workspace{}
	}
	return Workspace{Path: path, Listed: lists(path, p.Dir), Refusal: strings.TrimSpace(string(refusal.Stderr))}
}

// lists reports whether a go.work file has a use line for a directory.
func lists(workspace, dir string) bool {
	data, readErr := os.ReadFile(workspace)
	work, parseErr := modfile.ParseWork(workspace, data, nil)
	want, statErr := os.Stat(dir)
	return errors.Join(readErr, parseErr, statErr) == nil && slices.ContainsFunc(work.Use, func(use *modfile.Use) bool {
		path := use.Path
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(workspace), path)
		}
		info, err := os.Stat(path)
		return err == nil && os.SameFile(info, want)
	})
}
