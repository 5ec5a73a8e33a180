package gen

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// hashicorpAPI declares what the adapter uses of hashicorp/go-plugin, which is
// not a dependency of this module.
const hashicorpAPI = `package plugin
import ("context"; "google.golang.org/grpc")
type HandshakeConfig struct { ProtocolVersion uint; MagicCookieKey, MagicCookieValue string }
type NetRPCUnsupportedPlugin struct{}
type GRPCBroker struct{}
type GRPCPlugin interface {
	GRPCServer(*GRPCBroker, *grpc.Server) error
	GRPCClient(context.Context, *GRPCBroker, *grpc.ClientConn) (any, error)
}`

// A typeChecker checks generated packages in process, against the compiled
// runtime.
type typeChecker struct {
	compiled types.Importer
}

func newTypeChecker(t *testing.T) typeChecker {
	exports := make(map[string]string)
	list := testtool.Run(t, "", "go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", "github.com/goplugin/goplugin")
	for line := range strings.Lines(list) {
		importPath, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[importPath] = file
	}
	return typeChecker{importer.ForCompiler(token.NewFileSet(), "gc", func(importPath string) (io.ReadCloser, error) {
		return os.Open(exports[importPath])
	})}
}

// check type-checks files, whose directories are their import paths, and
// returns their syntax by name.
func (c typeChecker) check(files []*pluginpb.CodeGeneratorResponse_File) (map[string]*ast.File, error) {
	p := &program{typeChecker: c, fset: token.NewFileSet(), sources: make(map[string][]*ast.File), checked: make(map[string]*types.Package)}
	hashicorp := &pluginpb.CodeGeneratorResponse_File{Name: new("github.com/hashicorp/go-plugin/api.go"), Content: new(hashicorpAPI)}
	syntax := make(map[string]*ast.File)
	for _, file := range append([]*pluginpb.CodeGeneratorResponse_File{hashicorp}, files...) {
		name := file.GetName()
		if syntax[name] != nil {
			return nil, fmt.Errorf("two files are named %s", name)
		}
		parsed, err := parser.ParseFile(p.fset, name, file.GetContent(), parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		syntax[name] = parsed
		p.sources[path.Dir(name)] = append(p.sources[path.Dir(name)], parsed)
	}
	for importPath := range p.sources {
		if _, err := p.Import(importPath); err != nil {
			return nil, err
		}
	}
	return syntax, nil
}

type program struct {
	typeChecker
	fset    *token.FileSet
	sources map[string][]*ast.File
	checked map[string]*types.Package
}

func (p *program) Import(importPath string) (*types.Package, error) {
	if p.sources[importPath] == nil {
		return p.compiled.Import(importPath)
	}
	if pkg := p.checked[importPath]; pkg != nil {
		return pkg, nil
	}
	pkg, err := (&types.Config{Importer: p}).Check(importPath, p.fset, p.sources[importPath], nil)
	p.checked[importPath] = pkg
	return pkg, err
}
