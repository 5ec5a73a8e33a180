// Package wrapio supports the code that "goplugin wrap" generates for an interface that has readers
// or writers. Only that code should use it.
//
// It holds the services and the proxies for the optional interfaces of package io, so that no
// .proto need repeat them, and so that a program without readers or writers does not link them.
package wrapio

import "github.com/goplugin/goplugin/wrap/internal/streams/streamsplugin"

// Package is the value for wrap.Package.Streams.
var Package = streamsplugin.Package
