// Package fault describes what can go wrong with a plugin or a call, and carries errors across a connection.
package fault

import (
	"errors"
	"os"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Package goplugin exports and documents these errors.
var (
	ErrClosed        = errors.New("closed by the host")
	ErrInvalidHandle = errors.New("invalid handle")
)

// Public makes the error types that package goplugin defines, which the layers below it cannot import.
type Public interface {
	Launch(Launch) error
	Version(Version) error
	Schema(Schema) error
	Crash(Crash) error
	Panic(Panic) error
	// Made reports whether err itself, and not something that it wraps, is a crash or a panic from this interface.
	Made(err error) bool
}

// The phases of a launch, in order.
const (
	PhaseConfigure = "configure"
	PhaseExec      = "exec"
	PhaseHandshake = "handshake"
	PhaseConnect   = "connect"
	PhaseStart     = "start"
)

// Launch has the fields of goplugin.LaunchError.
type Launch struct {
	Plugin   string
	Phase    string
	ExitCode int
	Signal   os.Signal
	Output   string
	Err      error
}

// Failed describes a launch whose process did not exit by itself.
func Failed(phase string, err error) *Launch { return &Launch{Phase: phase, ExitCode: -1, Err: err} }

// Version has the fields of goplugin.VersionError.
type Version struct {
	Plugin         string
	Family         string
	HostVersions   []int
	PluginVersions []int
}

// Schema has the fields of goplugin.SchemaError.
type Schema struct {
	Plugin    string
	Conflicts []string
}

// Crash has the fields of goplugin.CrashError.
type Crash struct {
	Plugin   string
	PID      int
	ExitCode int
	Signal   os.Signal
	Reason   string
	Stderr   string
}

// Panic has the fields of goplugin.PanicError.
type Panic struct {
	Plugin string
	Method string
	Value  string
	Stack  string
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
	return "plugin " + s.Plugin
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
