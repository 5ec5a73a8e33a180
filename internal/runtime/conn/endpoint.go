// Package conn makes and serves calls, in both directions, over the connection with one process.
//
// An [Endpoint] is this side. It has a [Link] for each process on the other side. A
// [Peer] makes a call: its [Route] chooses the link, and a carrier (gRPC or the
// lane) takes the call there. On the other side a [Dispatcher] runs the handler.
package conn

import (
	"strings"
	"sync"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/broker"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Bounds on the limit on one message.
const (
	DefaultMaxMessage = 256 << 20
	MinMaxMessage     = 1 << 10
)

// maxName bounds the name and the version in a greeting.
const maxName = 16 << 10

// Config is what a host or a plugin has chosen for its own side.
type Config struct {
	// Name, Version and Features are what this side says about itself.
	Name, Version string
	Features      []string
	Errors        fault.Codec
	Middleware    []Middleware
	// MaxMessage is 0 for [DefaultMaxMessage].
	MaxMessage             int
	NoLane, NoSharedMemory bool
	// LogPanic is told of each handler's panic whose caller is not built with goplugin, and so cannot read the stack.
	LogPanic func(method string, recovered *wire.Panic)
	// CallFailed is told of each failed call that has no way to return its error. It may be nil.
	CallFailed func(method string, err error)
	// TracksIdleness makes callbacks and handles count in the endpoint's [Activity], as calls always do.
	TracksIdleness bool
	// Budget is nil in a plugin, which trusts its host.
	Budget *memory.Budget
}

// Endpoint is the part of a host or a plugin that outlasts any one process on the other side.
type Endpoint struct {
	config       Config
	interceptors interceptors
	handles      *broker.Table[Shared]
	// handlers counts the application's handlers that are running on this side.
	handlers transport.Calls
	// transfers counts the methods of shared readers, writers and closers that are running.
	transfers transport.Calls
	activity  Activity
	borrowed  borrowed

	mu    sync.Mutex
	links map[*Link]bool
	// waiters counts the calls to the other side that are made on behalf of each other endpoint.
	waiters map[*Endpoint]int
}

// NewEndpoint returns an endpoint with no links. Interceptors see target as the name of the other side.
func NewEndpoint(config Config, target string) *Endpoint {
	if config.MaxMessage == 0 {
		config.MaxMessage = DefaultMaxMessage
	}
	config.Errors.Budget = config.Budget
	e := &Endpoint{
		config: config, handles: broker.NewTable[Shared](), borrowed: borrowed{loans: map[loanKey]*loan{}},
		links: map[*Link]bool{}, waiters: map[*Endpoint]int{},
	}
	middleware := config.Middleware
	if config.TracksIdleness {
		middleware = append([]Middleware{e.trackCallbacks()}, middleware...)
	}
	e.interceptors = chainMiddleware(middleware, target)
	return e
}

// Transport returns the endpoint's settings for a connection, without TLS.
func (e *Endpoint) Transport() transport.Config {
	return transport.Config{
		MaxMessage: e.config.MaxMessage, Budget: e.config.Budget,
		ClientStats: e.interceptors.clientStats, ServerStats: e.interceptors.serverStats,
	}
}

// Greeting returns what this side says about itself.
func (e *Endpoint) Greeting(services *Services) *wire.Hello {
	features := make([]string, len(e.config.Features))
	for i, feature := range e.config.Features {
		features[i] = strings.ToValidUTF8(feature, "\uFFFD") // Protobuf refuses to send any other string.
	}
	return &wire.Hello{
		Name: fault.Clip(e.config.Name, maxName), Version: fault.Clip(e.config.Version, maxName), Features: features,
		Services: services.describe(), HandleOwner: e.handles.Owner(), MaxMessageSize: uint64(e.config.MaxMessage),
		FollowsChains: true, SharedMemoryVersions: e.sharedMemoryVersions(),
		MaxHeaderSize: uint32(e.config.Budget.MaxHeader()),
	}
}

// ServesLanes is false if there is a server stats handler, which a lane would bypass.
func (e *Endpoint) ServesLanes() bool {
	return !e.config.NoLane && len(e.interceptors.serverStats) == 0
}

// Drain refuses new calls, other than those nested in calls that are under way. It
// returns a channel that is closed when the last of the application's handlers has returned.
func (e *Endpoint) Drain() <-chan struct{} { return e.handlers.Drain() }

// AwaitHandlers waits up to limit for the handlers of calls that have been cancelled.
// A shared reader or writer cannot be cancelled, so it gets only the time that releasing its lease gives it.
func (e *Endpoint) AwaitHandlers(limit time.Duration) {
	wait.For(e.Drain(), limit)
	wait.For(e.transfers.Drain(), broker.ReleaseWait)
}

// EndHandles ends all that this side has shared.
func (e *Endpoint) EndHandles() { e.handles.End(func(uint64) bool { return true }) }

// EndUnsentHandles ends the handles that no call has carried or is waiting to carry.
func (e *Endpoint) EndUnsentHandles() { e.handles.End(func(user uint64) bool { return user == 0 }) }

// linkOwning returns the open link whose process shares handles under this owner, or nil.
func (e *Endpoint) linkOwning(owner uint64) *Link {
	e.mu.Lock()
	defer e.mu.Unlock()
	for l := range e.links {
		if l.Hello().GetHandleOwner() == owner && l.Err() == nil {
			return l
		}
	}
	return nil
}
