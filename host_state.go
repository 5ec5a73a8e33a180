package goplugin

import "github.com/goplugin/goplugin/internal/runtime/supervisor"

// State is a stage in a plugin's life. Later releases may add states.
type State int

// The values of [Plugin.State].
const (
	// StateStarting means that a process is being started after a crash, or for a call to an idle plugin. Calls wait.
	StateStarting = State(supervisor.Starting)
	// StateReady means that a process takes calls. A plugin stays ready throughout a reload.
	StateReady = State(supervisor.Ready)
	// StateStopping means that the process has said that it is stopping, as it does after SIGTERM,
	// or that it is being stopped for want of use. Calls wait.
	StateStopping = State(supervisor.Stopping)
	// StateBackingOff means that the process has crashed, and that a restart follows after a delay. Calls wait.
	StateBackingOff = State(supervisor.BackingOff)
	// StateClosing means that the plugin takes no more calls, and that its processes are being stopped.
	StateClosing = State(supervisor.Closing)
	// StateClosed means that nothing is left. [Plugin.Err] says why.
	StateClosed = State(supervisor.Closed)
	// StateIdle means that there is no process, and that the next call starts one. See [WithIdleTimeout].
	StateIdle = State(supervisor.Idle)
)

// String returns the state's name, such as "ready" or "backing off".
func (s State) String() string { return supervisor.State(s).String() }
