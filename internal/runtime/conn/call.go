package conn

import (
	"context"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/activity"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// call is one call to the other side, unary or streaming. Between begin and end it makes one
// attempt or more, each of which enters a process, prepares what is sent there, and leaves.
type call struct {
	peer   *Peer
	ctx    context.Context
	method string
	// own is set for the runtime's own calls, which count as uses of the other side but not as calls.
	own bool
	use activity.Use
	// began is by [activity.Now].
	began time.Duration
	place place
	// lent is told which process took the request, and stopWaiting ends [Endpoint.waitOnBehalfOf].
	lent        func(*Link)
	stopWaiting func()

	// link is the process of the latest attempt, or nil.
	link *Link
	// number lets the caller abandon the attempt. It is 0 if nothing would come of that.
	number uint64
	unmark func()
}

// begin starts one of the application's calls. The request is nil if it is not known yet.
func (p *Peer) begin(ctx context.Context, method string, request any) *call {
	c := &call{peer: p, ctx: ctx, method: method, use: p.endpoint.activity.BeginCall(), began: activity.Now()}
	c.lent = p.endpoint.config.Handles.Lend(request)
	c.stopWaiting = p.endpoint.waitOnBehalfOf(ctx)
	// Queueing a call on which the other side is already waiting would deadlock.
	if p.limit != nil && !p.endpoint.isWaitingOn(ctx) {
		c.place.limit = p.limit
	}
	return c
}

func (p *Peer) beginOwn(ctx context.Context, method string) *call {
	c := &call{peer: p, ctx: ctx, method: method, own: true, use: p.endpoint.activity.Begin()}
	c.stopWaiting = p.endpoint.waitOnBehalfOf(ctx)
	return c
}

// end takes the call's error, and whether the end of a process is what caused that error.
func (c *call) end(err error, crashed bool) {
	c.stopWaiting()
	if c.own {
		c.peer.endpoint.activity.End(c.use)
		return
	}
	c.place.finish()
	if c.peer.choice.wasWithdrawn() {
		c.peer.endpoint.activity.ForgetCall(c.use)
		return
	}
	c.peer.endpoint.activity.EndCall(c.use, countAs(c.ctx, err, crashed), c.method, c.began, activity.Now())
}

// enter waits for a place within the limit, and for a process that admits the call. It may fail
// with the context's own error.
func (c *call) enter() error {
	if c.peer.choice != nil {
		return c.peer.choice.await(c.ctx, c.enterWithin)
	}
	return c.enterWithin(c.ctx)
}

func (c *call) enterWithin(ctx context.Context) error {
	for {
		if err := c.place.take(ctx); err != nil {
			return err
		}
		l, retry, err := c.peer.route.Enter(ctx)
		if l != nil {
			c.link = l
			return nil
		}
		c.place.give()
		if err == nil {
			err = c.peer.choice.err() // A member that has been replaced must not start again.
		}
		if waker, ok := c.peer.route.(Waker); ok && err == nil {
			err = waker.Wake(ctx)
		}
		if err != nil {
			return err
		}
		select {
		case <-retry:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// unsent returns what the caller should see for an error of enter.
func (c *call) unsent(err error) error {
	//nolint:errorlint // Only the call's own context gives these unwrapped.
	if err == context.Canceled || err == context.DeadlineExceeded {
		return c.peer.Latest().Decode(status.FromContextError(err).Err(), c.method)
	}
	return c.peer.gone(err)
}

// prepare returns the connection for an attempt, and a context with the runtime's own metadata.
func (c *call) prepare() (context.Context, grpc.ClientConnInterface) {
	ctx, remote := c.ctx, c.link.remote.Load()
	// Reading the metadata lowers its keys. gRPC refuses upper-case keys, and a lane could not tell
	// that there were any.
	if md, ok := metadata.FromOutgoingContext(ctx); ok {
		ctx = metadata.NewOutgoingContext(ctx, md)
	}
	ctx, c.unmark = c.link.markNested(ctx)
	if c.own {
		return ctx, remote.carrier
	}
	c.peer.endpoint.activity.AddInFlight(1)
	c.peer.choice.settle()
	if c.peer.handle != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, wire.HandleKey, c.peer.handle)
	}
	c.number = 0
	mayGive := remote.hello != nil && c.peer.endpoint.config.Handles.MayReturn(c.method)
	if mayGive {
		c.link.mayHaveGiven.Store(true)
	}
	if mayGive || remote.hello != nil && c.place.limit != nil {
		c.number = lastNumber.Add(1)
		ctx = metadata.AppendToOutgoingContext(ctx, wire.CallKey, strconv.FormatUint(c.number, 10))
	}
	var conn grpc.ClientConnInterface = remote.carrier
	if c.peer.brokered != nil {
		conn = c.peer.brokered
	}
	if drift := remote.drift[c.method]; drift != nil {
		conn = driftingConn{conn, drifting{c.link, c.method, drift}}
	}
	return ctx, conn
}

// leave ends an attempt that was prepared. It takes the attempt's error, and how many responses have
// reached the caller's code. It reports whether it has abandoned the attempt.
func (c *call) leave(err error, received uint64) (abandoned bool) {
	abandoned = c.number != 0 && mayStillRun(err)
	if abandoned {
		c.link.abandon(&wire.AbandonedCall{Call: c.number, Received: received}, c.place.keep())
	}
	c.place.give()
	c.unmark()
	if !c.own {
		c.peer.endpoint.activity.AddInFlight(-1)
	}
	c.link.calls.Leave()
	return abandoned
}

// invoke makes a unary call, and ends it.
func (c *call) invoke(req, reply any, opts []grpc.CallOption) (err error) {
	crashed := false
	defer func() {
		if !c.own {
			c.lent(c.link)
		}
		c.end(err, crashed)
	}()
	for replayed := false; ; {
		if err := c.enter(); err != nil {
			return c.unsent(err)
		}
		err = c.attempt(req, reply, opts)
		if err == nil && c.peer.judge != nil {
			return c.peer.judge(reply)
		}
		if err == nil {
			return nil
		}
		outcome, err := c.link.explain(c.ctx, c.method, err)
		if outcome == answered {
			return err
		}
		again := c.peer.route.AwaitSuccessor(c.ctx, c.link)
		if outcome == interrupted {
			// A call that may have run is replayed only once, or a request that crashes the plugin would
			// use up its restarts.
			again = again && !replayed && c.link.crashed() && isIdempotent(c.method)
			replayed = true
		}
		if !again {
			crashed = c.link.crashed()
			return c.peer.gone(err)
		}
	}
}

func (c *call) attempt(req, reply any, opts []grpc.CallOption) (err error) {
	ctx, conn := c.prepare()
	defer func() { c.leave(err, 0) }() // A codec or a stats handler may panic.
	return conn.Invoke(ctx, c.method, req, reply, opts...)
}
