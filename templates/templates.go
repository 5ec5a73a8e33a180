// Package templates holds the layout of the code that protoc-gen-goplugin
// writes. It is exported only because a file can be embedded from nowhere but
// its own directory or one above; the templates are not a stable API.
package templates

import "embed"

// FS holds the text/template files.
//
//go:embed *.tmpl
var FS embed.FS
