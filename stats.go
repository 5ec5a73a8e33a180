package goplugin

import (
	"context"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/activity"
	"github.com/goplugin/goplugin/internal/runtime/supervisor"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// Stats is a plugin's figures at one moment. Later releases may add fields.
type Stats struct {
	State State
	// InFlight counts the calls and streams that are with a process. Queued counts those
	// that wait, for a process or for a place within [WithMaxConcurrentCalls].
	InFlight, Queued int
	// Calls counts those that have ended, since the launch.
	Calls CallTotals
	// Starts counts the processes that have taken calls, and Restarts those of them that followed a crash.
	Starts, Restarts int

	// PID is the id of the latest process. It and Uptime are zero if that process has ended.
	PID    int
	Uptime time.Duration

	// Processes counts the live processes. Beside the one that takes calls, those are any that is
	// starting, and any that has been replaced and is still finishing its calls.
	Processes int
	// Memory is their resident sets in bytes, and CPUTime their time in user and in system mode. Both
	// leave out children and any sandbox. They are zero on systems other than Linux and Windows.
	Memory  int64
	CPUTime time.Duration

	// methods is a pointer, so that Stats can be compared.
	methods *activity.Methods
}

// Methods returns the figures of each RPC that has had a call, under a path such as
// "/acme.v1.Store/Get". There are at most 1,000.
func (s Stats) Methods() map[string]MethodStats {
	methods := map[string]MethodStats{}
	if s.methods == nil {
		return methods
	}
	for path, m := range *s.methods {
		methods[path] = MethodStats{
			Calls: CallTotals(m.Totals), Total: m.Total, Median: m.Median, P99: m.P99, Max: m.Max,
		}
	}
	return methods
}

// CallTotals counts the host's calls to a plugin by their outcome. A stream counts once, and so does a call that was replayed.
type CallTotals struct {
	Succeeded int64
	// Failed counts the errors that no other field does: the plugin's own, and those of calls that no process could take.
	Failed int64
	// Canceled and TimedOut count the calls whose context ended. Canceled also counts those that
	// ended with [ErrDrained], which is no fault of the plugin.
	Canceled, TimedOut int64
	// Crashed counts the calls that a crash cut off.
	Crashed int64
}

// MethodStats describes the calls to one RPC that have ended, since the launch.
type MethodStats struct {
	Calls CallTotals
	// A call's time includes its wait for a process, and the whole life of a stream. Total is the sum.
	// Median and P99 are within 7%, or a microsecond.
	Total, Median, P99, Max time.Duration
}

// Stats returns the plugin's figures. It makes no call, and does not start an idle plugin or keep one awake.
func (p *Plugin) Stats() Stats {
	status, counts := p.host.Supervisor().Status(), p.host.Activity().Counts()
	stats := Stats{
		State: State(status.State), InFlight: counts.InFlight, Queued: counts.Queued, Calls: CallTotals(counts.Totals),
		Starts: status.Starts, Restarts: status.Restarts, methods: p.host.Activity().Methods(),
	}
	if process := status.Process; !wait.Closed(process.Ended()) {
		stats.PID, stats.Uptime = process.PID(), time.Since(status.Since)
	}
	count, usage := p.host.Processes()
	stats.Processes, stats.Memory, stats.CPUTime = count, usage.Memory, usage.CPUTime
	return stats
}

// Stacks says where the threads or tasks of each live process are, as text for a person. It works
// while every handler is stuck, and starts no idle plugin. It waits up to 10 seconds, within ctx, and
// returns the text of the processes that have answered beside the errors of the others. For a foreign
// plugin, the error is [errors.ErrUnsupported].
func (p *Plugin) Stacks(ctx context.Context) (string, error) { return p.host.Stacks(ctx) }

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
