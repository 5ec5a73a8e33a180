package generate

import (
	"context"
	"errors"
	"fmt"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/wrap/convert"

	// These register the files that a .proto imports.
	_ "google.golang.org/protobuf/types/known/durationpb"
	_ "google.golang.org/protobuf/types/known/timestamppb"

	_ "github.com/goplugin/goplugin/gopluginpb" // So does this.
)

// compile compiles one file, with its comments.
func compile(ctx context.Context, path string, content []byte) (protoreflect.FileDescriptor, error) {
	resolve := func(name string) (protocompile.SearchResult, error) {
		if name == path {
			return protocompile.SearchResult{Source: strings.NewReader(string(content))}, nil
		}
		file, err := protoregistry.GlobalFiles.FindFileByPath(name)
		return protocompile.SearchResult{Desc: file}, err
	}
	compiler := protocompile.Compiler{Resolver: protocompile.ResolverFunc(resolve),
		SourceInfoMode: protocompile.SourceInfoStandard}
	files, err := compiler.Compile(ctx, path)
	if err != nil {
		return nil, err
	}
	return files[0], nil
}

// readContract returns the committed .proto, or nil on the first run.
func readContract(ctx context.Context, p place) (protoreflect.FileDescriptor, error) {
	path := p.shown(p.protoFile())
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(filepath.Join(p.dir, p.goFile())); err == nil {
			return nil, fmt.Errorf("%s is missing, and with it the numbers that released plugins use; restore it, "+
				"or delete %s to start anew", path, p.shown(""))
		}
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	file, err := compile(ctx, path, plaintext.Decode(content))
	if err != nil {
		return nil, fmt.Errorf("%w; the file holds the numbers that released plugins use, so mend it or restore it",
			err)
	}
	if owner := withOptions(file); owner != nil {
		return nil, fmt.Errorf("%s: %s has an option that wrap does not write, and would lose; remove it", path,
			owner.FullName())
	}
	return file, nil
}

// withOptions returns a declaration to which someone has added an option, or nil.
func withOptions(file protoreflect.FileDescriptor) protoreflect.Descriptor {
	if options := protodesc.ToFileDescriptorProto(file).GetOptions(); options != nil {
		if options.GoPackage = nil; proto.Size(options) > 0 {
			return file
		}
	}
	var all []protoreflect.Descriptor
	for _, service := range listed(file.Services()) {
		all = append(all, service)
		for _, method := range listed(service.Methods()) {
			all = append(all, method)
		}
	}
	for _, message := range listed(file.Messages()) {
		all = append(all, message)
		for _, field := range listed(message.Fields()) {
			all = append(all, field)
		}
	}
	for _, descriptor := range all {
		if proto.Size(descriptor.Options()) > 0 {
			return descriptor
		}
	}
	return nil
}

func listed[D any](list interface {
	Len() int
	Get(int) D
}) []D {
	all := make([]D, list.Len())
	for i := range all {
		all[i] = list.Get(i)
	}
	return all
}

// membersOf returns a committed message's fields, without those that have fixed numbers.
func membersOf(message protoreflect.MessageDescriptor) []protoreflect.FieldDescriptor {
	return slices.DeleteFunc(listed(message.Fields()), func(field protoreflect.FieldDescriptor) bool {
		return field.Number() >= convert.EmptyNumber
	})
}

// ownPackage is that of the protocol's messages, which every host and plugin has registered.
const ownPackage = "goplugin.v1"

// choosePackage returns the protobuf package, and the contract that binds it. Another package
// starts a new contract.
func choosePackage(r *reporter, wanted string, p place, committed protoreflect.FileDescriptor) (string, protoreflect.FileDescriptor, error) {
	switch {
	case wanted != "" && !protoreflect.FullName(wanted).IsValid():
		return "", nil, fmt.Errorf("--proto-package %q is not a protobuf package; use one like acme.search.v2", wanted)
	case committed == nil && wanted == "" && p.stem+".v1" == ownPackage, wanted == ownPackage:
		return "", nil, fmt.Errorf("the protobuf package %s is goplugin's own; choose another with --proto-package",
			ownPackage)
	case committed == nil && wanted == "":
		return p.stem + ".v1", nil, nil
	case committed == nil:
		return wanted, nil, nil
	case wanted == "" || wanted == string(committed.Package()):
		return string(committed.Package()), committed, nil
	}
	r.warn(token.NoPos, "package %s replaces %s, so plugins and hosts that were built before will not start with "+
		"those built now", wanted, committed.Package())
	return wanted, nil, nil
}

func commentsOf(descriptor protoreflect.Descriptor) protoreflect.SourceLocation {
	return descriptor.ParentFile().SourceLocations().ByDescriptor(descriptor)
}

// noteOf returns the trailing comment that [shape.note] wrote.
func noteOf(field protoreflect.FieldDescriptor) string {
	return strings.TrimSpace(commentsOf(field).TrailingComments)
}

// shapeOf returns a committed field's shape, without its notes, and its message if the file
// declares that.
func shapeOf(field protoreflect.FieldDescriptor) (s shape, message protoreflect.MessageDescriptor) {
	switch {
	case field.IsMap():
		s.key, field = field.MapKey().Kind().String(), field.MapValue()
	case field.IsList():
		s.label = "repeated"
	case field.HasOptionalKeyword():
		s.label = "optional"
	}
	switch {
	case field.Message() == nil:
		s.scalar = field.Kind().String()
	case field.Message().ParentFile().Path() != field.ParentFile().Path():
		s.scalar = string(field.Message().FullName())
	default:
		message = field.Message()
	}
	return s, message
}
