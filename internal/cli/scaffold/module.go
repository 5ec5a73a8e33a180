package scaffold

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// Validate checks what the user typed.
func (p Project) Validate() error {
	if err := module.CheckImportPath(p.Module); err != nil {
		return fmt.Errorf("%w; MODULE is a module path, such as example.com/hello", err)
	}
	if _, _, ok := module.SplitPathVersion(p.Module); !ok || p.Module == runtimeModule {
		return fmt.Errorf("%s cannot be the path of a new module; use one such as example.com/hello", p.Module)
	}
	if p.RuntimeDir != "" && !isRuntime(p.runtimePath()) {
		return fmt.Errorf("--runtime %s: it has no go.mod for %s; give the top directory of a clone, or of the unpacked module zip", p.RuntimeDir, runtimeModule)
	}
	language := p.language()
	if language.Name == "" {
		return fmt.Errorf("--lang %s: want one of %s", p.Language, strings.Join(Languages(), ", "))
	}
	if p.RuntimeDir != "" && !language.isGo() {
		if _, err := os.Stat(filepath.Join(p.runtimePath(), "sdk", language.Name)); err != nil {
			return fmt.Errorf("--runtime %s: it has no sdk/%s; give a whole copy of goplugin", p.RuntimeDir, language.Name)
		}
	}
	return nil
}

func (p Project) runtimePath() string {
	if filepath.IsAbs(p.RuntimeDir) {
		return p.RuntimeDir
	}
	return filepath.Join(p.Dir, p.RuntimeDir)
}

func isRuntime(dir string) bool {
	data, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	return err == nil && modfile.ModulePath(data) == runtimeModule
}

// resolve has the go command write go.mod and go.sum in a scratch directory. imports are the
// packages of other modules that the project uses.
func (p Project) resolve(ctx context.Context, imports []string) (mod, sum []byte, err error) {
	scratch, err := os.MkdirTemp("", "goplugin-init")
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }() // It is a temporary directory.
	if err := runGo(ctx, scratch, "mod", "init", p.Module); err != nil {
		return nil, nil, err
	}
	if err := p.requireRuntime(ctx, scratch); err != nil {
		return nil, nil, err
	}
	// This file stands in for the project. The real sources import code that is not generated yet,
	// which the go command would look for online.
	standIn := []byte("package imports\n")
	for _, path := range imports {
		standIn = fmt.Appendf(standIn, "import _ %q\n", path)
	}
	if err := os.WriteFile(filepath.Join(scratch, "imports.go"), standIn, 0o666); err != nil {
		return nil, nil, err
	}
	addTools := []string{"mod", "edit", "-tool", runtimeModule + "/cmd/protoc-gen-goplugin"}
	if p.Contract == nil || p.language().isGo() {
		addTools = append(addTools, "-tool", "google.golang.org/protobuf/cmd/protoc-gen-go")
	}
	if p.Publishes() {
		addTools = append(addTools, "-tool", runtimeModule+"/cmd/goplugin")
	}
	steps := [][]string{addTools, {"mod", "tidy"}}
	if !p.language().isGo() {
		// Some packages of other languages ship Go files, which ./... would match.
		steps = append(steps, []string{"mod", "edit", "-ignore", "./plugin"})
	}
	// A relative path stays so, for a project that moves with its runtime.
	if dir := filepath.ToSlash(filepath.Clean(p.RuntimeDir)); p.RuntimeDir != "" && !filepath.IsAbs(p.RuntimeDir) {
		if !modfile.IsDirectoryPath(dir) {
			dir = "./" + dir
		}
		steps = append(steps, []string{"mod", "edit", "-replace", runtimeModule + "=" + dir})
	}
	for _, args := range steps {
		if err := runGo(ctx, scratch, args...); err != nil {
			return nil, nil, err
		}
	}
	mod, modErr := os.ReadFile(filepath.Join(scratch, "go.mod"))
	sum, sumErr := os.ReadFile(filepath.Join(scratch, "go.sum"))
	return mod, sum, errors.Join(modErr, sumErr)
}

func (p Project) requireRuntime(ctx context.Context, dir string) error {
	if p.RuntimeDir != "" {
		local, err := filepath.Abs(p.runtimePath())
		if err != nil {
			return err
		}
		return runGo(ctx, dir, "mod", "edit", "-require", runtimeModule+"@v0.0.0", "-replace", runtimeModule+"="+local)
	}
	// The templates are written for this program's own version, if it has one.
	version := p.Version
	if module.Check(runtimeModule, version) != nil || module.CanonicalVersion(version) != version {
		version = "latest"
	}
	if err := runGo(ctx, dir, "get", runtimeModule+"@"+version); err != nil {
		return fmt.Errorf("the go command cannot fetch the goplugin runtime, so nothing was written. Point the project at a clone of it:\n\n"+
			"\tgoplugin init --runtime %s %s\n\n%w", guessRuntimeDir(), p.otherArguments(), err)
	}
	return nil
}

// otherArguments returns what the user typed after goplugin init, but for --runtime.
func (p Project) otherArguments() string {
	var words []string
	if p.Contract != nil {
		words = p.Contract.request.arguments()
	}
	if !p.language().isGo() {
		words = append(words, "--lang", p.Language)
	}
	return strings.Join(append(words, p.Module), " ")
}

// guessRuntimeDir returns the clone that this program was built in, if that is still there.
func guessRuntimeDir() string {
	_, source, _, _ := runtime.Caller(0)
	if dir := filepath.Join(source, "..", "..", "..", ".."); filepath.IsAbs(dir) && isRuntime(dir) {
		return plaintext.ShellWord(filepath.ToSlash(dir))
	}
	return "PATH/TO/goplugin"
}

func runGo(ctx context.Context, dir string, args ...string) error {
	return run(ctx, dir, "go", args...)
}

func run(ctx context.Context, dir, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	// A workspace above the directory does not list the new module.
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off")
	cmd.WaitDelay = time.Second // After an interrupt, a compiler may still hold the pipe.
	out, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	lines := slices.DeleteFunc(strings.Split(strings.TrimSpace(string(out)), "\n"), func(line string) bool {
		return strings.HasPrefix(line, "go: downloading ")
	})
	return fmt.Errorf("%s %s: %w\n\t%s", program, strings.Join(args, " "), err, strings.Join(lines, "\n\t"))
}
