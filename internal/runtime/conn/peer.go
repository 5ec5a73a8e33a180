package conn

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// Route chooses the process for a call.
type Route interface {
	// Enter returns a link that has admitted the call, or an error. If the call must wait for a
	// process, Enter returns only retry, which is closed when it is worth asking again.
	Enter(ctx context.Context) (_ *Link, retry <-chan struct{}, _ error)
	// Latest returns the link that calls go to, or last went to.
	Latest() *Link
	// Err is set once no call can succeed any more.
	Err() error
	// AwaitSuccessor waits until the end of a link has been dealt with, and reports whether another
	// process may follow.
	AwaitSuccessor(ctx context.Context, ended *Link) bool
}

// Waker is a [Route] that can be without a process until a call needs one.
type Waker interface {
	// Wake is called before a call waits for retry. It may wait too, within ctx, and the call has no
	// place within the limit meanwhile.
	Wake(ctx context.Context) error
}

// Peer makes calls: through the interceptors, within the limit, to the process that its route chooses.
type Peer struct {
	endpoint *Endpoint
	route    Route
	limit    *Limit
	// handle is the id of the shared value that calls go to, or is empty.
	handle string
	// owner is the route to the plugin whose process shared the value. It may be nil.
	owner Route
	// brokered, unless it is nil, takes the calls in place of the link's own connection.
	brokered *grpc.ClientConn
	// judge is nil unless a response can stand for a failure.
	judge func(reply any) error
	// group, unless it is nil, chooses another peer for each call. The endpoint and the route are then nil.
	group *Group
	// choice is nil unless a group has made the peer for one call.
	choice *choice
}

// NewPeer returns a peer whose calls go where route leads. The limit may be nil.
func (e *Endpoint) NewPeer(route Route, limit *Limit) *Peer {
	return &Peer{endpoint: e, route: route, limit: limit}
}

// ToHandle returns a peer, within the same limit, for a value that a link's process has shared.
func (p *Peer) ToHandle(l *Link, id uint64) *Peer {
	owner := p.route
	if _, isProcess := owner.(*Link); isProcess {
		owner = p.owner
	}
	return &Peer{endpoint: p.endpoint, route: l, limit: p.limit, handle: strconv.FormatUint(id, 10), owner: owner}
}

// Judged returns a peer whose unary calls fail, as interceptors and the totals see them, if judge
// finds an error in the response. The call is still a use of the other side while judge runs.
func (p *Peer) Judged(judge func(reply any) error) *Peer {
	judged := *p
	judged.judge = judge
	return &judged
}

// Through returns a peer for services that the link's process serves on a listener of their own.
func (l *Link) Through(brokered *grpc.ClientConn) *Peer {
	return &Peer{endpoint: l.endpoint, route: l, brokered: brokered}
}

// Endpoint returns this side.
func (p *Peer) Endpoint() *Endpoint { return p.lead().endpoint }

// Latest returns the link that the peer's calls go to, or last went to.
func (p *Peer) Latest() *Link { return p.lead().route.Latest() }

// Err is set once no call can succeed any more.
func (p *Peer) Err() error { return p.lead().route.Err() }

// Find returns a process that has not ended and that matches, with the peer that leads to its
// plugin. After a reload, that need not be the latest process. The link is nil if there is none.
func (p *Peer) Find(match func(*Link) bool) (*Peer, *Link) {
	for _, member := range p.members() {
		if link := member.endpoint.findLink(match); link != nil {
			return member, link
		}
	}
	return nil, nil
}

// LeadsTo reports whether the peer's calls can go to a process that matches.
func (p *Peer) LeadsTo(match func(*Link) bool) bool {
	return slices.ContainsFunc(p.members(), func(member *Peer) bool { return match(member.Latest()) })
}

// Invoke implements [grpc.ClientConnInterface].
func (p *Peer) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	if chain := &p.Endpoint().interceptors; chain.UnaryClient != nil {
		return chain.UnaryClient(ctx, method, req, reply, chain.StandIn, p.invoke, opts...)
	}
	return p.invoke(ctx, method, req, reply, nil, opts...)
}

func (p *Peer) invoke(
	ctx context.Context, method string, req, reply any, _ *grpc.ClientConn, opts ...grpc.CallOption,
) error {
	if p.group != nil {
		return p.spread(ctx, req, func(member *Peer) error {
			return member.invoke(ctx, method, req, reply, nil, opts...)
		})
	}
	return p.begin(ctx, method, req).invoke(req, reply, opts)
}

// InvokeOwn makes one of the runtime's own calls, which no interceptor sees and no limit holds back.
func (p *Peer) InvokeOwn(ctx context.Context, method string, req, reply any) error {
	return p.lead().beginOwn(ctx, method).invoke(req, reply, nil)
}

// NewStream implements [grpc.ClientConnInterface].
func (p *Peer) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	if chain := &p.Endpoint().interceptors; chain.StreamClient != nil {
		return chain.StreamClient(ctx, desc, chain.StandIn, method, p.newStream, opts...)
	}
	return p.newStream(ctx, desc, nil, method, opts...)
}

// Occupy waits until a process takes the peer's calls, and starts one if need be. That process is
// then in use until release is called.
func (p *Peer) Occupy(ctx context.Context) (_ *Link, release func(), _ error) {
	c := p.lead().beginOwn(ctx, "")
	defer c.end(nil, false)
	if err := c.enter(); err != nil {
		return nil, nil, err
	}
	defer c.link.calls.Leave()
	return c.link, c.link.Hold(), nil
}

// gone returns the error of a call whose process has ended or takes no more calls.
func (p *Peer) gone(err error) error {
	if p.handle == "" {
		return err
	}
	if p.owner != nil && p.owner.Err() == nil && errors.Is(err, fault.ErrClosed) {
		// The host has closed only that process, and the plugin goes on.
		err = fault.New(status.Code(err), "%s was reloaded, or stopped as unused", p.Latest().Other())
	}
	return fault.New(status.Code(err), "%w: the process that shared it is gone: %w", fault.ErrInvalidHandle, err)
}
