package typescript

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// This file predicts what protoc-gen-es 2 writes. A test compares the two.

// wellKnownModule exports what protoc-gen-es would write for wellKnownFiles.
const wellKnownModule = "@bufbuild/protobuf/wkt"

var wellKnownFiles = strings.Fields(`any api compiler/plugin cpp_features descriptor duration empty field_mask
	go_features java_features source_context struct timestamp type wrappers`)

func isWellKnown(file protoreflect.FileDescriptor) bool {
	name, ok := strings.CutPrefix(stem(file), "google/protobuf/")
	return ok && slices.Contains(wellKnownFiles, name)
}

// stem returns the path of file without its extension.
func stem(file protoreflect.FileDescriptor) string { return strings.TrimSuffix(file.Path(), ".proto") }

// escapedWords are the identifiers to which protoc-gen-es appends a dollar sign.
var escapedWords = strings.Fields(`Object Partial Uint8Array bigint boolean break case catch class const continue
	debugger default delete do else enum export extends false finally for function globalThis if implements import in
	instanceof interface let new null number object package private protected public return static string super switch
	this throw true try typeof var void while with yield`)

// exports are the names that protoc-gen-es gives to the declarations of one file.
type exports struct {
	// types has the TypeScript type of each message and enum.
	types map[protoreflect.FullName]string
	// descriptors has the constant that describes each declaration, such as ItemSchema.
	descriptors map[protoreflect.FullName]string
}

var notInIdentifier = regexp.MustCompile(`\W+`)

// exportsOf follows protoc-gen-es in naming all types before any descriptor.
// A name that is taken gains "$", then "$1", "$2" and so on.
func exportsOf(file protoreflect.FileDescriptor) exports {
	taken := make(map[string]bool)
	take := func(ideal string) string {
		name := ideal
		if taken[name] || slices.Contains(escapedWords, name) {
			name += "$"
		}
		for n := 1; taken[name]; n++ {
			name = ideal + "$" + strconv.Itoa(n)
		}
		taken[name] = true
		return name
	}
	flatName := func(desc protoreflect.Descriptor) string {
		return strings.ReplaceAll(strings.TrimPrefix(string(desc.FullName()), string(file.Package())+"."), ".", "_")
	}

	e := exports{types: make(map[protoreflect.FullName]string), descriptors: make(map[protoreflect.FullName]string)}
	all := appendDeclarations(nil, file)
	for _, desc := range all {
		switch desc.(type) {
		case protoreflect.MessageDescriptor, protoreflect.EnumDescriptor:
			e.types[desc.FullName()] = take(flatName(desc))
		}
	}
	take("file_" + notInIdentifier.ReplaceAllString(stem(file), "_"))
	for _, desc := range all {
		ideal := flatName(desc)
		if _, isType := e.types[desc.FullName()]; isType {
			ideal += "Schema"
		}
		e.descriptors[desc.FullName()] = take(ideal)
	}
	return e
}

// A container is a file or a message.
type container interface {
	Messages() protoreflect.MessageDescriptors
	Enums() protoreflect.EnumDescriptors
	Extensions() protoreflect.ExtensionDescriptors
}

// appendDeclarations lists what parent declares, at any depth, in the order in which protoc-gen-es names it.
func appendDeclarations(all []protoreflect.Descriptor, parent container) []protoreflect.Descriptor {
	for i := range parent.Messages().Len() {
		if message := parent.Messages().Get(i); !message.IsMapEntry() {
			all = appendDeclarations(append(all, message), message)
		}
	}
	for i := range parent.Enums().Len() {
		all = append(all, parent.Enums().Get(i))
	}
	if file, ok := parent.(protoreflect.FileDescriptor); ok {
		for i := range file.Services().Len() {
			all = append(all, file.Services().Get(i))
		}
	}
	for i := range parent.Extensions().Len() {
		all = append(all, parent.Extensions().Get(i))
	}
	return all
}
