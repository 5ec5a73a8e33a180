package goplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/broker"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// link is the connection with one process on the other side.
type link struct {
	*endpoint
	id       uint64
	other    side
	protocol Protocol
	config   transport.Config
	place    transport.Place
	// hostAddress is where the host serves. On the plugin's side it can be learned late.
	hostAddress atomic.Pointer[string]

	// The other side can call before these are set. hello stays nil if it is foreign.
	conn  atomic.Pointer[grpc.ClientConn]
	hello atomic.Pointer[wire.Hello]
	lanes atomic.Pointer[lane.Pool]

	numeric    *broker.Numeric
	openBroker func()
	// direct is the Peer that is bound to this process.
	direct *peer
	calls  transport.Calls

	// ctx ends when the link does, and its cause is the error of every call from then on.
	ctx context.Context
	end context.CancelCauseFunc
	// lost ends when a connection breaks.
	lost     context.Context
	markLost context.CancelFunc
	// settled, on the host, is closed when the end of the process has been dealt with.
	settled chan struct{}

	mu    sync.Mutex
	tasks sync.WaitGroup
}

func newLink(e *endpoint, other side) *link {
	l := &link{endpoint: e, id: rand.Uint64() | 1, other: other, config: e.transport(), numeric: broker.NewNumeric(), openBroker: func() {}}
	l.ctx, l.end = context.WithCancelCause(context.Background())
	l.lost, l.markLost = context.WithCancel(context.Background())
	l.direct = &peer{endpoint: e, route: l}
	return l
}

// dial prepares the connection, which is made at the first call.
func (l *link) dial(network, address string) error {
	conn, err := l.config.NewClient(network, address, l.markLost)
	if err != nil {
		return err
	}
	if old := l.conn.Swap(conn); old != nil {
		return old.Close()
	}
	return nil
}

// dialHost is dial on the plugin's side.
func (l *link) dialHost(address *wire.Address) error {
	if err := handshake.CheckLocal(address.GetNetwork(), address.GetAddress()); err != nil {
		return fmt.Errorf("the host's address: %w", err)
	}
	l.hostAddress.Store(&address.Address)
	return l.dial(address.GetNetwork(), address.GetAddress())
}

// spawn runs a task that returns when the link ends. It reports false if the link already has.
func (l *link) spawn(task func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return false
	}
	l.tasks.Go(task)
	return true
}

// close ends the link, fails the calls that are left, and waits for its tasks.
func (l *link) close(cause error) {
	l.mu.Lock()
	l.end(cause)
	l.mu.Unlock()
	l.numeric.Fail(context.Cause(l.ctx))
	l.handles.End(func(user uint64) bool { return user == l.id })
	if lanes := l.lanes.Load(); lanes != nil {
		lanes.Close()
	}
	if conn := l.conn.Load(); conn != nil {
		_ = conn.Close() // It fails only if it is closed.
	}
	l.tasks.Wait()
}

// admit counts a call in, unless the link is draining or has ended.
func (l *link) admit(nested bool) bool { return l.ctx.Err() == nil && l.calls.Enter(nested) }

// A link is also the route that leads only to itself.

func (l *link) latest() *link { return l }
func (l *link) err() error    { return context.Cause(l.ctx) }

func (l *link) enter(context.Context) (*link, error) {
	if l.admit(true) {
		return l, nil
	}
	return nil, cmp.Or(l.err(), closedError(l.other))
}

func closedError(other side) error { return newError(codes.Unavailable, "%s: %w", other, ErrClosed) }

// clientConn returns the gRPC connection, or says why there is none.
func (l *link) clientConn() (*grpc.ClientConn, error) {
	if conn := l.conn.Load(); conn != nil {
		return conn, nil
	}
	if l.other.host {
		return nil, unsupported("this plugin's host takes no calls: it is not built with goplugin, or the context is not from a call or a hook")
	}
	return nil, newError(codes.Unavailable, "%s has not finished its handshake", l.other)
}

func (l *link) invoke(ctx context.Context, method string, req, reply any, opts []grpc.CallOption) error {
	if lanes := l.lanes.Load(); lanes != nil && !wire.IsInternal(method) {
		if err := lanes.Invoke(ctx, method, req, reply, opts); !errors.Is(err, lane.ErrDeclined) {
			return err
		}
	}
	conn, err := l.clientConn()
	if err != nil {
		return err
	}
	return conn.Invoke(ctx, method, req, reply, opts...)
}

// explain turns the error of a call that has left the link into one of this package's.
func (l *link) explain(ctx context.Context, method string, err error) error {
	if err == nil || isEOF(err) {
		return err
	}
	err = l.sentinels.decode(err, l.other, method)
	failure, ok := err.(*callError) //nolint:errorlint // decode has just made it.
	if !ok || ctx.Err() != nil || !l.isEnding(ctx, failure) {
		return err
	}
	// The exit status says more than "Unavailable: EOF", and is about to arrive.
	select {
	case <-l.settled:
	case <-ctx.Done():
		if l.ctx.Err() == nil {
			return l.sentinels.decode(status.FromContextError(ctx.Err()).Err(), l.other, method)
		}
	}
	if failure.refused {
		return &notStartedError{l.err()}
	}
	return l.err()
}

// isEnding reports whether a call failed because the plugin's process is going away.
func (l *link) isEnding(ctx context.Context, failure *callError) bool {
	if l.settled == nil {
		return false
	}
	if failure.refused {
		// A nested call cannot wait for an exit that waits for its parent.
		return callerOf(ctx) != l
	}
	switch failure.status.Code() {
	case codes.Unavailable, codes.Canceled, codes.Internal:
		return l.lost.Err() != nil || l.ctx.Err() != nil
	default:
		return false
	}
}

// notStartedError marks the end of a process that never ran the call, which is then safe to repeat.
type notStartedError struct{ error }

// check reports why a service cannot be dispensed, if that is known.
func (l *link) check(spec accepted) error {
	support := l.direct.Capabilities().Service(spec.service)
	switch {
	case support == SupportYes:
		return nil
	case !l.other.host && spec.sameFamily(l.protocol) && spec.Version != l.protocol.Version:
		return l.versionError(spec.Version)
	case support == SupportNo && l.other.host:
		return unsupported("the host does not serve %s; it must pass a binding to goplugin.WithHostServices", spec.service)
	case support == SupportNo:
		return unsupported("%s does not serve %s; it must pass a binding to goplugin.Serve", l.other, spec.service)
	case l.other.host && !l.protocol.traits().HostListens:
		_, err := l.clientConn()
		return err
	}
	return nil
}

func (l *link) versionError(wanted ...int) error {
	return newVersionError(l.other.plugin, l.protocol, wanted, []int{l.protocol.Version})
}
