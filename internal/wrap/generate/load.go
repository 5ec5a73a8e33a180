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
	"os"
	"strings"
	"sync"

	"golang.org/x/tools/go/packages"
)

// source is the user's package, with all that it imports.
type source struct {
	pkg *packages.Package
	// editable holds the packages of the user's own modules.
	editable map[*types.Package]bool
	// standard holds the packages of the standard library.
	standard map[*types.Package]bool

	mu sync.Mutex
	// comments holds the comment of each type, field and method, by the position of its name.
	comments map[token.Pos]*ast.CommentGroup
}

// load checks types from source and without function bodies. So nothing is compiled, every
// package has its comments, and code that uses the missing or stale sub-package is no obstacle.
func load(ctx context.Context, dir string) (*source, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory; name the directory of the package that declares the interface", dir)
	}
	src := &source{editable: map[*types.Package]bool{}, standard: map[*types.Package]bool{}, comments: map[token.Pos]*ast.CommentGroup{}}
	loaded, err := packages.Load(&packages.Config{
		Context: ctx, Dir: dir, ParseFile: src.parse,
		Mode: packages.NeedName | packages.NeedFiles | packages.NeedImports | packages.NeedDeps | packages.NeedModule | packages.NeedSyntax | packages.NeedTypes,
	}, ".")
	if err != nil {
		return nil, fmt.Errorf("load the package in %s: %w", dir, err)
	}
	if len(loaded) != 1 {
		return nil, fmt.Errorf("%s is not a package of a Go module; run go mod init", dir)
	}
	src.pkg = loaded[0]
	for pkg := range packages.Postorder(loaded) {
		src.editable[pkg.Types], src.standard[pkg.Types] = pkg.Module != nil && pkg.Module.Main, pkg.Module == nil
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
		return nil, errors.New("package main cannot be imported by a plugin; move the interface to a package of its own")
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
				if spec, ok := spec.(*ast.TypeSpec); ok && node.Lparen.IsValid() {
					s.comments[spec.Name.Pos()] = spec.Doc
				} else if ok {
					s.comments[spec.Name.Pos()] = node.Doc
				}
			}
			return node.Tok == token.TYPE
		case *ast.Field:
			for _, name := range node.Names {
				s.comments[name.Pos()] = cmp.Or(node.Doc, node.Comment)
			}
		}
		return true
	})
	return file, err
}

// doc returns the comment of the declaration at a position, without its directives.
func (s *source) doc(at token.Pos) string { return strings.TrimSpace(s.comments[at].Text()) }

// directives returns what follows "//goplugin:" in the comment of the declaration at a position.
func (s *source) directives(at token.Pos) []string {
	var found []string
	if group := s.comments[at]; group != nil {
		for _, comment := range group.List {
			if directive, ok := strings.CutPrefix(comment.Text, "//goplugin:"); ok {
				found = append(found, strings.TrimSpace(directive))
			}
		}
	}
	return found
}

func (s *source) position(at token.Pos) string {
	position := s.pkg.Fset.Position(at)
	position.Filename = Shorten(position.Filename)
	return position.String()
}

// compileErrors explains a type that is invalid. It leaves out the errors that come from dropping function bodies.
func (s *source) compileErrors() string {
	const most = 5
	var lines []string
	for pkg := range packages.Postorder([]*packages.Package{s.pkg}) {
		for _, problem := range pkg.Errors {
			ours := strings.Contains(problem.Msg, "function body") || strings.Contains(problem.Msg, "must have a body") || strings.Contains(problem.Msg, "and not used")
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
