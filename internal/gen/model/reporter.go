package model

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// A Reporter collects mistakes, so that one run shows them all.
type Reporter struct {
	errs []error
}

func (r *Reporter) add(err error) { r.errs = append(r.errs, err) }

// Addf reports a mistake at the declaration of desc.
func (r *Reporter) Addf(desc protoreflect.Descriptor, format string, args ...any) {
	r.add(fmt.Errorf("%s: %s", position(desc), fmt.Sprintf(format, args...)))
}

// Err returns the mistakes, or nil.
func (r *Reporter) Err() error { return errors.Join(r.errs...) }

// position returns "file:line:column" for the part of desc at the given source
// path. Compilers differ in how much they record, so it falls back on the
// enclosing parts, and in the end on the file's name alone.
func position(desc protoreflect.Descriptor, part ...int32) string {
	file := desc.ParentFile()
	locations := file.SourceLocations()
	path := slices.Concat(locations.ByDescriptor(desc).Path, part)
	for ; len(path) > 0; path = path[:len(path)-1] {
		if at := locations.ByPath(path); at.Path != nil {
			return fmt.Sprintf("%s:%d:%d", file.Path(), at.StartLine+1, at.StartColumn+1)
		}
	}
	return file.Path()
}
