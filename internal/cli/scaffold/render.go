package scaffold

import (
	"bytes"
	"embed"
	"errors"
	"go/format"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"golang.org/x/mod/module"

	"github.com/goplugin/goplugin/internal/release"
)

// templates has a directory for what all projects share, one for the greeter and one for a plugin
// with a contract. Each has a directory for all languages, one for all but Go, and one for each.
// A file that ends in .gotmpl is hidden from its language's linter, which could not parse it.
//
//go:embed all:templates
var templates embed.FS

// view is what the templates read.
type view struct {
	Module, Runtime, Buf string
	Language             pluginLanguage
	// Name is that of the plugin's program, and Main is that of its script, without the extension.
	Name, Main string
	Service    string
	Stamp      string
	Publishes  bool
	// Address and Prefix are the defaults of make publish. Either may be empty.
	Address, Prefix string
	// Outline is nil for the greeter, and GoLayout is zero unless a Go plugin has a contract.
	Outline  *outline
	GoLayout goLayout
}

func (p Project) newView() (_ *view, err error) {
	unversioned, _, _ := module.SplitPathVersion(p.Module)
	parts := strings.Split(unversioned, "/")
	v := &view{
		Module: p.Module, Runtime: runtimeModule, Buf: bufVersion, Language: p.language(),
		Name: "greeter", Main: "greeter", Service: "greet.v1.Greeter", Stamp: p.stamp(), Publishes: p.Publishes(),
	}
	if p.Contract == nil {
		v.Prefix = parts[len(parts)-1] + "-"
	} else {
		// A script with the plugin's name could hide a module, or a directory of generated code.
		v.Name, v.Main, v.Service = parts[len(parts)-1], "main", string(p.Contract.service.FullName())
		if v.Language.isGo() {
			v.GoLayout = p.Contract.goLayout(p.Module)
		}
		v.Outline, err = p.Contract.outline(v)
	}
	if len(parts) > 1 {
		if address, err := release.ParseAddress(path.Join(parts[0], parts[1], v.Name)); err == nil {
			v.Address = address.String()
		}
	}
	return v, err
}

// goImports returns the packages of other modules that the project's Go code imports. go.mod and
// go.sum are tidy only if the list is exact.
func (v *view) goImports() []string {
	if v.Outline != nil && !v.Language.isGo() {
		return nil
	}
	imports := []string{runtimeModule, "google.golang.org/grpc", "google.golang.org/protobuf/runtime/protoimpl"}
	if v.Language.isGo() {
		imports = append(imports, runtimeModule+"/goplugintest")
	}
	return slices.Concat(imports, v.GoLayout.libraries)
}

// render returns the project's files, by their paths.
func (v *view) render() (map[string][]byte, error) {
	kind, variants := "greeter", []string{"all", v.Language.Name}
	if v.Outline != nil {
		kind = "plugin"
	}
	if !v.Language.isGo() {
		variants = append(variants, "script")
	}
	files := map[string][]byte{}
	for _, layer := range []string{"base", kind} {
		for _, variant := range variants {
			more, err := v.renderDir(path.Join("templates", layer, variant))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			maps.Copy(files, more)
		}
	}
	return files, nil
}

func (v *view) renderDir(dir string) (map[string][]byte, error) {
	files := map[string][]byte{}
	return files, fs.WalkDir(templates, dir, func(source string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name := strings.TrimSuffix(strings.TrimPrefix(source, dir+"/"), path.Ext(source))
		name = strings.Replace(name, "NAME", v.Name, 1)
		functions := template.FuncMap{"yaml": yamlString, "skip": v.skipReason}
		t, err := template.New(path.Base(source)).Funcs(functions).ParseFS(templates, source, "templates/parts.tmpl")
		if err != nil {
			return err
		}
		var out bytes.Buffer
		if err := t.Execute(&out, v); err != nil {
			return err
		}
		files[name] = out.Bytes()
		if path.Ext(name) == ".go" {
			files[name], err = format.Source(out.Bytes())
		}
		return err
	})
}

var plainInYAML = regexp.MustCompile(`^[\w./=;-]+$`)

// yamlString quotes text that needs it. YAML has Go's escapes.
func yamlString(text string) string {
	if plainInYAML.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}
