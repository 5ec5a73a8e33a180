package supervisor

import "time"

// State is a stage in a plugin's life.
//
//	           crash             delay
//	Ready ─────────────▶ BackingOff ─────▶ Starting ─────▶ Ready
//	  │                    ▲   ▲              │    started
//	  │ says it stops      │   └──────────────┘
//	  └───▶ Stopping ──────┘     did not start
//	                  ended
//
//	        unused            ended         a call           started
//	Ready ─────────▶ Stopping ─────▶ Idle ─────────▶ Starting ─────▶ Ready
//	                                  ▲                 │
//	                                  └─────────────────┘
//	                                     did not start
//
// A reload leads from any of those states to Ready. Close, or a crash with no
// restart left, leads from any of them to Closing, and from there to Closed.
type State int

// The states. Package goplugin exports and documents them.
const (
	Starting State = iota + 1
	Ready
	Stopping
	BackingOff
	Closing
	Closed
	Idle
)

func (s State) String() string {
	switch s {
	case Starting:
		return "starting"
	case Ready:
		return "ready"
	case Stopping:
		return "stopping"
	case BackingOff:
		return "backing off"
	case Closing:
		return "closing"
	case Closed:
		return "closed"
	case Idle:
		return "idle"
	}
	return "unknown"
}

// Status is the supervisor's state at one moment. It never changes, so any goroutine may read it.
type Status[P Process] struct {
	State State
	// Process is the latest process. It runs in the states Ready and Stopping, and may still do in Closing.
	Process P
	// Err is set in Closing and Closed, and says why the plugin has stopped.
	Err error
	// Resting means that the state is Stopping because the host has asked, and that Idle follows.
	Resting bool
	// Failure is set in Idle for as long as calls should get it, and not start a process.
	Failure error
	// Starts counts the processes that have taken calls, and Restarts those of them that followed a crash.
	Starts, Restarts int
	// Since is when the latest process began to take calls.
	Since time.Time
	// Changed is closed when there is a newer status.
	Changed <-chan struct{}
}
