// Package runner supplies a plugin's processes: by running a file, by attaching
// to a process that already runs, or on a goroutine for tests.
//
// Each source is one file with a [Runner]. The runner decides where the two sides
// listen, which addresses may be dialled, and what may be signalled or removed,
// so other packages never ask where a process came from.
package runner

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// Runner is a source of processes.
type Runner interface {
	// Prepare makes the keys and the directory that a process will need. It starts nothing.
	Prepare(Request) (Process, *fault.LaunchError)
}

// Request says what a host wants of a process.
type Request struct {
	// Name is the plugin's name in errors.
	Name    string
	Command Command
	// Offered is the versions that the host can speak. It is never empty.
	Offered    dialect.Family
	Plaintext  bool
	MaxMessage int
	// Outlive lets the process go on after the host ends.
	Outlive bool
	// SocketGroup may use the sockets, beside the host's user.
	SocketGroup string
	// ExitWait is the time that the process gets to exit.
	ExitWait time.Duration
	Output   *logs.Output
	// NetRPC accepts a plugin that serves net/rpc.
	NetRPC bool
	// Relay is nil unless another library is the host, and makes the connection.
	Relay *Relay
}

// Process is one process of a plugin. A host calls Start, and in the end either Kill or Stop, and then Release.
type Process interface {
	// Place says where the host listens for the process.
	Place() transport.Place
	// TLS is nil for plaintext. It trusts nobody until Start has returned.
	TLS() *tls.Config
	// Dial connects to an address that the process has named, unless the host should not go there.
	Dial(ctx context.Context, network, address string) (net.Conn, error)

	// Start returns once the process has said where it listens.
	Start(ctx context.Context, hostAddress string) (Found, *fault.LaunchError)
	// Unreachable explains why the first call failed with err.
	Unreachable(err error) *fault.LaunchError
	// Connected is called after the first call, and before any hook.
	Connected(context.Context, Connection) error
	// Details returns what a later host needs in order to attach, or says why no later host could.
	Details() (attach.Details, error)

	// Exited is closed when the process has exited. It is nil if that cannot be seen.
	Exited() <-chan struct{}
	// Disconnected waits for what follows from a broken connection. It returns the
	// reason for a crash report, which is empty if the process has exited by itself.
	Disconnected() (reason string)
	// Interrupt sends SIGINT, if the process is this host's to signal.
	Interrupt()
	// Kill ends the process and its descendants, if they are this host's to kill, and collects their last output.
	Kill() process.Exit
	// Stop ends the host's use of the process in good order. Its error means that the process did not exit cleanly.
	Stop(Intent, Connection) error
	// Release removes what Prepare made, unless a process that goes on running still needs it.
	Release()
}

// Found is a process that has said where it listens.
type Found struct {
	PID              int
	Protocol         dialect.Protocol
	Network, Address string
	// Handshake is the line that a child printed, and NetRPC means that the line announced net/rpc.
	Handshake string
	NetRPC    bool
	// Command is what a restart runs.
	Command Command
	// Attached means that this host did not start the process.
	Attached bool
	// Debugged means that a person started the process, and may be holding it at a breakpoint.
	Debugged bool
}

// Connection is the host's connection with a process.
type Connection struct {
	Plugin dialect.Plugin
	// Lost is closed when the connection breaks.
	Lost <-chan struct{}
	// Follow makes Lost also report a process that closes the connection in good order.
	Follow func()
}

// Intent is why a host stops using a process.
type Intent int

// The intents.
const (
	// Close means that the plugin is no longer wanted.
	Close Intent = iota + 1
	// Detach means that the process should go on running, if it can.
	Detach
	// Undo means that the launch failed, so that things should be left as they were before it.
	Undo
)

// unknownExit is the exit of a process whose end the host did not see.
var unknownExit = process.Exit{Code: -1}

// ErrStartTimeout is wrapped by the cause of a launch's context when the launch has taken too long.
var ErrStartTimeout = errors.New("see goplugin.WithStartTimeout")

// Interrupted returns the error for the end of a launch's context.
func Interrupted(ctx context.Context, doing string) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, ctx.Err()) || errors.Is(cause, ErrStartTimeout) {
		return fmt.Errorf("%s: %w", doing, cause)
	}
	return fmt.Errorf("%s: %w: %w", doing, ctx.Err(), cause)
}

func (r Request) versionError(served []int) error {
	return &fault.VersionError{
		Plugin: r.Name, Family: r.Offered[0].FamilyName(),
		HostVersions:   slices.Sorted(slices.Values(r.Offered.Versions())),
		PluginVersions: slices.Sorted(slices.Values(served)),
	}
}

func (r Request) side() fault.Side { return fault.Side{Plugin: r.Name} }

func (r Request) dialect() dialect.Dialect { return r.Offered[0].Dialect() }
