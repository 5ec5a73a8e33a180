// Package templates has no API. It embeds the layout of the code that protoc-gen-goplugin writes,
// because go:embed cannot reach this directory from the generator's.
package templates

import (
	"embed"

	"github.com/goplugin/goplugin/internal/gen/embedded"
)

//go:embed *.tmpl
var files embed.FS

func init() { embedded.Register(files) }
