// Package conn makes and serves calls, in both directions, over the connection with one process.
//
// An [Endpoint] is this side. It has a [Link] for each process on the other side. A [Peer] makes a
// call: its [Route] chooses the link, and a carrier (gRPC or a lane) takes the call there. On the
// other side a [Dispatcher] runs the handler.
package conn

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/goplugin/goplugin/internal/runtime/activity"
	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/middleware"
	"github.com/goplugin/goplugin/internal/runtime/transport"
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
	Middleware    []middleware.Set
	Handles       Handles
	// MaxMessage is 0 for [DefaultMaxMessage].
	MaxMessage             int
	NoLane, NoSharedMemory bool
	// LogPanic is told of each handler's panic that its caller will not be shown.
	LogPanic func(method string, recovered *wire.Panic)
	// CallFailed is told of each failed call that has no way to return its error. It may be nil.
	CallFailed func(method string, err error)
	// Budget is nil in a plugin, which trusts its host.
	Budget *memory.Budget
}

// Handles is told where this side's handles go. Package handle decides what that means for them.
type Handles interface {
	// Owner identifies this side in its handles.
	Owner() uint64
	// MayReturn reports whether the responses of a method can hold a handle.
	MayReturn(method string) bool
	// Lend is told of a request. Call sent with the link that last took the request, or with nil.
	Lend(request any) (sent func(*Link))
	// Holder returns the member of a group that has the handles in a request. If none has them, it
	// returns otherwise, for which they are meant from now on.
	Holder(request any, group *Peer, otherwise *Endpoint) *Endpoint
	// Reply is told of a handler that may return a handle. The call's number is 0 if it has none.
	Reply(ctx context.Context, caller *Link, number uint64) (context.Context, Reply)
	// Lost is told that only the first responses of a numbered call reached the caller's code.
	Lost(caller *Link, number, received uint64)
	// OnlyIn returns the ids of an owner's handles that an encoded message has only in some parts.
	OnlyIn(owner uint64, parts [][]byte, whole []byte) []uint64
	// Unseen is told of handles that a response had only in fields that its caller does not have.
	Unseen(caller *Link, ids []uint64)
	// Services returns what a caller can reach through a handle.
	Services(id uint64, caller *Link) (*Services, error)
	// Serve reads from, writes to or closes a handle.
	Serve(ctx context.Context, caller *Link, method string, req *wire.HandleRequest) (*codec.Chunk, error)
}

// Reply is told of the responses of one handler.
type Reply interface {
	// Give comes before each response. If it fails, the response must not be sent.
	Give(response any) error
	// Unsent follows a response that could not be sent.
	Unsent()
	// End follows the return of the handler and the cancellation of its context.
	End(failed bool)
}

// Endpoint is the part of a host or a plugin that outlasts any one process on the other side.
type Endpoint struct {
	config       Config
	interceptors middleware.Chain
	// handlers counts the application's handlers that are running on this side.
	handlers transport.Calls
	activity activity.Activity
	notice   Notice

	mu    sync.Mutex
	links map[*Link]bool
	// waiters counts the calls to the other side that are made on behalf of each other endpoint.
	waiters map[*Endpoint]int
}

// NewEndpoint returns an endpoint with no links. Interceptors see target as the other side's name.
func NewEndpoint(config Config, target string) *Endpoint {
	config.MaxMessage = cmp.Or(config.MaxMessage, DefaultMaxMessage)
	config.Errors.Budget = config.Budget
	return &Endpoint{
		config: config, interceptors: middleware.NewChain(config.Middleware, target),
		links: map[*Link]bool{}, waiters: map[*Endpoint]int{},
	}
}

// Config returns the endpoint's settings, which the caller must not change.
func (e *Endpoint) Config() *Config { return &e.config }

// Activity returns what is using the other side.
func (e *Endpoint) Activity() *activity.Activity { return &e.activity }

// Transport returns the endpoint's settings for a connection, without TLS.
func (e *Endpoint) Transport() transport.Config {
	return transport.Config{
		MaxMessage: e.config.MaxMessage, Budget: e.config.Budget,
		ClientStats: e.interceptors.ClientStats, ServerStats: e.interceptors.ServerStats,
	}
}

// Greeting returns what this side says about itself.
func (e *Endpoint) Greeting(services *Services) *wire.Hello {
	features := make([]string, len(e.config.Features))
	for i, feature := range e.config.Features {
		features[i] = strings.ToValidUTF8(feature, "\uFFFD") // Protobuf refuses to send any other string.
	}
	return &wire.Hello{
		Name:                 fault.Clip(e.config.Name, maxName),
		Version:              fault.Clip(e.config.Version, maxName),
		Features:             features,
		Services:             services.describe(),
		HandleOwner:          e.config.Handles.Owner(),
		MaxMessageSize:       uint64(e.config.MaxMessage),
		MaxHeaderSize:        uint32(e.config.Budget.MaxHeader()),
		LaneVersions:         e.laneVersions(),
		SharedMemoryVersions: e.sharedMemoryVersions(),
	}
}

// ShowsMessages reports whether the program's own code sees the messages of unary calls.
func (e *Endpoint) ShowsMessages() bool {
	chain := &e.interceptors
	return chain.UnaryClient != nil || chain.UnaryServer != nil || len(chain.ClientStats)+len(chain.ServerStats) > 0
}

// Drain refuses new calls, other than those nested in calls that are under way. It returns a channel
// that is closed when the last of the application's handlers has returned.
func (e *Endpoint) Drain() <-chan struct{} { return e.handlers.Drain() }

// findLink returns a link that has not ended and that matches, or nil.
func (e *Endpoint) findLink(match func(*Link) bool) *Link {
	e.mu.Lock()
	defer e.mu.Unlock()
	for l := range e.links {
		if l.Err() == nil && match(l) {
			return l
		}
	}
	return nil
}
