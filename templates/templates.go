// Package templates holds the layout of the code that protoc-gen-goplugin
// writes. The package is outside internal only because go:embed cannot reach
// this directory from there. The templates are not a stable API.
package templates

import "embed"

// FS holds the text/template files.
//
//go:embed *.tmpl
var FS embed.FS
