// Package scaffold writes a new project: a .proto file, a plugin in one of several languages, its
// test and a Go host.
package scaffold

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"go/format"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
)

const (
	runtimeModule = "github.com/goplugin/goplugin"
	// bufVersion must be the version that tools/buf pins.
	bufVersion = "v1.75.0"
	ignoreFile = ".gitignore"
)

//go:embed parts.tmpl all:template all:template-*
var templates embed.FS

var (
	// optional files may exist already, since a new repository often has them.
	optional = []string{ignoreFile, "README.md"}
	// generated is the Go code that go generate writes.
	generated = []string{"gen/greet/v1/greet.pb.go", "gen/greet/v1/greetv1plugin/greet_goplugin.pb.go"}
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
}

// Write writes the project's sources, and returns their paths, which have slashes and
// are relative to its directory. If it fails, it leaves no file. It never overwrites one, and
// adds to only one, .gitignore.
func (p Project) Write(ctx context.Context) ([]string, error) {
	language := p.language()
	if err := language.findTools(ctx); err != nil {
		return nil, err
	}
	files, err := p.render()
	if err != nil {
		return nil, err
	}
	ignored := files[ignoreFile]
	for _, name := range optional {
		if p.has(name) {
			delete(files, name)
		}
	}
	taken := slices.Concat(slices.Collect(maps.Keys(files)), generated, language.generated, language.installed, []string{"go.mod", "go.sum"})
	taken = slices.DeleteFunc(taken, func(name string) bool { return !p.has(name) })
	if len(taken) > 0 {
		slices.Sort(taken)
		return nil, fmt.Errorf("this directory already has %s, and init never overwrites a file; run it in an empty directory", strings.Join(taken, ", "))
	}
	if files["go.mod"], files["go.sum"], err = p.resolve(ctx); err != nil {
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

func (p Project) remove(names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, os.Remove(filepath.Join(p.Dir, name)))
	}
	return err
}

// Generate generates the project's code, and returns its paths.
func (p Project) Generate(ctx context.Context) ([]string, error) {
	language := p.language()
	if err := run(ctx, p.Dir, language.generate[0], language.generate[1:]...); err != nil {
		return nil, fmt.Errorf("the project is written, but its code is not generated; mend this, then run make generate: %w", err)
	}
	return slices.Concat(generated, language.generated), nil
}

func (p Project) has(name string) bool {
	_, err := os.Lstat(filepath.Join(p.Dir, name))
	return err == nil
}

// render returns the files of the Go project, changed by the language's own templates.
func (p Project) render() (map[string][]byte, error) {
	language, files := p.language(), map[string][]byte{}
	data := struct {
		Module, Runtime, Buf string
		Language             pluginLanguage
	}{p.Module, runtimeModule, bufVersion, language}
	for _, dir := range append([]string{"template"}, language.templates...) {
		err := fs.WalkDir(templates, dir, func(source string, entry fs.DirEntry, err error) error {
			name := strings.TrimSuffix(strings.TrimPrefix(source, dir+"/"), ".tmpl")
			if err != nil || entry.IsDir() || !language.isGo() && path.Dir(name) == goPluginDir {
				return err
			}
			t, err := template.ParseFS(templates, source, "parts.tmpl")
			if err != nil {
				return err
			}
			var out bytes.Buffer
			if err := t.Execute(&out, data); err != nil {
				return err
			}
			files[name] = out.Bytes()
			if path.Ext(name) == ".go" {
				files[name], err = format.Source(out.Bytes())
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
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
