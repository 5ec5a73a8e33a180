// Package embedded carries the files of the directory templates to the generator, so that the
// package in that directory need export nothing. A back end imports that package for its side
// effect.
package embedded

import "io/fs"

var templates fs.FS

// Register is for package templates to call.
func Register(files fs.FS) { templates = files }

// Templates returns the text/template files.
func Templates() fs.FS { return templates }
