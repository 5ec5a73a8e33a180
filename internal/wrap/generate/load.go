package generate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/tools/go/packages"
)

// source is the user's package, with all that it imports.
type source struct {
	pkg *packages.Package
	// all holds every package, by its path.
	all map[string]*packages.Package
	// editable holds the packages of the user's own modules.
	editable map[*types.Package]bool
	// standard holds the packages of the standard library.
	standard map[*types.Package]bool

	mu sync.Mutex
	// comments holds the comment of each type, field and method, by the position of its name.
	comments map[token.Pos]*ast.CommentGroup
	// directives holds the comments that may have a directive, by the position of their method or
	// function type.
	directives map[token.Pos][]*ast.Comment
}

// load adds package io, whose Closer any proxy may have. Nearly every package has it already.
func load(ctx context.Context, dir string) (*source, error) {
	src, err := loadWith(ctx, dir)
	if err != nil || src.all["io"] != nil {
		return src, err
	}
	return loadWith(ctx, dir, "io")
}

// loadWith checks types from source and without function bodies. So nothing is compiled, every
// package has its comments, and code that uses the missing or stale sub-package is no obstacle.
func loadWith(ctx context.Context, dir string, others ...string) (*source, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory; name the directory of the package that declares the "+
			"interface", dir)
	}
	src := &source{
		editable: map[*types.Package]bool{}, standard: map[*types.Package]bool{}, all: map[string]*packages.Package{},
		comments: map[token.Pos]*ast.CommentGroup{}, directives: map[token.Pos][]*ast.Comment{},
	}
	loaded, err := packages.Load(&packages.Config{
		Context: ctx, Dir: dir, ParseFile: src.parse,
		Mode: packages.NeedName | packages.NeedFiles | packages.NeedImports | packages.NeedDeps |
			packages.NeedModule | packages.NeedSyntax | packages.NeedTypes,
	}, append([]string{"."}, others...)...)
	if err != nil {
		return nil, fmt.Errorf("load the package in %s: %w", dir, err)
	}
	isUsers := func(pkg *packages.Package) bool { return !slices.Contains(others, pkg.PkgPath) }
	if len(loaded) != 1+len(others) {
		return nil, fmt.Errorf("%s is not a package of a Go module; run go mod init", dir)
	}
	src.pkg = loaded[slices.IndexFunc(loaded, isUsers)]
	for pkg := range packages.Postorder(loaded) {
		src.editable[pkg.Types], src.standard[pkg.Types] = pkg.Module != nil && pkg.Module.Main, pkg.Module == nil
		src.all[pkg.PkgPath] = pkg
	}
	for _, problem := range src.pkg.Errors {
		if problem.Kind == packages.ParseError || len(src.pkg.Syntax) == 0 {
			return nil, errors.New(strings.TrimPrefix(problem.Error(), "-: "))
		}
	}
	switch {
	case len(src.pkg.Syntax) == 0:
		return nil, fmt.Errorf("%s has no Go files but tests; declare the interface in an ordinary file", dir)
	case src.pkg.Name == "main":
		return nil, errors.New("package main cannot be imported by a plugin; move the interface to a package of its " +
			"own")
	}
	return src, nil
}

func (s *source) parse(fset *token.FileSet, name string, content []byte) (*ast.File, error) {
	file, err := parser.ParseFile(fset, name, content, parser.ParseComments|parser.SkipObjectResolution)
	if file == nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			node.Body = nil
			return false
		case *ast.GenDecl:
			for _, spec := range node.Specs {
				if spec, ok := spec.(*ast.TypeSpec); ok {
					s.noteType(node, spec)
				}
			}
			return node.Tok == token.TYPE
		case *ast.InterfaceType:
			for _, method := range node.Methods.List {
				for _, name := range method.Names {
					s.directives[name.Pos()] = commentsIn(method.Doc, method.Comment)
				}
			}
		case *ast.Field:
			for _, name := range node.Names {
				s.comments[name.Pos()] = cmp.Or(node.Doc, node.Comment)
			}
		}
		return true
	})
	return file, err
}

func (s *source) noteType(declaration *ast.GenDecl, spec *ast.TypeSpec) {
	doc := declaration.Doc
	if declaration.Lparen.IsValid() {
		doc = spec.Doc
	}
	s.comments[spec.Name.Pos()] = doc
	if _, isFunction := spec.Type.(*ast.FuncType); isFunction && !spec.Assign.IsValid() {
		s.directives[spec.Name.Pos()] = commentsIn(doc, spec.Comment)
	}
}

func commentsIn(groups ...*ast.CommentGroup) (comments []*ast.Comment) {
	for _, group := range groups {
		if group != nil {
			comments = append(comments, group.List...)
		}
	}
	return comments
}

// lookup finds the type that a flag names as Type, package.Type or import/path.Type.
func (s *source) lookup(name string) (*types.TypeName, error) {
	var found []*types.TypeName
	dot := strings.LastIndex(name, ".")
	for _, path := range slices.Sorted(maps.Keys(s.all)) {
		pkg := s.all[path]
		matches := dot < 0 && pkg == s.pkg || dot >= 0 && (name[:dot] == path || name[:dot] == pkg.Name)
		object, ok := pkg.Types.Scope().Lookup(name[dot+1:]).(*types.TypeName)
		if !matches || !ok || !object.Exported() || !canImport(s.pkg.PkgPath, path) {
			continue
		}
		if dot >= 0 && name[:dot] == path {
			return object, nil
		}
		found = append(found, object)
	}
	switch len(found) {
	case 0:
		return nil, fmt.Errorf("package %s and those that it imports have no exported type %s; "+
			"write it as Type or package.Type, and import its package, with _ if need be", s.pkg.Name, name)
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("%s is in both %s and %s; write the package's whole path",
		name, found[0].Pkg().Path(), found[1].Pkg().Path())
}

// doc returns the comment of the declaration at a position, without its directives.
func (s *source) doc(at token.Pos) string { return strings.TrimSpace(s.comments[at].Text()) }

func (s *source) position(at token.Pos) string {
	position := s.pkg.Fset.Position(at)
	position.Filename = Shorten(position.Filename)
	return position.String()
}

// compileErrors explains a type that is invalid. It leaves out the errors that come from dropping
// function bodies.
func (s *source) compileErrors() string {
	const most = 5
	var lines []string
	for pkg := range packages.Postorder([]*packages.Package{s.pkg}) {
		for _, problem := range pkg.Errors {
			ours := strings.Contains(problem.Msg, "function body") || strings.Contains(problem.Msg,
				"must have a body") || strings.Contains(problem.Msg, "and not used")
			if !ours && len(lines) < most && (problem.Kind != packages.TypeError || s.editable[pkg.Types]) {
				lines = append(lines, "\n\t"+strings.TrimPrefix(problem.Error(), "-: "))
			}
		}
	}
	return strings.Join(lines, "")
}

// show spells a type for a message, as the user's package would.
func (s *source) show(t types.Type) string {
	return types.TypeString(t, func(pkg *types.Package) string {
		if pkg == s.pkg.Types {
			return ""
		}
		return pkg.Name()
	})
}
