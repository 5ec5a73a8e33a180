package goplugin

import (
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

var (
	// ErrClosed means that the host closed the plugin, or detached from it.
	ErrClosed = fault.ErrClosed
	// ErrDrained means that a call ended early because its process was being replaced or stopped. Make
	// the call again to go on. Its gRPC code is Unavailable. See [Draining] and [WithDrainTimeout].
	ErrDrained = fault.ErrDrained
	// ErrInvalidHandle means that a handle is missing or of the wrong type, that
	// it was released or its scope ended, or that it belongs to a process that is gone.
	ErrInvalidHandle = fault.ErrInvalidHandle
	// ErrChecksum means that a plugin's file is not the one that [WithSHA256] or a lock file pinned.
	ErrChecksum = process.ErrChecksum
	// ErrNetRPC means that a plugin offered only hashicorp/go-plugin's net/rpc protocol, which needs
	// package hashicorp. At a version that the host does not accept, the error is a [VersionError].
	ErrNetRPC = handshake.ErrNetRPC
)

// Phase is a step of a launch. It is a string.
type Phase = fault.Phase

// The phases, in order.
const (
	PhaseConfigure = fault.PhaseConfigure // checking the options
	PhaseExec      = fault.PhaseExec      // checking and running the file
	PhaseHandshake = fault.PhaseHandshake // waiting for the plugin to say where it listens
	PhaseConnect   = fault.PhaseConnect   // the first authenticated round trip
	PhaseStart     = fault.PhaseStart     // the start hooks of both sides
)

// LaunchError means that a plugin did not start. Nothing of the plugin is left running.
//
//	Plugin   string
//	Phase    Phase
//	ExitCode int       // -1 unless the plugin exited by itself
//	Signal   os.Signal // set if the plugin died of a signal that the host did not send
//	Output   string    // a bounded tail of what the plugin printed
//	Err      error     // the cause, which Unwrap returns
type LaunchError = fault.LaunchError

// VersionError means that the host and the plugin have no protocol version in common.
//
//	Plugin         string
//	Family         string
//	HostVersions   []int // what the host asked for, in ascending order
//	PluginVersions []int // what the plugin serves; a foreign plugin reveals only one version
type VersionError = fault.VersionError

// SchemaError means that the two sides were built from .proto files that would misread each other's
// messages, as when a field has another number or type. A call whose messages conflict fails with
// it, and is not run. Its gRPC code is FailedPrecondition. See also [WithStrictSchema].
//
//	Plugin    string
//	Conflicts []string // each names a field or a method, and its form on each side
//
// Two types do not conflict if they share an encoding: the plain integers, bool and enums; sint32
// and sint64; fixed32 and sfixed32; fixed64 and sfixed64; string and bytes. A call then fails only
// for a value that the other type cannot hold. If that value is in a response, the handler has run.
//
// The comparison covers the services that either side serves and, where those use a ServiceHandle,
// the other services of their package.
type SchemaError = fault.SchemaError

// CrashError means that a plugin's process ended without being asked to. The host builds the error
// from what it saw, so a plugin cannot forge one. Its gRPC code is Unavailable.
//
//	Plugin   string
//	PID      int
//	ExitCode int       // -1 if a signal ended the process, or if the plugin was attached
//	Signal   os.Signal
//	Reason   string
//	Stderr   string    // a bounded tail, with the first lines of any Go panic
//
// Reason is set if the host ended the plugin, because it was frozen, had dropped its connection,
// did not finish stopping or exceeded its memory budget, or if the host only saw an attached plugin
// go away.
type CrashError = fault.CrashError

// PanicError means that a handler in a plugin panicked. Only that call failed. Its gRPC code is
// Internal. A host logs the panics of its own services, and tells the plugin only that the call failed.
//
//	Plugin string // empty if the handler was not in a plugin
//	Method string // the RPC's path, such as "/acme.store.v2.Store/Get"
//	Value  string // the panic's value, as text
//	Stack  string
type PanicError = fault.PanicError

func configError(plugin string, err error) error {
	failure := fault.Failed(PhaseConfigure, err)
	failure.Plugin = plugin
	return failure
}
