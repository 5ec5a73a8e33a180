package fault

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// Package goplugin exports the types in this file under the same names.

// Phase is a step of a launch.
type Phase string

// The phases, in order.
const (
	PhaseConfigure Phase = "configure" // checking the options
	PhaseExec      Phase = "exec"      // checking and running the file
	PhaseHandshake Phase = "handshake" // waiting for the plugin to say where it listens
	PhaseConnect   Phase = "connect"   // the first authenticated round trip
	PhaseStart     Phase = "start"     // the start hooks of both sides
)

// LaunchError means that a plugin did not start. Nothing of it is left running.
type LaunchError struct {
	Plugin string
	Phase  Phase
	// ExitCode is -1 unless the plugin exited by itself.
	ExitCode int
	// Signal is set if the plugin died of one that the host did not send.
	Signal os.Signal
	// Output is a bounded tail of what the plugin printed.
	Output string
	Err    error
}

func (e *LaunchError) Error() string {
	// The cause may have several lines, and may quote a file's name. None may pass for a line of the log.
	text := plaintext.Lines(fmt.Sprintf("launch plugin %s: %s: %v", plaintext.Line(e.Plugin), e.Phase, e.Err))
	return strings.NewReplacer("\n\t", "\n\t", "\n", "\n\t").Replace(text) + Quote(e.Output)
}

// Unwrap returns the cause.
func (e *LaunchError) Unwrap() error { return e.Err }

// VersionError means that the host and the plugin have no protocol version in common.
type VersionError struct {
	Plugin string
	Family string
	// HostVersions is what the host asked for, in ascending order.
	HostVersions []int
	// PluginVersions is what the plugin serves, in ascending order. A foreign plugin reveals only one.
	PluginVersions []int
}

func (e *VersionError) Error() string {
	remedy := "use a plugin that serves one of the host's versions"
	switch {
	case len(e.HostVersions) == 0 || len(e.PluginVersions) == 0:
	case slices.Max(e.PluginVersions) < slices.Max(e.HostVersions):
		remedy = "upgrade the plugin"
	default:
		remedy = "upgrade the host"
	}
	return fmt.Sprintf("plugin %s serves %s at %s, but the host needs %s; %s",
		plaintext.Line(e.Plugin), e.Family,
		listVersions(e.PluginVersions, " and "), listVersions(e.HostVersions, " or "), remedy)
}

func listVersions(versions []int, separator string) string {
	return "version " + strings.ReplaceAll(strings.Trim(fmt.Sprint(versions), "[]"), " ", separator)
}

// CrashError means that a plugin's process ended without being asked to. The host
// builds it from what it saw, so a plugin cannot forge one. Its gRPC code is Unavailable.
type CrashError struct {
	Plugin string
	PID    int
	// ExitCode is -1 if a signal ended the process, or if the plugin was attached.
	ExitCode int
	Signal   os.Signal
	// Reason is set if the host ended the plugin, because it was frozen, had dropped its connection,
	// did not finish stopping or exceeded its memory budget, or if the host only saw an attached plugin go away.
	Reason string
	// Stderr is a bounded tail of the plugin's stderr, with the first lines of any Go panic.
	Stderr string
}

func (e *CrashError) Error() string {
	how := e.Reason
	if how == "" {
		how = DescribeExit(e.ExitCode, e.Signal)
	}
	return plaintext.Line(fmt.Sprintf("plugin %s (pid %d) crashed: %s", e.Plugin, e.PID, how)) + Quote(e.Stderr)
}

// GRPCStatus lets [status.Code] read the error.
func (e *CrashError) GRPCStatus() *status.Status { return status.New(codes.Unavailable, e.Error()) }

// PanicError means that a handler on the other side panicked. Only that call
// failed. Its gRPC code is Internal.
type PanicError struct {
	// Plugin is the plugin's name, or empty if the handler was not in a plugin.
	Plugin string
	// Method is the RPC's path, such as "/acme.store.v2.Store/Get".
	Method string
	// Value is the panic's value, as text.
	Value string
	Stack string
}

func (e *PanicError) Error() string {
	message := "panic: " + e.Value
	if e.Method != "" {
		message = MethodName(e.Method) + ": " + message
	}
	if e.Plugin != "" {
		message = "plugin " + e.Plugin + ": " + message
	}
	return plaintext.Line(message)
}

// GRPCStatus lets [status.Code] read the error.
func (e *PanicError) GRPCStatus() *status.Status { return status.New(codes.Internal, e.Error()) }

// SchemaError means that the two sides would misread each other's messages.
type SchemaError struct {
	Plugin string
	// Conflicts has a sentence for each, which names the field or the method, and its form on each side.
	Conflicts []string
}

func (e *SchemaError) Error() string {
	plugin := strings.TrimSpace("plugin " + e.Plugin)
	return plaintext.Line(fmt.Sprintf("the schema of %s conflicts with the host's; build both from compatible .proto files: %s",
		plugin, strings.Join(e.Conflicts, "; ")))
}
