// Package scaffold writes a new project, with a plugin in one of several languages and its test.
// The plugin is for someone else's .proto file, or else for a greeter, which comes with a Go host.
package scaffold

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
)

const (
	runtimeModule = "github.com/goplugin/goplugin"
	// bufVersion must be the version that tools/buf pins.
	bufVersion = "v1.75.0"
	ignoreFile = ".gitignore"
)

var (
	// optional files may exist already, since a new repository often has them.
	optional = []string{ignoreFile, "README.md"}
	// generatedName matches the files that generating writes.
	generatedName = regexp.MustCompile(`(\.pb\.go|_pb\.ts|_pb2\.pyi?|_goplugin\.(ts|py)|/package-lock\.json)$`)
)

// Project is a module to be made.
type Project struct {
	Dir, Module string
	// RuntimeDir is a local copy of the runtime, relative to Dir or absolute. If it is
	// empty, the go command must be able to fetch the runtime at Version.
	RuntimeDir string
	// Version is the goplugin command's own version.
	Version string
	// Language is the plugin's, and one of [Languages]. The default is Go.
	Language string
	// Contract is what the plugin implements. If it is nil, the project is a greeter and its host.
	Contract *Contract
}

// Write writes the project's sources, and returns their paths, which have slashes and
// are relative to its directory. If it fails, it leaves no file. It never overwrites one, and
// adds to only one, .gitignore.
func (p Project) Write(ctx context.Context) ([]string, error) {
	language := p.language()
	if err := language.findTools(ctx); err != nil {
		return nil, err
	}
	view, err := p.newView()
	if err != nil {
		return nil, err
	}
	files, err := view.render()
	if err != nil {
		return nil, err
	}
	ignored := files[ignoreFile]
	for _, name := range optional {
		if p.has(name) {
			delete(files, name)
		}
	}
	if p.Contract != nil {
		p.addProtos(files)
	}
	taken := slices.Concat(slices.Collect(maps.Keys(files)), p.generated(), language.installed)
	taken = append(taken, "go.mod", "go.sum")
	taken = slices.DeleteFunc(taken, func(name string) bool { return !p.has(name) })
	if len(taken) > 0 {
		slices.Sort(taken)
		return nil, fmt.Errorf("this directory already has %s, and init never overwrites a file; run it in an empty directory", strings.Join(taken, ", "))
	}
	if files["go.mod"], files["go.sum"], err = p.resolve(ctx, view.goImports()); err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(files))
	for i, name := range names {
		if err := create(filepath.Join(p.Dir, name), files[name]); err != nil {
			return nil, errors.Join(err, p.remove(names[:i]))
		}
	}
	added, err := addMissingLines(filepath.Join(p.Dir, ignoreFile), ignored)
	if err != nil {
		return nil, errors.Join(err, p.remove(names))
	}
	if added {
		names = slices.Insert(names, 0, ignoreFile)
	}
	return names, nil
}

// addProtos adds the contract's files, but for those that the user has already put in place.
func (p Project) addProtos(files map[string][]byte) {
	for name, source := range p.Contract.sources {
		present, err := os.ReadFile(filepath.Join(p.Dir, "proto", name))
		if err != nil || !bytes.Equal(plaintext.Decode(present), source) {
			files["proto/"+name] = source
		}
	}
}

func (p Project) remove(names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, os.Remove(filepath.Join(p.Dir, name)))
	}
	return err
}

// Generate generates the project's code, and returns its paths.
func (p Project) Generate(ctx context.Context) ([]string, error) {
	command := []string{"go", "generate", "generate.go"}
	if language := p.language(); !language.isGo() {
		command = append([]string{"make", p.stamp()}, language.installed...)
	}
	if err := run(ctx, p.Dir, command[0], command[1:]...); err != nil {
		return nil, fmt.Errorf("the project is written, but its code is not generated; "+
			"mend this, then run make generate: %w", err)
	}
	return p.generated(), nil
}

// generated returns the files in the project's directory that generating may have written, and
// so may overwrite.
func (p Project) generated() (names []string) {
	for _, dir := range []string{"gen", "plugin"} {
		// A directory that cannot be read has nothing to report.
		_ = fs.WalkDir(os.DirFS(p.Dir), dir, func(name string, entry fs.DirEntry, _ error) error {
			if slices.Contains(p.language().installed, name) && entry.IsDir() {
				return fs.SkipDir
			}
			if generatedName.MatchString(name) {
				names = append(names, name)
			}
			return nil
		})
	}
	return names
}

// stamp is the Makefile's target for the generated code. With no Go code, there is no gen.
func (p Project) stamp() string {
	if p.Contract != nil && !p.language().isGo() {
		return ".generated"
	}
	return "gen"
}

// Publishes reports whether the project has make publish. The tutorial publishes the Go greeter by
// hand.
func (p Project) Publishes() bool { return p.Contract != nil || !p.language().isGo() }

func (p Project) has(name string) bool {
	_, err := os.Lstat(filepath.Join(p.Dir, name))
	return err == nil
}

func create(name string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	mode := fs.FileMode(0o666)
	if bytes.HasPrefix(content, []byte("#!")) {
		mode = 0o777
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	return nil
}
