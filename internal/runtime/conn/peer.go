package conn

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Route chooses the process for a call.
type Route interface {
	// Enter returns a link that has admitted the call, or an error. If the call must wait
	// for a process, Enter returns only retry, which is closed when it is worth asking again.
	Enter(ctx context.Context) (_ *Link, retry <-chan struct{}, _ error)
	// Latest returns the link that calls go to, or last went to.
	Latest() *Link
	// Err is set once no call can succeed any more.
	Err() error
	// AwaitSuccessor waits until the end of a link has been dealt with, and reports whether another process may follow.
	AwaitSuccessor(ctx context.Context, ended *Link) bool
}

// Waker is a [Route] that can be without a process until a call needs one.
type Waker interface {
	// Wake is called before a call waits for retry. It may wait too, within ctx, and the call has no place within the limit meanwhile.
	Wake(ctx context.Context) error
}

// Peer makes calls: through the interceptors, within the limit, to the process that its route chooses.
type Peer struct {
	endpoint *Endpoint
	route    Route
	limit    *Limit
	path     path
}

// path is the last leg of a call, from a link to a service in that link's process.
type path interface {
	// prepare returns the connection for the call, and adds what the other side needs to find the service.
	prepare(context.Context, *Link) (context.Context, grpc.ClientConnInterface)
	// gone returns the error of a call whose process has ended or takes no more calls.
	gone(err error) error
}

// mainPath leads to the services that a process was started with.
type mainPath struct{}

func (mainPath) prepare(ctx context.Context, l *Link) (context.Context, grpc.ClientConnInterface) {
	return ctx, l.remote.Load().carrier
}

func (mainPath) gone(err error) error { return err }

// NewPeer returns a peer whose calls go where route leads. The limit may be nil.
func (e *Endpoint) NewPeer(route Route, limit *Limit) *Peer {
	return &Peer{endpoint: e, route: route, limit: limit, path: mainPath{}}
}

// Latest returns the link that the peer's calls go to, or last went to.
func (p *Peer) Latest() *Link { return p.route.Latest() }

// Invoke implements [grpc.ClientConnInterface].
func (p *Peer) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	if i := &p.endpoint.interceptors; i.unaryClient != nil {
		return i.unaryClient(ctx, method, req, reply, i.standIn, p.invoke, opts...)
	}
	return p.invoke(ctx, method, req, reply, nil, opts...)
}

// InvokeOwn is Invoke without the interceptors, for the runtime's own calls.
func (p *Peer) InvokeOwn(ctx context.Context, method string, req, reply any) error {
	return p.call(ctx, false, method, req, reply, nil)
}

// NewStream implements [grpc.ClientConnInterface].
func (p *Peer) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if i := &p.endpoint.interceptors; i.streamClient != nil {
		return i.streamClient(ctx, desc, i.standIn, method, p.newStream, opts...)
	}
	return p.newStream(ctx, desc, nil, method, opts...)
}

func (p *Peer) invoke(ctx context.Context, method string, req, reply any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
	var receipt *Receipt
	if p.needsReceipt(ctx, reply) {
		ctx, receipt = p.AskForReceipt(ctx)
		defer receipt.Settle()
	}
	err := p.call(ctx, true, method, req, reply, opts)
	if err == nil {
		receipt.Accept()
	}
	return err
}

// call makes a unary call. Only the application's calls are counted.
func (p *Peer) call(ctx context.Context, counted bool, method string, req, reply any, opts []grpc.CallOption) (err error) {
	tally := p.endpoint.beginCall(counted)
	defer func() { tally.end(ctx, err) }()
	cargo := p.endpoint.load(req)
	defer cargo.deliver()
	defer p.endpoint.waitOnBehalfOf(ctx)()
	place := &place{ctx: ctx, limit: p.limitFor(ctx)}
	for replayed := false; ; {
		l, err := p.enter(ctx, place)
		if err != nil {
			return p.unsent(method, err)
		}
		cargo.to = l
		if err = p.send(ctx, l, place, &tally, method, req, reply, opts); err == nil {
			l.receive(reply)
			return nil
		}
		outcome, err := l.explain(ctx, method, err)
		if outcome == answered {
			return err
		}
		again := p.route.AwaitSuccessor(ctx, l)
		// A call that may have run is replayed only once, or a request that crashes the plugin would use up its restarts.
		if outcome == interrupted {
			again, replayed = again && !replayed && l.crashed() && isIdempotent(method), true
		}
		if !again {
			tally.crashed = l.crashed()
			return p.path.gone(err)
		}
	}
}

// enter returns a link that has admitted the call, which then has its place. It may fail with ctx's own error.
func (p *Peer) enter(ctx context.Context, place *place) (*Link, error) {
	for {
		if err := place.take(); err != nil {
			return nil, err
		}
		l, retry, err := p.route.Enter(ctx)
		if l != nil {
			return l, nil
		}
		place.give()
		if waker, ok := p.route.(Waker); ok && err == nil {
			err = waker.Wake(ctx)
		}
		if err != nil {
			return nil, err
		}
		select {
		case <-retry:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (p *Peer) send(ctx context.Context, l *Link, place *place, tally *tally, method string, req, reply any, opts []grpc.CallOption) error {
	tally.move(1)
	defer tally.move(-1)
	defer place.give()
	defer l.calls.Leave()
	ctx, conn, unmark := p.prepare(ctx, l)
	defer unmark()
	return conn.Invoke(ctx, method, req, reply, opts...)
}

// prepare adds the runtime's own metadata to a call. Call unmark when the call has ended.
func (p *Peer) prepare(ctx context.Context, l *Link) (_ context.Context, _ grpc.ClientConnInterface, unmark func()) {
	// Reading the metadata lowers its keys. gRPC refuses upper-case keys, and a lane could not tell that there were any.
	if md, ok := metadata.FromOutgoingContext(ctx); ok {
		ctx = metadata.NewOutgoingContext(ctx, md)
	}
	ctx, unmark = l.markNested(ctx)
	ctx, conn := p.path.prepare(ctx, l)
	return ctx, conn, unmark
}

// limitFor exempts a call on which the other side is already waiting, since queueing that call would deadlock.
func (p *Peer) limitFor(ctx context.Context) *Limit {
	if p.limit != nil && p.endpoint.isWaitingOn(ctx) {
		return nil
	}
	return p.limit
}

// unsent returns the error of a call that reached no process.
func (p *Peer) unsent(method string, err error) error {
	if err == context.Canceled || err == context.DeadlineExceeded { //nolint:errorlint // Only the call's own context gives these unwrapped.
		return p.route.Latest().Decode(status.FromContextError(err).Err(), method)
	}
	return p.path.gone(err)
}
