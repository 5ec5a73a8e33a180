package conn

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// MaxChunk is the most that one of the runtime's own round trips moves.
const MaxChunk = 256 << 10

// LinkParams is what is known about a process on the other side before it has been reached.
type LinkParams struct {
	Other fault.Side
	// Traits is the zero value for a link that leads to nobody.
	Traits    dialect.Traits
	Transport transport.Config
	// Gone is closed when the end of a plugin's process is known and explained. It is nil in a plugin.
	Gone <-chan struct{}
	// Compared, unless it is nil, holds the other side's calls back until it is closed.
	Compared <-chan struct{}
}

// Link is the connection with one process on the other side. It is also the [Route] that leads only
// to that process.
type Link struct {
	// Values holds what the packages above keep for each link, under keys of their own.
	Values sync.Map

	endpoint *Endpoint
	params   LinkParams
	direct   *Peer
	// remote is filled in as the launch goes on, since the other side can call before the launch is over.
	remote atomic.Pointer[remote]
	// calls counts the calls in flight to the other side.
	calls  transport.Calls
	chains chains
	// numbered follows the calls that the other side may abandon.
	numbered numberedCalls
	// offers counts the streams over which a plugin has its lanes to the host.
	offers       atomic.Int32
	mayHaveGiven atomic.Bool

	// life ends when the link does, and its cause is the error of every call from then on.
	life context.Context
	end  context.CancelCauseFunc
	// lost ends when a connection breaks, and leaving when the other side says that it is stopping.
	lost, leaving         context.Context
	markLost, markLeaving context.CancelFunc

	// mu orders changes to remote, and new tasks and cleanups against Close.
	mu       sync.Mutex
	tasks    sync.WaitGroup
	cleanups []func()
	closed   bool
}

// NewLink returns a link that cannot make calls until [Link.Dial].
func (e *Endpoint) NewLink(params LinkParams) *Link {
	l := &Link{endpoint: e, params: params}
	l.life, l.end = context.WithCancelCause(context.Background())
	l.lost, l.markLost = context.WithCancel(context.Background())
	l.leaving, l.markLeaving = context.WithCancel(context.Background())
	l.remote.Store(&remote{carrier: noCarrier{params.Other}})
	l.direct = e.NewPeer(l, nil)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.links[l] = true
	return l
}

// Endpoint returns this side.
func (l *Link) Endpoint() *Endpoint { return l.endpoint }

// Params returns what the link was made with, which the caller must not change.
func (l *Link) Params() *LinkParams { return &l.params }

// Other names the other side.
func (l *Link) Other() fault.Side { return l.params.Other }

// Peer returns the peer that calls this process and no other.
func (l *Link) Peer() *Peer { return l.direct }

// ChunkSize is the most that one of the runtime's own round trips moves over this link.
func (l *Link) ChunkSize() int { return min(MaxChunk, l.MaxPayload()) }

// MaxPayload leaves room for a status within both sides' limits on a message.
func (l *Link) MaxPayload() int {
	theirs := max(MinMaxMessage, cmp.Or(l.Hello().GetMaxMessageSize(), DefaultMaxMessage))
	return int(min(uint64(l.params.Transport.MaxMessage)/2, theirs/2))
}

// Lost is closed when a connection to the other side breaks.
func (l *Link) Lost() <-chan struct{} { return l.lost.Done() }

// Leaving is closed when the other side has said that it is stopping.
func (l *Link) Leaving() <-chan struct{} { return l.leaving.Done() }

// MarkLeaving records that the other side has said that it is stopping.
func (l *Link) MarkLeaving() { l.markLeaving() }

// Admit counts a call in, unless the link is draining or has ended. A nested call is admitted while
// draining too. Any other call is better off waiting for the next process than trying a broken
// connection.
func (l *Link) Admit(nested bool) bool {
	return l.life.Err() == nil && (nested || l.lost.Err() == nil) && l.calls.Enter(nested)
}

// Drain stops admitting calls, and returns a channel that is closed when no call is left.
func (l *Link) Drain() <-chan struct{} { return l.calls.Drain() }

// MayHaveGiven reports whether a method has been called whose responses can hold a handle.
func (l *Link) MayHaveGiven() bool { return l.mayHaveGiven.Load() }

// Hold counts as a use of the other side until release is called or the link ends.
func (l *Link) Hold() (release func()) {
	end := l.endpoint.activity.Hold()
	stop := context.AfterFunc(l.life, end)
	return func() {
		stop()
		end()
	}
}

// Go runs a task with a context that ends with the link. It reports false if the link has ended.
func (l *Link) Go(task func(context.Context)) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.life.Err() != nil {
		return false
	}
	l.tasks.Go(func() { task(l.life) })
	return true
}

// OnClose has [Link.Close] call cleanup. It reports false if the link is already closed.
func (l *Link) OnClose(cleanup func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.cleanups = append(l.cleanups, cleanup)
	}
	return !l.closed
}

// End makes cause the error of later calls. The connection stays, so that the other side can be
// asked to exit.
func (l *Link) End(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end(cause)
}

// Close ends the link, fails the calls that are left, and waits for the link's tasks.
func (l *Link) Close(cause error) {
	l.mu.Lock()
	l.end(cause)
	cleanups := l.cleanups
	l.cleanups, l.closed = nil, true
	l.mu.Unlock()

	l.endpoint.mu.Lock()
	delete(l.endpoint.links, l)
	l.endpoint.mu.Unlock()

	for _, cleanup := range cleanups {
		cleanup()
	}
	l.remote.Load().carrier.close()
	l.tasks.Wait()
}

// Latest implements [Route].
func (l *Link) Latest() *Link { return l }

// Err implements [Route].
func (l *Link) Err() error { return context.Cause(l.life) }

// Enter implements [Route].
func (l *Link) Enter(context.Context) (*Link, <-chan struct{}, error) {
	switch {
	case l.Admit(true):
		return l, nil, nil
	case l.Err() != nil:
		return nil, nil, l.Err()
	case wait.Closed(l.Leaving()):
		return nil, nil, fault.New(codes.Unavailable, "%s is stopping", l.params.Other)
	}
	return nil, nil, fault.Closed(l.params.Other)
}

// AwaitSuccessor implements [Route].
func (*Link) AwaitSuccessor(context.Context, *Link) bool { return false }
