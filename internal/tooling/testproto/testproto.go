// Package testproto compiles .proto text in tests, which need several versions of one file.
package testproto

import (
	"context"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// Compile returns a file that may import any file that is linked into the program. It panics on a mistake in the text.
func Compile(name, text string) protoreflect.FileDescriptor {
	compiler := protocompile.Compiler{Resolver: protocompile.CompositeResolver{
		&protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(map[string]string{name: text})},
		protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
			file, err := protoregistry.GlobalFiles.FindFileByPath(path)
			return protocompile.SearchResult{Desc: file}, err
		}),
	}}
	files, err := compiler.Compile(context.Background(), name)
	if err != nil {
		panic(err)
	}
	return files[0]
}

// Link registers a file, as importing its generated package would.
func Link(name, text string) protoreflect.FileDescriptor {
	file := Compile(name, text)
	if err := protoregistry.GlobalFiles.RegisterFile(file); err != nil {
		panic(err)
	}
	return file
}
