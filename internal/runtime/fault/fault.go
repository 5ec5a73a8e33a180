// Package fault describes what can go wrong with a plugin or a call, and carries errors across a connection.
package fault

import (
	"errors"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Package goplugin exports and documents these errors.
var (
	ErrClosed        = errors.New("closed by the host")
	ErrDrained       = errors.New("ended early, because the process is being replaced or stopped")
	ErrInvalidHandle = errors.New("invalid handle")
)

// Failed describes a launch whose process did not exit by itself.
func Failed(phase Phase, err error) *LaunchError {
	return &LaunchError{Phase: phase, ExitCode: -1, Err: err}
}

// Side is the other end of a connection, as errors name it. The zero value is an ordinary gRPC server.
type Side struct {
	Plugin string
	Host   bool
}

func (s Side) String() string {
	if s.Host {
		return "host"
	}
	return "plugin " + plaintext.Line(s.Plugin)
}

func (s Side) prefix(method string) string {
	switch {
	case s == Side{}:
		return ""
	case wire.IsInternal(method):
		return s.String() + ": "
	}
	return s.String() + ": " + MethodName(method) + ": "
}

// MethodName turns "/acme.store.v2.Store/Get" into "Store.Get".
func MethodName(path string) string {
	return strings.ReplaceAll(strings.TrimPrefix(path[strings.LastIndex(path, ".")+1:], "/"), "/", ".")
}

// Quote indents the lines of a process's output that are most likely to have the cause of its failure.
func Quote(output string) string {
	if output == "" {
		return ""
	}
	return "\n\t" + strings.Join(logs.Excerpt(output), "\n\t")
}

// Clip bounds text, and makes it the valid UTF-8 that protobuf requires.
func Clip(text string, size int) string {
	if len(text) > size {
		text = text[:size] + "..."
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
