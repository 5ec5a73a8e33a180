package golang

import (
	"slices"
	"strings"

	"golang.org/x/mod/module"
	"google.golang.org/protobuf/compiler/protogen"

	"github.com/goplugin/goplugin/internal/gen/model"
)

// check reports the files that could not compile where they were placed.
func (l *layout) check(r *model.Reporter, files []*file) {
	graph := l.importGraph(files)
	for _, f := range files {
		if _, inside := l.params.trimModule(f.path); !inside {
			r.Addf(f.proto.Desc, "its output %s is outside module=%s: set out_package to a package in that module, or correct module",
				f.path, l.params.Module)
		}
		for _, imported := range l.messageImports(f) {
			l.checkImport(r, f, imported)
		}
		// Only a package that holds messages is imported by generated code.
		if len(l.messageFiles[f.pkg.importPath]) == 0 {
			continue
		}
		if cycle := graph.route(l.messageImports(f), f.pkg.importPath, make(map[protogen.GoImportPath]bool)); cycle != nil {
			r.Addf(f.proto.Desc, "its output would be in an import cycle (%s imports %s): use package_suffix or out_package to generate into a package of its own",
				string(f.pkg.importPath), strings.Join(cycle, " imports "))
		}
	}
}

// messageImports returns the packages of messages that f imports.
func (l *layout) messageImports(f *file) []protogen.GoImportPath {
	var paths []protogen.GoImportPath
	for _, spec := range f.imports.specs {
		if path := protogen.GoImportPath(spec.Path); len(l.messageFiles[path]) > 0 {
			paths = append(paths, path)
		}
	}
	return paths
}

func (l *layout) checkImport(r *model.Reporter, f *file, imported protogen.GoImportPath) {
	source := l.messageFiles[imported][0]
	var problem string
	switch parent, internal := internalParent(string(imported)); {
	case module.CheckImportPath(string(imported)) != nil:
		problem = "is not a full Go import path: correct go_package, or override it with M" + source.Desc.Path() + "=example.com/your/package"
	case source.GoPackageName == "main":
		problem = "is a program (package main): give the messages another go_package"
	case internal && !strings.HasPrefix(string(f.pkg.importPath)+"/", parent):
		r.Addf(f.proto.Desc, "its output package %s may not import the internal package %s: set out_package to a package under %s, or generate your own copy of the messages with M%s=example.com/your/package",
			f.pkg.importPath, imported, parent, source.Desc.Path())
		return
	default:
		return
	}
	if imported == f.proto.GoImportPath {
		problem += ", or set an empty package_suffix to generate beside the messages"
	}
	r.Addf(f.proto.Desc, "its output must import %s, which %s", imported, problem)
}

// internalParent returns the prefix, ending in a slash, of the packages that
// may import an internal one.
func internalParent(importPath string) (parent string, internal bool) {
	i := strings.LastIndex(importPath+"/", "/internal/")
	return importPath[:i+1], i >= 0
}

// An importGraph maps a Go package to those that it imports.
type importGraph map[protogen.GoImportPath][]protogen.GoImportPath

func (l *layout) importGraph(files []*file) importGraph {
	graph := make(importGraph)
	for _, f := range l.plugin.Files {
		for _, dependency := range f.Proto.GetDependency() {
			graph[f.GoImportPath] = append(graph[f.GoImportPath], l.plugin.FilesByPath[dependency].GoImportPath)
		}
	}
	for _, f := range files {
		graph[f.pkg.importPath] = append(graph[f.pkg.importPath], l.messageImports(f)...)
	}
	return graph
}

// route returns a chain of imports from one of starts to goal, or nil.
func (g importGraph) route(starts []protogen.GoImportPath, goal protogen.GoImportPath, seen map[protogen.GoImportPath]bool) []string {
	for _, start := range starts {
		if start == goal {
			return []string{string(goal)}
		}
		if seen[start] {
			continue
		}
		seen[start] = true
		if rest := g.route(g[start], goal, seen); rest != nil {
			return slices.Insert(rest, 0, string(start))
		}
	}
	return nil
}
