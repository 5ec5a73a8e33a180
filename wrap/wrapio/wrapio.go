// Package wrapio supports the code that "goplugin wrap" generates. Only that code should use it.
//
// It holds the services and the proxies for the optional interfaces of package io, so that no
// .proto need repeat them.
package wrapio

import "github.com/goplugin/goplugin/wrap/internal/streams/streamsplugin"

// Package is the value for wrap.Package.Streams.
var Package = streamsplugin.Package
