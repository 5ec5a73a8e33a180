// Command ports type-checks packages, with their tests and dependencies, for other systems.
//
//	go run ./internal/tooling/ports -targets 'solaris/amd64 linux/386' ./...
//
// A cross build compiles the standard library and gRPC anew for each system, which takes minutes.
// This takes seconds, and finds what differs between systems: names that one lacks, fields of
// another type, and constants that overflow. It does not assemble or link.
package main

import (
	"errors"
	"flag"
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/tools/go/packages"
)

func main() {
	targets := flag.String("targets", "", "the systems, such as solaris/amd64, with spaces between them")
	flag.Parse()
	if *targets == "" {
		flag.Usage()
		os.Exit(2)
	}
	checker := &checker{files: token.NewFileSet()}
	status := 0
	for target := range strings.FieldsSeq(*targets) {
		fmt.Println("==>", target)
		if err := checker.check(target, flag.Args()...); err != nil {
			fmt.Fprintln(os.Stderr, err)
			status = 1
		}
	}
	os.Exit(status)
}

// checker parses each file once, however many systems use it.
type checker struct {
	files *token.FileSet
	// parsed maps a path to its *ast.File.
	parsed sync.Map
}

func (c *checker) check(target string, patterns ...string) error {
	system, arch, ok := strings.Cut(target, "/")
	if !ok {
		return fmt.Errorf("the target %q is not of the form solaris/amd64", target)
	}
	roots, err := packages.Load(&packages.Config{
		// NeedDeps makes the loader read the dependencies' source, where it would have them compiled.
		Mode:      packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes | packages.NeedModule,
		Env:       append(os.Environ(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0"),
		Tests:     true,
		Fset:      c.files,
		ParseFile: c.parse,
	}, patterns...)
	if err != nil {
		return err
	}
	if len(roots) == 0 {
		return fmt.Errorf("no package matches %q", patterns)
	}
	var errs []error
	seen := map[packages.Error]bool{} // A package is checked both with and without its tests.
	for pkg := range packages.Postorder(roots) {
		for _, failure := range pkg.Errors {
			// The standard library has no module. Without its bodies, its imports look unused.
			if seen[failure] || pkg.Module == nil && failure.Kind == packages.TypeError {
				continue
			}
			seen[failure] = true
			errs = append(errs, failure)
		}
	}
	return errors.Join(errs...)
}

// parse drops the bodies of the standard library's functions, which are most of the work.
func (c *checker) parse(files *token.FileSet, path string, source []byte) (*ast.File, error) {
	if file, ok := c.parsed.Load(path); ok {
		return file.(*ast.File), nil
	}
	file, err := parser.ParseFile(files, path, source, parser.SkipObjectResolution)
	if err != nil {
		return file, err
	}
	if strings.HasPrefix(path, filepath.Join(build.Default.GOROOT, "src")) {
		for _, declaration := range file.Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok {
				function.Body = nil
			}
		}
	}
	c.parsed.Store(path, file)
	return file, nil
}
