package probe

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// A linker turns a plugin's files into descriptors, as they are needed.
//
// It accepts more than protodesc.NewFiles does. Go programs run happily with a file that was
// compiled as unit.proto and is imported as shared/unit.proto, or that imports options
// which were never linked in, and Node's reflection service lists no imports at all. So the
// linker also looks for each type by its name.
type linker struct {
	// remote is nil if the files were all given at the start.
	remote *reflector
	// files are by path, and homes has the path of the file that declares each name.
	files map[string]*descriptorpb.FileDescriptorProto
	homes map[protoreflect.FullName]string
	// linked has the files that have become descriptors.
	linked protoregistry.Files
}

func newLinker(remote *reflector) *linker {
	return &linker{remote: remote, files: map[string]*descriptorpb.FileDescriptorProto{}, homes: map[protoreflect.FullName]string{}}
}

func (l *linker) add(files ...*descriptorpb.FileDescriptorProto) {
	for _, file := range files {
		if l.files[file.GetName()] != nil {
			continue
		}
		l.files[file.GetName()] = file
		for _, name := range namesIn(file).declared {
			if _, taken := l.homes[name]; !taken {
				l.homes[name] = file.GetName()
			}
		}
	}
}

// find returns [protoregistry.NotFound] itself if no file declares the name.
func (l *linker) find(name protoreflect.FullName) (protoreflect.Descriptor, error) {
	path, err := l.homeOf(name)
	if err != nil {
		return nil, err
	}
	if path == "" {
		return nil, protoregistry.NotFound
	}
	if err := l.link(path); err != nil {
		return nil, err
	}
	return l.linked.FindDescriptorByName(name)
}

// homeOf returns the path of the file that declares one of the names, or "" if none does.
func (l *linker) homeOf(names ...protoreflect.FullName) (string, error) {
	for _, name := range names {
		if l.homes[name] != "" {
			return l.homes[name], nil
		}
	}
	for _, name := range names {
		if l.remote != nil {
			files, err := l.remote.filesDeclaring(name)
			if err != nil {
				return "", err
			}
			l.add(files...)
		}
		if own, err := protoregistry.GlobalFiles.FindDescriptorByName(name); err == nil && l.homes[name] == "" {
			l.addStandard(own.ParentFile())
		}
		if l.homes[name] != "" {
			return l.homes[name], nil
		}
	}
	return "", nil
}

// has reports whether there is a file with that path.
func (l *linker) has(path string) (bool, error) {
	if l.files[path] == nil && l.remote != nil {
		files, err := l.remote.filesAt(path)
		if err != nil {
			return false, err
		}
		l.add(files...)
	}
	if own, err := protoregistry.GlobalFiles.FindFileByPath(path); err == nil && l.files[path] == nil {
		l.addStandard(own)
	}
	return l.files[path] != nil, nil
}

// addStandard takes this program's own copy of a well-known type or a standard error
// detail. Any other file may differ from the plugin's file of that name.
func (l *linker) addStandard(file protoreflect.FileDescriptor) {
	if strings.HasPrefix(file.Path(), "google/") {
		l.add(protodesc.ToFileDescriptorProto(file))
	}
}

// link makes the descriptor of a file, and of those that it needs. importers are the files that
// wait for it.
func (l *linker) link(path string, importers ...string) error {
	if _, err := l.linked.FindFileByPath(path); err == nil {
		return nil
	}
	if slices.Contains(importers, path) {
		return fmt.Errorf("%s imports itself, through %s", path, strings.Join(importers, ", "))
	}
	file, err := l.withWorkingImports(l.files[path])
	if err != nil {
		return err
	}
	for _, imported := range file.GetDependency() {
		if err := l.link(imported, append(importers, path)...); err != nil {
			return err
		}
	}
	descriptor, err := protodesc.NewFile(file, &l.linked)
	if err == nil {
		err = l.linked.RegisterFile(descriptor)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// withWorkingImports returns a copy of a file without the imports that are missing,
// and with the file of every type that it uses.
func (l *linker) withWorkingImports(original *descriptorpb.FileDescriptorProto) (*descriptorpb.FileDescriptorProto, error) {
	file := proto.CloneOf(original)
	file.Dependency, file.PublicDependency, file.WeakDependency, file.OptionDependency = nil, nil, nil, nil
	var missing []string
	for i, path := range original.GetDependency() {
		if found, err := l.has(path); err != nil {
			return nil, err
		} else if !found {
			missing = append(missing, path)
			continue
		}
		if slices.Contains(original.GetPublicDependency(), int32(i)) {
			file.PublicDependency = append(file.PublicDependency, int32(len(file.GetDependency())))
		}
		file.Dependency = append(file.Dependency, path)
	}
	for _, use := range namesIn(file).used {
		switch path, err := l.homeOf(use.meanings()...); {
		case err != nil:
			return nil, err
		case path == "" && len(missing) > 0:
			return nil, fmt.Errorf("%s uses %s and imports %s, but the schema has no such type and no such file", file.GetName(), strings.TrimPrefix(use.text, "."), strings.Join(missing, ", "))
		case path != "" && path != file.GetName() && !slices.Contains(file.GetDependency(), path):
			file.Dependency = append(file.Dependency, path)
		}
	}
	return file, nil
}

// names are the types, services and extensions that a file declares, and the types that it refers
// to.
type names struct {
	declared []protoreflect.FullName
	used     []reference
}

// A reference is a type's name as a file writes it, within a scope.
type reference struct {
	scope protoreflect.FullName
	text  string
}

// meanings returns the full names that a reference may stand for, innermost first. protoc
// and buf write every reference in full, after a dot, but Node's reflection service does not.
func (r reference) meanings() (names []protoreflect.FullName) {
	if name, absolute := strings.CutPrefix(r.text, "."); absolute {
		return []protoreflect.FullName{protoreflect.FullName(name)}
	}
	for scope := r.scope; scope != ""; scope = scope.Parent() {
		names = append(names, scope+"."+protoreflect.FullName(r.text))
	}
	return append(names, protoreflect.FullName(r.text))
}

func namesIn(file *descriptorpb.FileDescriptorProto) *names {
	n, scope := new(names), protoreflect.FullName(file.GetPackage())
	n.addScope(scope, file.GetMessageType(), file.GetEnumType(), file.GetExtension())
	for _, service := range file.GetService() {
		n.declare(scope, service.GetName())
		for _, method := range service.GetMethod() {
			n.use(scope, method.GetInputType(), method.GetOutputType())
		}
	}
	return n
}

func (n *names) addScope(scope protoreflect.FullName, messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto, extensions []*descriptorpb.FieldDescriptorProto) {
	for _, message := range messages {
		inner := n.declare(scope, message.GetName())
		n.addScope(inner, message.GetNestedType(), message.GetEnumType(), message.GetExtension())
		for _, field := range message.GetField() {
			n.use(inner, field.GetTypeName())
		}
	}
	for _, enum := range enums {
		n.declare(scope, enum.GetName())
	}
	for _, extension := range extensions {
		n.declare(scope, extension.GetName())
		n.use(scope, extension.GetExtendee(), extension.GetTypeName())
	}
}

func (n *names) declare(scope protoreflect.FullName, name string) protoreflect.FullName {
	full := scope.Append(protoreflect.Name(name))
	n.declared = append(n.declared, full)
	return full
}

func (n *names) use(scope protoreflect.FullName, texts ...string) {
	for _, text := range texts {
		if text != "" {
			n.used = append(n.used, reference{scope, text})
		}
	}
}
