package goplugin

import "github.com/goplugin/goplugin/internal/runtime/supervisor"

// State is a stage in a plugin's life. Later releases may add states.
type State int

// The values of [Plugin.State].
const (
	// StateStarting means that a process is being started after a crash. Calls wait.
	StateStarting = State(supervisor.Starting)
	// StateReady means that a process takes calls. A plugin stays ready throughout a reload.
	StateReady = State(supervisor.Ready)
	// StateStopping means that the process has said that it is stopping, as it does after SIGTERM. Calls wait.
	StateStopping = State(supervisor.Stopping)
	// StateBackingOff means that the process has crashed, and that a restart follows after a delay. Calls wait.
	StateBackingOff = State(supervisor.BackingOff)
	// StateClosing means that the plugin takes no more calls, and that its processes are being stopped.
	StateClosing = State(supervisor.Closing)
	// StateClosed means that nothing is left. [Plugin.Err] says why.
	StateClosed = State(supervisor.Closed)
)

// String returns the state's name, such as "ready" or "backing off".
func (s State) String() string { return supervisor.State(s).String() }
