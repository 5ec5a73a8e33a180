package golang

import (
	"cmp"
	"go/build"
	"go/token"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"

	"github.com/goplugin/goplugin/internal/gen/model"
)

const fileSuffix = "_goplugin.pb.go"

// A goPackage is a package that receives generated code.
type goPackage struct {
	importPath protogen.GoImportPath
	name       string
	scope      model.Scope
	files      []*file
}

// A layout decides which package and path each .proto's output has.
type layout struct {
	plugin *protogen.Plugin
	params Params
	// messageFiles are the .proto files of each Go package of messages.
	messageFiles map[protogen.GoImportPath][]*protogen.File
	// paths are the output paths in use, in lower case: Go rejects two files
	// whose names differ only in case.
	paths map[string]bool
}

func newLayout(plugin *protogen.Plugin, params Params) *layout {
	l := &layout{
		plugin:       plugin,
		params:       params,
		messageFiles: make(map[protogen.GoImportPath][]*protogen.File),
		paths:        make(map[string]bool),
	}
	for _, f := range sortedByPath(plugin.Files) {
		l.messageFiles[f.GoImportPath] = append(l.messageFiles[f.GoImportPath], f)
		l.paths[strings.ToLower(f.GeneratedFilenamePrefix)+".pb.go"] = true
	}
	return l
}

// sortedByPath keeps the output from depending on the order in which the compiler lists the files.
func sortedByPath(files []*protogen.File) []*protogen.File {
	return slices.SortedFunc(slices.Values(files), func(a, b *protogen.File) int {
		return cmp.Compare(a.Desc.Path(), b.Desc.Path())
	})
}

// packages places every file that has a service to generate. Imported files of
// the same Go package are placed too: another run writes them, but their names
// are taken all the same.
func (l *layout) packages() []*goPackage {
	wanted := make(map[protogen.GoImportPath]bool)
	for _, f := range l.plugin.Files {
		wanted[f.GoImportPath] = wanted[f.GoImportPath] || f.Generate
	}
	var packages []*goPackage
	byPath := make(map[protogen.GoImportPath]*goPackage)
	for _, f := range sortedByPath(l.plugin.Files) {
		services := model.Wanted(f.Desc)
		if !wanted[f.GoImportPath] || len(services) == 0 {
			continue
		}
		importPath, name, dir := l.place(f)
		pkg := byPath[importPath]
		if pkg == nil {
			pkg = l.newPackage(importPath, name)
			byPath[importPath] = pkg
			packages = append(packages, pkg)
		}
		out := &file{proto: f, pkg: pkg, path: l.takePath(dir, f), imports: newImportTable(pkg)}
		for _, s := range services {
			out.services = append(out.services, &service{proto: f.Services[s.Index()]})
		}
		pkg.files = append(pkg.files, out)
	}
	return packages
}

func (l *layout) place(f *protogen.File) (importPath protogen.GoImportPath, name, dir string) {
	dir = path.Dir(f.GeneratedFilenamePrefix)
	switch p := l.params; {
	case p.OutPackage != "":
		dir = string(p.OutPackage)
		name = cmp.Or(p.OutPackageName, packageName(path.Base(dir)))
		if p.SourceRelative {
			dir = "." // The sources may be in many directories, and a package is in one.
		}
		return p.OutPackage, name, dir
	case p.PackageSuffix == "":
		return f.GoImportPath, string(f.GoPackageName), dir
	default:
		name = packageName(string(f.GoPackageName) + p.PackageSuffix)
		return protogen.GoImportPath(path.Join(string(f.GoImportPath), name)), name, path.Join(dir, name)
	}
}

func (l *layout) newPackage(importPath protogen.GoImportPath, name string) *goPackage {
	pkg := &goPackage{importPath: importPath, name: name, scope: make(model.Scope)}
	for _, f := range l.messageFiles[importPath] {
		pkg.name = string(f.GoPackageName)
		neighbors(pkg.scope).reserveFile(l.plugin, f)
	}
	return pkg
}

func (l *layout) takePath(dir string, f *protogen.File) string {
	stem := path.Join(dir, fileStem(path.Base(f.GeneratedFilenamePrefix)))
	for l.paths[strings.ToLower(stem)+fileSuffix] {
		stem += "_"
	}
	l.paths[strings.ToLower(stem)+fileSuffix] = true
	return stem + fileSuffix
}

var (
	unsafeInPackageName = regexp.MustCompile(`\W`)
	unsafeInFileName    = regexp.MustCompile(`[^\pL\d_-]`)
)

// packageName makes text fit to be both a package's name and its directory,
// which "./..." would skip if it began with an underscore.
func packageName(text string) string {
	name := strings.TrimLeft(unsafeInPackageName.ReplaceAllString(text, "_"), "_")
	if !token.IsIdentifier(name) {
		return "x" + name
	}
	return name
}

// fileStem makes a name that Go always builds once it has fileSuffix. Go skips
// or rejects names that begin with punctuation, and takes what precedes the
// first dot, as in "api_windows.v1", for a build constraint.
func fileStem(base string) string {
	stem := unsafeInFileName.ReplaceAllString(base, "_")
	if stem[0] == '_' || stem[0] == '-' {
		return "x" + stem
	}
	return stem
}

// alwaysBuilt reports whether Go builds a file of this name on every platform.
func alwaysBuilt(name string) bool {
	nowhere := build.Context{OpenFile: func(string) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader("package p")), nil
	}}
	match, err := nowhere.MatchFile("", name)
	return match && err == nil
}
