package golang

import (
	"go/doc"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
)

// The packages that the templates refer to by name.
const (
	contextPackage   protogen.GoImportPath = "context"
	timePackage      protogen.GoImportPath = "time"
	grpcPackage      protogen.GoImportPath = "google.golang.org/grpc"
	runtimePackage   protogen.GoImportPath = "github.com/goplugin/goplugin"
	hashicorpPackage protogen.GoImportPath = "github.com/hashicorp/go-plugin"
)

// reservedImportNames are names under which no message package may be imported.
var reservedImportNames = []string{
	"context", "time", "grpc", "goplugin", "plugin", // the packages above
	"c", "ctx", "req", "recv", "send", // in scope where a template names a message
	"errors",    // linked to in comments
	"_", "init", // special to Go
}

// An importSpec is one line of an import block.
type importSpec struct {
	Alias, Path string
}

// An importTable names the packages that one file uses. protogen's own cannot
// reserve a name, and prefers a path's last element to the declared name.
type importTable struct {
	pkg   *goPackage
	names map[protogen.GoImportPath]string
	taken map[string]bool
	specs []importSpec
}

func newImportTable(pkg *goPackage) *importTable {
	return &importTable{pkg: pkg, names: make(map[protogen.GoImportPath]string), taken: make(map[string]bool)}
}

// use imports a package that the templates refer to by name.
func (t *importTable) use(path protogen.GoImportPath) {
	if spec := (importSpec{Path: string(path)}); !slices.Contains(t.specs, spec) {
		t.specs = append(t.specs, spec)
	}
}

// link imports a package for its side effects, unless it is already in use.
func (t *importTable) link(path protogen.GoImportPath) {
	if _, used := t.names[path]; !used && path != t.pkg.importPath {
		t.specs = append(t.specs, importSpec{Alias: "_", Path: string(path)})
	}
}

// qualify returns the expression for ident, whose package is declared as
// pkgName, and imports that package.
func (t *importTable) qualify(ident protogen.GoIdent, pkgName protogen.GoPackageName) string {
	path := ident.GoImportPath
	if path == t.pkg.importPath {
		return ident.GoName
	}
	name, ok := t.names[path]
	if !ok {
		name = string(pkgName)
		for n := 2; !t.isFree(name); n++ {
			name = string(pkgName) + strconv.Itoa(n)
		}
		t.names[path], t.taken[name] = name, true

		// An M parameter can misstate a package's name, and an alias makes that
		// harmless. Only the names of the well-known types are certain.
		spec := importSpec{Alias: name, Path: string(path)}
		if strings.HasPrefix(spec.Path, "google.golang.org/protobuf/") && strings.HasSuffix(spec.Path, "/"+name) {
			spec.Alias = ""
		}
		t.specs = append(t.specs, spec)
	}
	return name + "." + ident.GoName
}

func (t *importTable) isFree(name string) bool {
	_, declared := t.pkg.scope[name]
	return !declared && !t.taken[name] && !doc.IsPredeclared(name) && !slices.Contains(reservedImportNames, name)
}
