package scaffold

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/plaintext"
	ownprotos "github.com/goplugin/goplugin/proto"
)

// ContractRequest is what the user has said about a host's .proto file.
type ContractRequest struct {
	File string
	// Service may be empty if the file has only one.
	Service string
	// ImportDirs are searched for imports, before the directories above File.
	ImportDirs []string
}

// Contract is a service that someone else has defined.
type Contract struct {
	request ContractRequest
	service protoreflect.ServiceDescriptor
	// files has the service's file and all that it imports, each after its own imports.
	files []protoreflect.FileDescriptor
	// sources has the text of those that no compiler brings, by the paths that import them.
	sources map[string][]byte
}

// Read compiles the file and its imports, and finds the service.
func (r ContractRequest) Read(ctx context.Context) (_ *Contract, err error) {
	defer func() { err = plaintext.Error(err) }()
	own, err := os.MkdirTemp("", "goplugin-init")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(own) }() // It is a temporary directory.
	if _, err := ownprotos.Write(own); err != nil {
		return nil, err
	}
	c := &Contract{request: r, sources: map[string][]byte{}}
	name, dirs, err := c.readFile()
	if err != nil {
		return nil, fmt.Errorf("--plugin-for: %w", err)
	}
	// The runtimes have code for goplugin's own files, so a host's older copy of one must not win.
	dirs = slices.Insert(dirs, 0, own)
	compiler := protocompile.Compiler{
		Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(
			func(name string) (protocompile.SearchResult, error) { return c.find(name, dirs) })),
		SourceInfoMode: protocompile.SourceInfoStandard,
		MaxParallelism: 1, // The resolver writes to a map.
	}
	compiled, err := compiler.Compile(ctx, name)
	if err != nil {
		return nil, err
	}
	if c.files, err = relink(compiled[0]); err != nil {
		return nil, err
	}
	return c, c.chooseService()
}

// readFile reads the service's file. It returns the name that the file has among its imports, and
// the directories that those may be in.
func (c *Contract) readFile() (name string, dirs []string, _ error) {
	if filepath.Ext(c.request.File) != ".proto" {
		return "", nil, fmt.Errorf("%s does not end in .proto; give the file with the service", c.request.File)
	}
	source, err := readSource(c.request.File)
	if err != nil {
		return "", nil, err
	}
	handler := reporter.NewHandler(nil)
	syntax, err := parser.Parse(c.request.File, bytes.NewReader(source), handler)
	if err != nil {
		return "", nil, err
	}
	parsed, err := parser.ResultFromAST(syntax, false, handler)
	if err != nil {
		return "", nil, err
	}
	file, err := filepath.Abs(c.request.File)
	if err != nil {
		return "", nil, err
	}
	for _, dir := range c.request.ImportDirs {
		if dir, err = filepath.Abs(dir); err != nil {
			return "", nil, err
		}
		dirs = append(dirs, dir)
	}
	var above []string
	for dir := filepath.Dir(file); !slices.Contains(above, dir); dir = filepath.Dir(dir) {
		above = append(above, dir)
	}
	root := importRoot(parsed.FileDescriptorProto(), above, dirs)
	name, err = filepath.Rel(root, file)
	name = filepath.ToSlash(name)
	c.sources[name] = source
	return name, slices.Concat(dirs, []string{root}, above), err
}

// importRoot chooses the directory that a file's name starts from, among those above it.
func importRoot(file *descriptorpb.FileDescriptorProto, above, given []string) string {
	packageDir := strings.ReplaceAll(file.GetPackage(), ".", string(filepath.Separator))
	for _, isRoot := range []func(dir string) bool{
		func(dir string) bool { return slices.Contains(given, dir) },
		func(dir string) bool { return packageDir != "" && filepath.Join(dir, packageDir) == above[0] },
		func(dir string) bool {
			return slices.ContainsFunc(file.GetDependency(), func(name string) bool {
				return !isSupplied(name) && exists(filepath.Join(dir, name))
			})
		},
	} {
		if index := slices.IndexFunc(above, isRoot); index >= 0 {
			return above[index]
		}
	}
	return above[0]
}

func readSource(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	source, err := os.ReadFile(path)
	return plaintext.Decode(source), err
}

// isSupplied reports whether every runtime has the code for a file.
func isSupplied(name string) bool {
	return strings.HasPrefix(name, "google/protobuf/") || strings.HasPrefix(name, "goplugin/v1/")
}

// find returns the source of an import, and keeps it for the project.
func (c *Contract) find(name string, dirs []string) (none protocompile.SearchResult, _ error) {
	if strings.HasPrefix(name, "google/protobuf/") {
		return none, fmt.Errorf("%q is not one of protobuf's own files", name) // The compiler has those.
	}
	if !fs.ValidPath(name) || !filepath.IsLocal(name) || !strings.HasSuffix(name, ".proto") {
		return none, fmt.Errorf("cannot import %q; want the relative path of a .proto file, with no .. in it", name)
	}
	if _, isRead := c.sources[name]; !isRead {
		index := slices.IndexFunc(dirs, func(dir string) bool { return exists(filepath.Join(dir, name)) })
		if index < 0 {
			return none, fmt.Errorf("no directory above %s has %q; name one that does with --proto-path. "+
				"If the host gets it through buf, run buf export there, and use that copy", c.request.File, name)
		}
		source, err := readSource(filepath.Join(dirs[index], name))
		if err != nil {
			return none, err
		}
		c.sources[name] = source
	}
	return protocompile.SearchResult{Source: bytes.NewReader(c.sources[name])}, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// relink returns a file and its imports as a generator gets them. The compiler's own descriptors
// lack Go's types for goplugin's options.
func relink(file protoreflect.FileDescriptor) ([]protoreflect.FileDescriptor, error) {
	request := new(pluginpb.CodeGeneratorRequest)
	addFile(request, file)
	data, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	if err := proto.Unmarshal(data, request); err != nil {
		return nil, err
	}
	return model.Link(request)
}

// addFile lists a file after its imports.
func addFile(request *pluginpb.CodeGeneratorRequest, file protoreflect.FileDescriptor) {
	if slices.Contains(request.GetFileToGenerate(), file.Path()) {
		return
	}
	for i := range file.Imports().Len() {
		addFile(request, file.Imports().Get(i).FileDescriptor)
	}
	request.FileToGenerate = append(request.FileToGenerate, file.Path())
	request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(file))
}

// chooseService takes a service's short name or its full one.
func (c *Contract) chooseService() error {
	var names []string
	services := model.Wanted(c.files[len(c.files)-1])
	for _, service := range services {
		names = append(names, string(service.Name()))
		isNamed := c.request.Service == string(service.Name()) || c.request.Service == string(service.FullName())
		if isNamed || c.request.Service == "" && len(services) == 1 {
			c.service = service
		}
	}
	switch file, list := c.request.File, strings.Join(names, ", "); {
	case len(services) == 0:
		return fmt.Errorf("%s has no service for a plugin; give the file that has the host's", file)
	case c.service == nil && c.request.Service == "":
		return fmt.Errorf("%s has several services; name the plugin's with --service: %s", file, list)
	case c.service == nil:
		return fmt.Errorf("--service %s: %s has only %s", c.request.Service, file, list)
	case c.service.Methods().Len() == 0:
		return fmt.Errorf("%s has no methods, so a plugin would have nothing to do", c.service.FullName())
	}
	return nil
}

// arguments returns the request as words for a shell.
func (r ContractRequest) arguments() []string {
	words := []string{"--plugin-for", plaintext.ShellWord(r.File)}
	if r.Service != "" {
		words = append(words, "--service", plaintext.ShellWord(r.Service))
	}
	for _, dir := range r.ImportDirs {
		words = append(words, "--proto-path", plaintext.ShellWord(dir))
	}
	return words
}
